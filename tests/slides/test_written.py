"""Which areas a file holds no data for."""

import json
import shutil

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from pylibCZIrw import czi

from monai_vstain.slides import ResampledSlide, open_slide

PIXELS = np.random.default_rng(0).integers(1, 255, (3, 64, 96), np.uint8)
WRITTEN = np.ones((64, 96), bool)
WRITTEN[32:, 64:] = False


def tiles():
    return (
        PIXELS[:, y : y + 32, x : x + 32].T.swapaxes(0, 1) if WRITTEN[y, x] else None
        for y in (0, 32)
        for x in (0, 32, 64)
    )


def sparse_tiff(path, **options):
    tifffile.imwrite(
        path, tiles(), shape=(64, 96, 3), dtype="u1", tile=(32, 32), compression="zlib", metadata=None, **options
    )


def transparent(path):
    Image.fromarray(np.dstack([*PIXELS, WRITTEN * np.uint8(255)])).save(path)


def mosaic(path):
    with czi.create_czi(str(path)) as writer:
        writer.write(PIXELS[0, :32, :, None].copy(), (-5, 7))
        writer.write(PIXELS[0, 32:, :64, None].copy(), (-5, 39))


def ome_zarr(path, lost=("0/1/1/2",)):
    pyramid = {"axes": list("cyx"), "datasets": [{"path": "0"}, {"path": "1"}]}
    group = zarr.open_group(path, zarr_format=2, attributes={"multiscales": [pyramid]})
    for level in (0, 1):
        values, keys = PIXELS[:2, :: level + 1, :: level + 1], {"name": "v2", "separator": "/"}
        group.create_array(str(level), data=values, chunks=(1, 32, 32), chunk_key_encoding=keys)
    for name in lost:
        (path / name).unlink()


WRITERS = {
    "a.tif": sparse_tiff,
    "a.svs": lambda path: sparse_tiff(path, description="Aperio Image Library"),
    "a.png": transparent,
    "alpha.tif": transparent,
    "nan.tif": lambda path: tifffile.imwrite(path, np.where(WRITTEN, PIXELS[0], np.nan)),
    "a.czi": mosaic,
    "a.zarr": ome_zarr,
}


@pytest.mark.parametrize("name", WRITERS)
def test_unwritten_area_is_known_in_every_view(tmp_path, name):
    WRITERS[name](tmp_path / name)
    slide = open_slide(tmp_path / name, mpp=0.5)
    np.testing.assert_array_equal(slide.written(), WRITTEN)
    np.testing.assert_array_equal(slide.written((-2, 60), (40, 40)), np.pad(WRITTEN[:38, 60:], [(2, 0), (0, 4)]))
    np.testing.assert_array_equal(ResampledSlide(slide, (16, 24)).written(), WRITTEN[::4, ::4])


def test_a_zarr_that_was_copied_in_part(tmp_path):
    ome_zarr(tmp_path / "a.zarr")
    np.testing.assert_array_equal(open_slide(tmp_path / "a.zarr").written(level=1), WRITTEN[::2, ::2])
    assert open_slide(tmp_path / "a.zarr", channels=[0]).written().all()
    shutil.rmtree(tmp_path / "a.zarr/1/1")
    assert open_slide(tmp_path / "a.zarr").levels == [(64, 96)]


def test_nested_chunks_without_a_stated_separator(tmp_path):
    ome_zarr(tmp_path / "a.zarr", lost=())
    for path in tmp_path.glob("a.zarr/*/.zarray"):
        path.write_text(
            json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "dimension_separator"})
        )
    slide = open_slide(tmp_path / "a.zarr")
    np.testing.assert_array_equal(slide.read(), PIXELS[:2])
    assert slide.written().all()
