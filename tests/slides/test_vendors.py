"""Vendors' formats whose main file, or first image, is not the slide."""

import os
import pickle
import shutil

import nd2
import numpy as np
import openslide
import pytest

from monai_vstain.slides import images_in, open_slide
from monai_vstain.utils import InputError
from tests.slides.vendor_files import save_bif, save_mrxs, save_scn

PIXELS = np.random.default_rng(0).integers(0, 255, (128, 192, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "save", "vendor", "pixels"),
    [
        ("a.scn", save_scn, "leica", PIXELS),
        ("a.mrxs", save_mrxs, "mirax", PIXELS),
        ("a.bif", save_bif, "ventana", PIXELS[:112, :112]),
    ],
)
def test_the_slide_is_the_scanned_area(tmp_path, name, save, vendor, pixels):
    path = save(tmp_path / name, pixels)
    assert openslide.OpenSlide(path).properties["openslide.vendor"] == vendor
    slide = pickle.loads(pickle.dumps(open_slide(path)))
    np.testing.assert_array_equal(slide.read().transpose(1, 2, 0), pixels)
    assert slide.mpp == pytest.approx((0.5, 0.5))
    assert images_in(tmp_path) == [path]


def test_an_mrxs_is_its_folder_too(tmp_path):
    path = save_mrxs(tmp_path / "a.mrxs", PIXELS)
    preview, before = path.read_bytes(), open_slide(path).digest()
    save_mrxs(path, PIXELS[::-1]).write_bytes(preview)
    assert open_slide(path).digest() != before
    with pytest.raises(InputError, match="fluorescence scan"):
        open_slide(save_mrxs(path, PIXELS, kind="FLUORESCENCE"))
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(InputError, match="only a preview without its folder a,"):
        open_slide(path)


def test_vsi(data_dir, tmp_path):
    path = data_dir / "vendor_formats/vsi/vsi-ets-test-jpg2k.vsi"
    with pytest.raises(InputError, match="11 z-planes"):
        open_slide(path)
    slide = pickle.loads(pickle.dumps(open_slide(f"{path}::z=5")))
    assert (slide.shape, slide.channel_names, slide.dtype) == ((1682, 1645), ("C405", "C488"), np.uint16)
    assert slide.mpp == pytest.approx((0.108333, 0.108333))
    assert slide.read((800, 700), (40, 30)).shape == (2, 40, 30)
    with pytest.raises(InputError, match="only a preview"):
        open_slide(shutil.copy(path, tmp_path))


def test_nd2(data_dir, tmp_path):
    path = data_dir / "vendor_formats/nd2/cluster.nd2"
    slide = pickle.loads(pickle.dumps(open_slide(f"{path}::t=2::z=max")))
    with slide:
        np.testing.assert_array_equal(slide.read((3, 5), (20, 9)), nd2.imread(path)[2, ..., 3:23, 5:14].max(axis=0))
    assert slide.channel_names == ("5-FAM/pH 9.0", "FM 4-64/2% CHAPS")
    assert slide.mpp == pytest.approx((0.1678, 0.1678), abs=1e-4)
    os.truncate(shutil.copyfile(path, tmp_path / "cut.nd2"), 400_000)
    with pytest.raises(InputError, match="truncated"):
        open_slide(f"{tmp_path}/cut.nd2::t=2::z=9")
