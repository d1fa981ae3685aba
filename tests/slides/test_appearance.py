"""Tags that say how to show an image: orientation, colour tables and ICC profiles."""

import json
import logging
import os

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from monai_vstain.data.geojson import read_shapes
from monai_vstain.registration import read_transform, write_moved
from monai_vstain.slides import in_srgb, open_labels, open_slide
from monai_vstain.utils import InputError
from tests.helpers import save_scan, scattered, texture
from tests.slides.vendor_files import save_scn

PIXELS = np.random.default_rng(0).integers(0, 255, (40, 60, 3), np.uint8)
LINEAR = imagecodecs.cms_profile("linearrgb")


def save_turned(path, tag):
    exif = Image.Exif()
    exif[274] = tag
    Image.fromarray(PIXELS).save(path, exif=exif, dpi=(25400, 50800))
    return path


@pytest.mark.parametrize("tag", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_orientation_agrees_with_pillow(tmp_path, name, tag):
    slide = open_slide(save_turned(tmp_path / name, tag))
    with Image.open(tmp_path / name) as image:
        shown = np.asarray(ImageOps.exif_transpose(image)).transpose(2, 0, 1)
    np.testing.assert_array_equal(slide.read(), shown)
    np.testing.assert_array_equal(slide.read((3, 7), (20, 11)), shown[:, 3:23, 7:18])
    assert slide.mpp == pytest.approx((1, 0.5) if tag > 4 else (0.5, 1))


@pytest.mark.parametrize("tag", range(1, 9))
def test_a_transform_of_version_1_still_joins_the_same_pixels(tmp_path, tag):
    fixed, moving = open_slide(save_scn(tmp_path / "a.scn", PIXELS)), open_slide(save_turned(tmp_path / "a.png", tag))
    stored = {"format_version": 1, "moving_to_fixed": [[1, 0, 600], [0, 1, 400]]}
    sizes = {"fixed": {"width": 1024, "height": 1024}, "moving": {"width": 60, "height": 40}}
    (tmp_path / "transform.json").write_text(json.dumps(stored | sizes))
    x, y, _ = read_transform(tmp_path / "transform.json", fixed, moving).matrix @ (7.5, 3.5, 1)
    np.testing.assert_array_equal(fixed.read((y, x), (1, 1)), moving.read((3, 7), (1, 1)))


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_imagej_values_are_as_stored_under_an_inverted_table(tmp_path, dtype):
    values = PIXELS[..., 0].astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="miniswhite", description="ImageJ=1.54f\n", metadata=None)
    np.testing.assert_array_equal(open_slide(tmp_path / "a.tif").read()[0], values)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "inverted.tif"])
def test_labels_are_the_indices(tmp_path, name):
    labels = scattered((64, 64)).astype(np.uint8)
    image = Image.fromarray(labels)
    image.putpalette([255] * 3 + [200, 0, 0] * 255)
    if name == "inverted.tif":
        tifffile.imwrite(tmp_path / name, labels, photometric="miniswhite")
    else:
        image.save(tmp_path / name)
    np.testing.assert_array_equal(open_labels(tmp_path / name).read(), labels[None])


def test_a_palette_with_its_black_last_counts_by_its_colours(tmp_path):
    mask = scattered((64, 64)) > 0
    image = Image.fromarray((~mask).astype(np.uint8))
    image.putpalette([255, 255, 255, 0, 0, 0])
    image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(open_labels(tmp_path / "a.png").read().any(axis=0), mask)


@pytest.mark.parametrize(("name", "top"), [("a.png", 255), ("a.jpg", 255), ("a.tif", 255), ("deep.tif", 65535)])
def test_a_profile_is_kept_and_can_be_applied(tmp_path, name, top):
    if top == 255:
        Image.new("RGB", (8, 8), (51, 51, 51)).save(tmp_path / name, icc_profile=LINEAR)
    else:
        tifffile.imwrite(tmp_path / name, np.full((8, 8, 3), top // 5, np.uint16), iccprofile=LINEAR)
    slide = open_slide(tmp_path / name)
    assert (slide.icc, slide.read().max()) == (LINEAR, top // 5)
    assert in_srgb(slide).read() / top == pytest.approx(1.055 * 0.2 ** (1 / 2.4) - 0.055, abs=0.005)
    write_moved(tmp_path / "moved.ome.tif", slide, slide, np.eye(3))
    assert open_slide(tmp_path / "moved.ome.tif").icc == LINEAR


def test_72_dpi_in_ome_xml_is_no_pixel_size(tmp_path):
    assert open_slide(save_scan(tmp_path / "a.ome.tif", PIXELS.T[:2], 352.78)).mpp is None


@pytest.mark.parametrize("imagej", [False, True])
def test_a_cut_file_is_refused_while_logging_is_off(tmp_path, imagej):
    path, options = tmp_path / "a.tif", {"imagej": True, "truncate": True} if imagej else {"ome": True}
    tifffile.imwrite(path, PIXELS.T[:2], metadata={"axes": "CYX"}, **options)
    logging.disable()
    try:
        for size in range(path.stat().st_size - 20, 0, -199):
            os.truncate(path, size)
            with pytest.raises(InputError, match=r"truncated|missing"):
                open_slide(path)
    finally:
        logging.disable(logging.NOTSET)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_only_a_file_of_one_hue_is_a_channel(tmp_path, suffix):
    first, second = ((texture((128, 128), 3, seed) - floor).clip(0, 1)[..., None] for seed, floor in ((0, 0), (1, 1.5)))
    orange = first * (240, 130, 0) + 8
    orange[-6:-2, 4:40] = 255  # A scale bar.
    for name, pixels in (("one", orange), ("merged", first * (0, 0, 255) + second * (0, 255, 0))):
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{name}{suffix}")
    assert open_slide([tmp_path / f"one{suffix}"] * 2).channels == 2
    with pytest.raises(InputError, match=rf"merged{suffix}: has several hues"):
        open_slide([tmp_path / f"one{suffix}", tmp_path / f"merged{suffix}"])


def test_derived_classes_of_qupath(tmp_path):
    square = {"type": "Polygon", "coordinates": [[[0, 0], [9, 0], [9, 9], [0, 0]]]}
    classes = [{"names": ["Exclude", "fold"]}, {"names": ["Tumor", "G3"]}, {"name": "Stroma"}]
    (tmp_path / "a.json").write_text(
        json.dumps([{"geometry": square, "properties": {"classification": c}} for c in classes])
    )
    found = [(shape.label, shape.excluding) for shape in read_shapes(tmp_path / "a.json")]
    assert found == [("Exclude: fold", True), ("Tumor: G3", False), ("Stroma", False)]
