import numpy as np
import tifffile

from monai_vstain.inferers import Window
from monai_vstain.slides import open_slide
from monai_vstain.slides.formats.tiff_planes import SegmentedPlane
from monai_vstain.slides.recent import RecentTiles


def test_the_tile_unused_for_longest_goes_first():
    recent, decoded = RecentTiles(20), []
    for key in "abacab":
        assert recent.get(key, lambda key=key: decoded.append(key) or np.full(10, ord(key), np.uint8))[0] == ord(key)
    assert decoded == list("abcb")


def test_halos_do_not_decode_tiles_again_and_files_stay_apart(tmp_path, monkeypatch):
    decoded, decode = [], SegmentedPlane._decode
    monkeypatch.setattr(SegmentedPlane, "_decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    for seed in range(2):
        image = np.random.default_rng(seed).integers(0, 256, (256, 256), np.uint8)
        tifffile.imwrite(tmp_path / "a.tif", image, tile=(32, 32), compression="deflate")
        slide = open_slide(tmp_path / "a.tif")
        for window in (core.with_halo(8, 1, image.shape) for core in Window(0, 0, 256, 256).split(64)):
            np.testing.assert_array_equal(slide.read(window.location, window.size)[0], image[window.slices])
    assert len(decoded) <= 2 * (64 + 9)  # 196 each without the cache. The first window is not kept.
