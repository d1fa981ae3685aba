import numpy as np
import pytest
import tifffile

from monai_vstain.inferers import Window
from monai_vstain.slides import open_slide
from monai_vstain.slides.decoded import DecodedTiles, decoding_once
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


@pytest.mark.parametrize(("room", "again"), [(1 << 20, 0), (10 * 32 * 32 * 2, 54)])
def test_a_job_decodes_the_tiles_that_it_has_room_for_once(tmp_path, monkeypatch, room, again):
    calls, decode = [], SegmentedPlane._decode
    monkeypatch.setattr(SegmentedPlane, "_decode", lambda *arguments: calls.append(1) or decode(*arguments))
    monkeypatch.setattr("monai_vstain.slides.decoded._MOST_BYTES", room)
    image = np.random.default_rng(0).integers(0, 65536, (256, 256), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", image, tile=(32, 32), compression="deflate")
    slide = open_slide(tmp_path / "a.tif")
    with decoding_once():
        for _ in range(2):
            np.testing.assert_array_equal(slide.read()[0], image)
    assert len(calls) == 64 + again
    slide.read()
    assert len(calls) == 128 + again


def test_tiles_are_no_longer_kept_where_writing_is_slower_than_decoding(tmp_path, monkeypatch):
    clock, decodings = iter([0, 1, 5]), []
    monkeypatch.setattr("monai_vstain.slides.decoded._TRIAL_BYTES", 0)
    monkeypatch.setattr("monai_vstain.slides.decoded.time.thread_time", lambda: next(clock))
    with (tmp_path / "tiles").open("w+b") as file:
        store = DecodedTiles(file, 1000)
        for key in "aabb":
            store.get(key, lambda key=key: decodings.append(key) or np.ones(4))
    assert decodings == ["a", "b", "b"]
