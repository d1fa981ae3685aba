from types import SimpleNamespace

import numpy as np
import pytest

from monai_vstain.models.bit_depth import survey_for_model
from monai_vstain.slides import ArraySlide
from monai_vstain.utils import InputError
from tests.helpers import scan

PIXELS = scan((128, 256), glass_from=128)


def facts_of(pixels):
    cells = pixels[:, :, :128].reshape(2, 8, 16, 8, 16).mean(axis=(0, 2, 4))
    known = {"input_background": "dark", "tissue_range": np.percentile(cells, [5, 95]).tolist()}
    return SimpleNamespace(scaling="fixed", stained_input=False, dtype=pixels.dtype.name, **known)


@pytest.mark.parametrize(
    ("divisor", "dtype"), [(1, "u2"), (4, "u2"), (16, "u2"), (64, "u2"), (257, "u1"), (1, "f4"), (65535, "f4")]
)
def test_another_bit_depth_is_brought_to_the_models(divisor, dtype):
    saved = (PIXELS / divisor + 0.5 * (dtype != "f4")).astype(dtype)
    slide, survey = survey_for_model(ArraySlide(saved), facts_of(PIXELS))
    np.testing.assert_allclose(slide.read(), PIXELS, atol=1 if dtype == "f4" else divisor, rtol=0.005)
    assert survey.shares()["tissue"] == pytest.approx(0.5, abs=0.02)


def test_more_bits_than_the_model_learned_are_reduced():
    slide, survey = survey_for_model(ArraySlide(PIXELS), facts_of(PIXELS // 16))
    np.testing.assert_allclose(slide.read(), PIXELS / 16, atol=0.5)
    assert survey.shares()["tissue"] == pytest.approx(0.5, abs=0.02)


def test_faint_tissue_and_bare_glass_are_not_taken_for_fewer_bits():
    for pixels in (np.rint((PIXELS - 400.0) / 40 + 400).astype(np.uint16), PIXELS[:, :, 140:], PIXELS // 2):
        np.testing.assert_array_equal(survey_for_model(ArraySlide(pixels), facts_of(PIXELS))[0].read(), pixels)


def test_another_type_on_a_scale_of_its_own_is_refused():
    with pytest.raises(InputError, match="export it as the training images were"):
        survey_for_model(ArraySlide((PIXELS / 130).astype(np.uint8)), facts_of(PIXELS))
