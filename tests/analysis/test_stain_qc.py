import numpy as np
import pytest
from skimage.color import separate_stains

from monai_vstain.analysis import (
    StainThresholds,
    fit_thresholds,
    fitting_field_size,
    glass_colour,
    held_out_accuracy,
    lay_fields,
    measure_stain,
    nuclear_mask,
    odd_colours,
    optical_density,
    unmix_he,
)
from monai_vstain.analysis.unmixing import HE_VECTORS
from monai_vstain.slides import ArraySlide
from tests.helpers import GLASS, texture
from tests.registration.sections import section

UNIT = HE_VECTORS / np.linalg.norm(HE_VECTORS, axis=1, keepdims=True)
WHITE = (1, 1, 1)


def painted(haematoxylin, eosin):
    return (10 ** -np.tensordot(UNIT.T, np.stack(np.broadcast_arrays(haematoxylin, eosin)), 1)).astype(np.float32)


def test_unmixing_agrees_with_scikit_image():
    rgb = painted(*np.random.default_rng(0).uniform(0, 0.8, (2, 16, 16)))
    theirs = separate_stains(rgb.transpose(1, 2, 0), np.linalg.inv([*UNIT, np.cross(*UNIT)]))
    np.testing.assert_allclose(unmix_he(optical_density(rgb)), 6 * theirs.transpose(2, 0, 1)[:2], atol=1e-4)


@pytest.mark.parametrize(("mpp", "zoom"), [(None, 1), (0.5, 1), (0.125, 4)])
def test_a_worked_field(mpp, zoom):
    y, x = (np.indices((120 * zoom, 320 * zoom)) + 0.5) / zoom
    tissue, nuclei = x < 240, np.hypot(y % 40 - 20, x % 40 - 20) < 8
    slide = ArraySlide(painted(0.7 * nuclei * tissue, 0.2 * tissue), mpp and (mpp, mpp))
    assert measure_stain(slide, WHITE) == pytest.approx((0.75, nuclei.mean(), 0.2), rel=0.05)


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_black_and_white_are_no_tissue(level):
    measures = measure_stain(ArraySlide(np.full((3, 33, 17), level, np.float32)), WHITE)
    assert measures.tissue == 0
    assert np.isnan(measures.nuclear_fraction)


def test_otsu_finds_no_nuclei_where_there_are_none():
    assert not nuclear_mask(0.3 + 0.02 * texture((128, 128), 3)).any()
    measures = measure_stain(ArraySlide(painted(0, 0.4 + 0.1 * texture((128, 128), 3))), WHITE)
    assert StainThresholds().faults(*measures[1:]) == ["few nuclei"]


def test_faded_tissue_is_poorly_stained_and_not_glass():
    measures = measure_stain(ArraySlide(painted(0, np.full((64, 64), 0.045))), WHITE)
    assert measures.tissue == 1
    assert StainThresholds().faults(*measures[1:]) == ["few nuclei", "pale eosin"]


def test_glass_is_told_from_white_padding_and_from_pale_tissue():
    padded = np.pad(section(), [(0, 0), (0, 200), (0, 0)], constant_values=1)
    np.testing.assert_allclose(glass_colour(padded) * 255, GLASS, atol=0.5)
    assert glass_colour(painted(0, np.full((64, 64), 0.15)))[1] >= 0.9


def test_thresholds_are_fitted_to_grades():
    measures = np.random.default_rng(0).uniform(0, (0.2, 0.4), (400, 2))
    well = (measures > (0.05, 0.15)).all(axis=1)
    assert fit_thresholds(measures, well) == pytest.approx((0.05, 0.15), rel=0.05)
    assert held_out_accuracy(measures, well) > 0.95
    assert held_out_accuracy(measures, np.random.default_rng(1).permutation(well)) < 0.6


def test_a_threshold_that_the_grades_say_nothing_of_stays_the_papers():
    measures = np.array([[0.2, 0.1], [0.3, 0.12], [0.25, 0.3], [0.2, 0.4]])
    assert fit_thresholds(measures, np.array([False, False, True, True])) == (0.01, 0.21)


def test_a_slide_whose_colour_stands_out():
    pinks = {f"s{n}": [0.8, 0.5 + 0.01 * n, 0.7] for n in range(4)}
    assert not odd_colours(pinks)
    assert list(odd_colours(pinks | {"blue": [0.5, 0.5, 0.8]})) == ["blue"]


@pytest.mark.parametrize("shape", [(1, 300), (256, 256), (383, 384), (700, 1100)])
def test_fields_cover_every_pixel_once(shape):
    count = np.zeros(shape, int)
    for x, y, width, height in lay_fields(shape, 256):
        count[y : y + height, x : x + width] += 1
        assert max(width, height) < 384
    assert (count == 1).all()


def test_the_field_size_shrinks_on_small_slides():
    assert [fitting_field_size((side, side), 2048) for side in (40000, 5000, 300)] == [2048, 1024, 256]
