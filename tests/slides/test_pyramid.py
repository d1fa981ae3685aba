import numpy as np
import openslide
import pytest
import tifffile
import torch

from monai_vstain.inferers import Window
from monai_vstain.inferers.sinks import halve
from monai_vstain.slides import TILE_PX, PyramidWriter, open_slide, quadtree_order
from monai_vstain.utils import InputError

COLOURS = np.array([[(255, 255, 255), (220, 20, 20)], [(20, 20, 220), (130, 50, 150)]], np.uint8)


def tiles_of(image):
    for row, column in quadtree_order(*(-(-side // TILE_PX) for side in image.shape[:2])):
        yield row, column, image[row * TILE_PX :, column * TILE_PX :][:TILE_PX, :TILE_PX]


def write(path, image, **options):
    with PyramidWriter(path, image.shape[:2], **options) as writer:
        for row, column, tile in tiles_of(image):
            if not writer.has(row, column):
                writer.write(row, column, tile)
        writer.finish()
    return path


@pytest.mark.parametrize(("compression", "tolerance"), [("jpeg", 3), ("deflate", 0)])
def test_every_reader_finds_every_level_in_the_right_colours(tmp_path, compression, tolerance):
    image = COLOURS.repeat([1500, 1501], axis=0).repeat([2049, 2050], axis=1)
    path = write(tmp_path / "a.ome.tif", image, mpp=(0.33, 0.325), compression=compression)
    sizes = [(3001, 4099), (1501, 2050), (751, 1025), (376, 513), (188, 257)]
    ours, theirs = open_slide(path), openslide.OpenSlide(path)
    with tifffile.TiffFile(path) as tiff:
        levels = tiff.series[0].levels
        assert ours.levels == [size[::-1] for size in theirs.level_dimensions] == [n.shape[:2] for n in levels] == sizes
        for n, size in enumerate(sizes):
            centres = np.ix_([size[0] // 4, size[0] * 3 // 4], [size[1] // 4, size[1] * 3 // 4])
            for pixels in (
                levels[n].asarray(),
                np.asarray(theirs.read_region((0, 0), n, size[::-1]))[..., :3],
                ours.read(level=n).transpose(1, 2, 0),
            ):
                assert np.abs(pixels[centres].astype(int) - COLOURS).max() <= tolerance
            assert levels[n].keyframe.get_resolution("micrometer") == pytest.approx((1 / 0.325 / 2**n, 1 / 0.33 / 2**n))
        # Bio-Formats finds levels only as SubIFDs, and shows JPEG as pink unless it is subsampled.
        assert list(tiff.pages.first.subifds) == [page.offset for page in tiff.pages[1:]]
        assert compression != "jpeg" or tiff.pages.first.subsampling == (2, 2)
    assert ours.mpp == (0.33, 0.325)


@pytest.mark.parametrize("shape", [(1, 1), (1, 1300), (513, 512), (1025, 700)])
def test_lossless_round_trip_and_halving(tmp_path, shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    slide = open_slide(write(tmp_path / "a.ome.tif", image, compression="deflate"))
    assert slide.mpp is None
    for level in range(len(slide.levels)):
        np.testing.assert_array_equal(slide.read(level=level).transpose(1, 2, 0), image)
        even = np.pad(image, [(0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)], "edge").astype(int)
        image = (even[::2, ::2] + even[1::2, ::2] + even[::2, 1::2] + even[1::2, 1::2] + 2) // 4


@pytest.mark.parametrize("grid", [(64, 64), (4, 391)])
def test_blank_tiles_are_stored_once_and_few_tiles_wait(tmp_path, grid):
    corners, waiting = [(0, 0), (grid[0] - 1, grid[1] - 1)], 0
    with PyramidWriter(
        tmp_path / "a.tif", (grid[0] * TILE_PX, grid[1] * TILE_PX), background=(240, 241, 242)
    ) as writer:
        for cell in quadtree_order(*grid):
            writer.write(*cell, np.zeros((TILE_PX, TILE_PX, 3), np.uint8) if cell in corners else None)
            waiting = max(waiting, len(writer._waiting))
        writer.finish()
    assert waiting < len(writer.levels)
    assert (tmp_path / "a.tif").stat().st_size < 300_000
    assert openslide.OpenSlide(tmp_path / "a.tif").read_region((900, 900), 0, (1, 1)).getpixel((0, 0)) == pytest.approx(
        (240, 241, 242, 255), abs=1
    )


@pytest.mark.parametrize(("fingerprint", "kept"), [("same", 3), ("other", 0)])
def test_a_killed_writer_resumes_only_its_own_job(tmp_path, fingerprint, kept):
    image = np.random.default_rng(0).integers(0, 256, (1100, 1100, 3), np.uint8)
    path = tmp_path / "a.ome.tif"
    with PyramidWriter(path, image.shape[:2], fingerprint="same") as writer:
        for count, tile in enumerate(list(tiles_of(image))[:6], 1):
            writer.write(*tile)
            if count == 3:
                writer.checkpoint()
    assert not path.exists()
    with pytest.raises(InputError):
        open_slide(tmp_path / "a.ome.tif.part")
    with PyramidWriter(path, image.shape[:2], fingerprint=fingerprint) as writer:
        assert sum(writer.has(row, column) for row, column, _ in tiles_of(image)) == kept
    assert write(path, image, fingerprint=fingerprint).read_bytes() == write(tmp_path / "b.ome.tif", image).read_bytes()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.ome.tif", "b.ome.tif"]


def test_two_writers_cannot_share_a_file_and_a_gap_cannot_finish(tmp_path):
    with PyramidWriter(tmp_path / "a.tif", (600, 600)) as writer:
        with pytest.raises(InputError, match="another run"), PyramidWriter(tmp_path / "a.tif", (600, 600)):
            pass
        writer.write(0, 0, None)
        with pytest.raises(ValueError, match="3 tiles were never written"):
            writer.finish()
    assert not list(tmp_path.iterdir())


def test_provenance_stays_text(tmp_path):
    provenance = {"description": 'a <b> & "µ"', "synthetic": "true"}
    path = write(tmp_path / "a.ome.tif", np.zeros((8, 8, 3), np.uint8), provenance=provenance)
    assert open_slide(path).provenance == provenance


@pytest.mark.parametrize("shape", [(1100, 1537), (1025, 600)])
def test_threads_and_halves_from_the_device_leave_the_file_as_it_is(tmp_path, shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    for threads in (1, 3):
        with PyramidWriter(tmp_path / f"{threads}.ome.tif", shape, threads=threads) as writer:
            for tile in Window(0, 0, *shape).split(512):
                halved = halve(torch.from_numpy(image[tile.slices])).numpy() if threads > 1 else None
                writer.write(tile.top // 512, tile.left // 512, image[tile.slices], halved)
            writer.finish()
    assert (tmp_path / "1.ome.tif").read_bytes() == (tmp_path / "3.ome.tif").read_bytes()
