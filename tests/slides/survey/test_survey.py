import json

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from monai_vstain.data import read_manifest
from monai_vstain.slides import ArraySlide, Cell, GlassPrior, open_slide, survey_slide, tissue_levels, unpadded
from tests.helpers import fails, scan, scattered, stain, texture, vstain

SHAPE = (256, 512)
ROWS, COLUMNS = np.indices(SHAPE)


def he(**options):
    return np.rint(stain(SHAPE, glass_from=256, **options) * 255).astype(np.uint8)


def noisy(levels, spread, dtype=np.uint16):
    return np.rint(np.random.default_rng(0).normal(levels, spread)).clip(0, np.iinfo(dtype).max).astype(dtype)


def dapi():
    return noisy(400 + 3000 * ndimage.gaussian_filter(1.0 * (scattered(SHAPE) > 0), 1), 20)


def tissue_px(pixels, prior=None):
    return survey_slide(ArraySlide(pixels), prior).tissue.area((0, 0), pixels.shape[-2:])


@pytest.mark.parametrize(
    ("full_scale", "dtype"),
    [(255, "u1"), (255, "u2"), (1023, "u2"), (4095, "i2"), (16383, "u2"), (65535, "u2"), (1, "f4"), (255, "f8")],
)
def test_the_range_in_use_is_found_beside_hot_pixels_and_a_speck(full_scale, dtype):
    pixels = (he() / 255 * full_scale).astype(dtype)
    hot = np.iinfo(dtype).max if dtype[0] != "f" else 50 * full_scale
    pixels[:, 5::41, 7::53] = pixels[:, 100:115, 400:415] = hot
    survey = survey_slide(ArraySlide(pixels))
    assert (survey.kind, survey.full_scale) == ("brightfield", full_scale)
    assert survey.shares()["tissue"] == pytest.approx(0.5, abs=0.01)
    np.testing.assert_allclose(survey.white * 255, (243, 241, 244), atol=1.1)


def test_kinds():
    grey = (dapi() // 16).astype(np.uint8)
    dyes = np.stack([texture(SHAPE, 8, seed) for seed in range(3)])
    crowded = (
        (np.reshape([110, -150, 130], (3, 1, 1)) + dyes * np.reshape([70, 120, 30], (3, 1, 1)))
        .clip(0, 255)
        .astype("u1")
    )
    pictures = {
        ("grey", True): [dapi(), np.stack([grey] * 3), he()[1]],
        ("fluorescence", True): [np.stack([grey * 0, grey // 3, grey])],
        ("fluorescence", False): [scan(SHAPE), np.stack([grey * 0, np.roll(grey, 12), grey]), crowded],
        ("brightfield", False): [he(), he()[:, :, :256], he()[:, :, 256:], he() // 2],
    }
    for expected, arrays in pictures.items():
        assert [((s := survey_slide(ArraySlide(a))).kind, s.one_signal) for a in arrays] == [expected] * len(arrays)


VIGNETTE = 1 - 0.2 * ((ROWS / 128 - 1) ** 2 + (COLUMNS / 256 - 1) ** 2) / 2
HOT = np.random.default_rng(1).random(SHAPE) < 2e-4


@pytest.mark.parametrize(
    "pixels",
    [
        np.zeros(SHAPE, np.uint16),
        np.full((2, *SHAPE), 1000, np.uint16),
        noisy(np.full(SHAPE, 400), 20),
        noisy(np.full(SHAPE, 1), 3, np.uint8),
        noisy(2000 * VIGNETTE, 30),
        noisy(np.where(HOT, 60000, 400), 20),
        np.rint(400 + 20 * texture(SHAPE, 0.6)).astype(np.uint16),
        noisy(np.full((3, *SHAPE), 8), 3, np.uint8),
        np.full((3, *SHAPE), 255, np.uint8),
        noisy(np.full((3, *SHAPE), 235), 8, np.uint8),
        noisy(np.stack([240 * VIGNETTE] * 3), 2, np.uint8),
        noisy(np.full((3, *SHAPE), 3500), 60),
    ],
    ids=list("abcdefghijkl"),
)
def test_an_empty_field_has_no_tissue(pixels):
    assert tissue_px(pixels) == 0


def test_a_lone_faint_cell_is_tissue_and_fainter_dust_is_not():
    levels = np.where(COLUMNS < 150, 3000 + 300 * texture(SHAPE, 2), 100)
    levels[np.hypot(ROWS - 60, COLUMNS - 400) < 6], levels[np.hypot(ROWS - 200, COLUMNS - 400) < 6] = 800, 250
    for prior in (None, GlassPrior("dark", (2000, 4000))):
        cells = survey_slide(ArraySlide(noisy(levels, 10)), prior).cells
        assert (cells[60 // 16, 400 // 16], cells[200 // 16, 400 // 16]) == (Cell.TISSUE, Cell.GLASS)


def test_unscanned_zeros_leave_the_glass_as_it_is():
    plain = scan(SHAPE, glass_from=256)
    for corner in ((ROWS < 100) & (COLUMNS > 390), ROWS + 350 < COLUMNS):
        survey = survey_slide(slide := ArraySlide(np.where(corner, 0, plain).astype(np.uint16)))
        assert survey.tissue.area((0, 0), SHAPE) == pytest.approx(tissue_px(plain), rel=0.002)
        assert survey.cells[0, -1] == Cell.UNSCANNED
        assert unpadded(slide, survey).read().all(axis=0).mean() > 0.9995


@pytest.mark.parametrize(("level", "spread"), [(0, 0), (255, 0), (250, 0), (236, 2)])
def test_a_picture_is_surveyed_without_the_margin_that_was_put_round_it(level, spread):
    picture = np.roll(he(), -128, axis=2)[:, :, :450]
    whole = noisy(np.full((3, 350, 555), level), spread, np.uint8)
    whole[:, 37:293, 62:512] = picture
    survey, alone = survey_slide(ArraySlide(whole)), survey_slide(ArraySlide(picture))
    assert (survey.frame, alone.framed) == ((37, 62, 293, 512), None)
    np.testing.assert_array_equal(survey.framed.tissue.shares, alone.tissue.shares)
    assert survey.tissue.area((0, 0), (350, 555)) == pytest.approx(tissue_px(picture), rel=0.005)


def test_dim_tissue_beside_a_speck_is_no_margin():
    pixels = noisy(300 + 8 * texture(SHAPE, 3), 20)
    pixels[100:116, 200:216] = 60000
    assert survey_slide(ArraySlide(pixels)).framed is None


def test_tissue_is_no_margin_of_the_glass_beside_it():
    pixels = np.where(COLUMNS < 200, noisy(200 + 8 * texture(SHAPE, 3), 1), 243) * np.reshape((1, 0.9, 1), (3, 1, 1))
    pixels[:, :, 200:], pixels[:, 100:140, 230:260] = 243, 100
    assert survey_slide(ArraySlide(pixels.astype(np.uint8))).frame.left == 0


def test_tissue_that_ends_at_unwritten_area_is_marked_and_glass_that_does_is_not():
    for unwritten, expected in ((COLUMNS >= 384, False), (ROWS >= 128, True)):
        pixels = np.where(unwritten, np.nan, scan(SHAPE, glass_from=256))
        assert survey_slide(ArraySlide(pixels)).tissue.cut_off.any() == expected


@pytest.mark.parametrize(
    "absorbance",
    [(1.6, 1.1, 0.25), (1.4, 0.3, 0.7), (0.2, 2.2, 2.0), (2.2, 2.2, 2.3), (1.2, 1.8, 0.4), (0.05, 0.5, 1.6)],
    ids=["blue", "green", "red", "black", "violet", "orange"],
)
def test_ink_on_glass_is_not_tissue(absorbance):
    stroke = ndimage.gaussian_filter(1.0 * (abs(COLUMNS - 400 - 10 * np.sin(ROWS / 40)) < 60), 4)
    ink = np.exp(-np.multiply.outer(absorbance, stroke * (1 + 0.12 * texture(SHAPE, 6))))
    shares = survey_slide(ArraySlide(noisy(he() * ink, 1, np.uint8))).shares()
    assert shares["tissue"] == pytest.approx(0.5, abs=0.005)
    assert shares["ink"] > 0.2
    assert shares["inked_tissue"] < 0.02


def test_tissue_under_ink_is_told_apart_and_a_label_free_scan_has_no_ink():
    inked = np.rint(he() * np.exp(-np.multiply.outer((1.6, 0.9, 0.2), ROWS < 96))).astype(np.uint8)
    cells = survey_slide(ArraySlide(inked)).cells
    assert (cells[:5, :15] == Cell.INKED_TISSUE).all()
    assert (cells[:5, 18:] == Cell.INK).all()
    assert (cells[8:, :16] == Cell.TISSUE).all()
    assert not survey_slide(ArraySlide(inked), GlassPrior(label_free=True)).tissue.inked.any()


def test_blue_fibres_with_gaps_are_a_stain():
    fibres = (texture(SHAPE, 1.2) > -1.2) & (COLUMNS < 256)
    pixels = np.where(fibres, np.reshape((60, 130, 200), (3, 1, 1)), 243).astype(np.uint8)
    assert survey_slide(ArraySlide(pixels)).shares()["tissue"] == pytest.approx(0.5, abs=0.02)


def test_real_ink_is_found_and_its_clean_twins_lose_nothing(data_dir):
    found = {
        name: [survey_slide(open_slide(path, 0.25)).shares() for path in sorted(data_dir.glob(f"pen_marks/{name}/*"))]
        for name in ("inked", "clean")
    }
    assert max(shares["ink"] + shares["inked_tissue"] for shares in found["clean"]) == 0
    assert np.mean([shares["tissue"] for shares in found["inked"]]) < 0.3


def test_a_speck_does_not_move_the_levels():
    specked = dapi()
    specked[30:60, 30:60] = 60000
    plain, moved = (tissue_levels(slide, survey_slide(slide)) for slide in map(ArraySlide, (dapi(), specked)))
    np.testing.assert_allclose(moved, plain, rtol=0.01)


@pytest.mark.parametrize("shape", [(1, 1), (3, 700), (17, 5), (33, 47)])
def test_tiny_images_are_surveyed(shape):
    for pixels in (he(), dapi()[None], scan(SHAPE)):
        part = np.tile(pixels, 2)[:, : shape[0], : shape[1]]
        assert 0 <= tissue_px(part) <= np.prod(shape)


def test_info_prints_the_survey_and_saves_it(tmp_path, capsys):
    pixels = np.rint(he() / 255 * 4095).astype(np.uint16)
    pixels[:, :, 384:] = 0
    tifffile.imwrite(tmp_path / "a.tif", pixels.transpose(1, 2, 0), photometric="rgb")
    vstain("info", tmp_path / "a.tif", "--picture", tmp_path / "a.png")
    said = capsys.readouterr().out
    assert all(words in said for words in ("12 bits", "brightfield, on bright glass", "25.0% unscanned"))
    assert (open_slide(tmp_path / "a.png").read()[:, :256, 400:512].T == (204, 121, 167)).all(axis=2).mean() > 0.4
    assert "--overwrite" in fails("info", tmp_path / "a.tif", "--picture", tmp_path / "a.png")
    vstain("info", tmp_path / "a.tif", "--json")
    assert json.loads(capsys.readouterr().out)["survey"]["tissue"] == pytest.approx(0.5, abs=0.005)


@pytest.mark.parametrize("colour", [(214, 188, 210), (228, 212, 200), (205, 200, 222)])
def test_a_small_field_of_pale_tissue_at_a_low_magnification_is_no_noisy_glass(colour):
    pixels = (np.reshape(colour, (3, 1, 1)) + 11 * texture((64, 64), 0.9)).clip(0, 255).astype(np.uint8)
    assert survey_slide(ArraySlide(pixels, (2, 2))).shares()["tissue"] > 0.95


def test_real_fields_stay_tissue_at_an_eighth_of_their_size(data_dir):
    for row in read_manifest(data_dir / "tnbc/manifest.csv", ["image"])[::2]:
        pixels = open_slide(row.paths("image")).read()
        small = np.rint(pixels.reshape(3, 64, 8, 64, 8).mean(axis=(2, 4))).astype(np.uint8)
        assert 64 * tissue_px(small) > tissue_px(pixels) - 0.25 * 512**2, row.id
