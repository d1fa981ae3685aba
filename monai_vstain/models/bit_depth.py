"""Bringing a scan of another bit depth to the values that a model learned."""

from __future__ import annotations

import logging
import math

import numpy as np

from monai_vstain.models.facts import StainFacts
from monai_vstain.slides import GlassPrior, ScaledSlide, Slide, Survey, survey_slide
from monai_vstain.utils import InputError

logger = logging.getLogger(__name__)

_SAME_COUNTS, _CLOSE = 3.0, 1.45


def _bright_tissue(survey: Survey) -> float:
    """What the upper end of a model's ``tissue_range`` is in this slide; 0 without tissue."""
    cells = survey.tissue.cells & ~survey.padded.cells
    return float(np.percentile(survey.mean[:, cells].mean(axis=0), 95)) if cells.any() else 0.0


def _gain(slide: Slide, survey: Survey, facts: StainFacts) -> float:
    """Depths differ by powers of four: 8, 10, 12, 14 and 16 bits, and floats from 0 to 1."""
    lowest, learned = facts.tissue_range or (math.inf, float(np.mean(facts.mean) + 1.6 * np.mean(facts.std)))
    if (found := _bright_tissue(survey)) <= 0 or learned <= 0:
        return 1
    ratio, same_type = learned / found, slide.dtype == facts.dtype
    gain = 4.0 ** round(math.log(ratio, 4))
    close = 1 / _CLOSE <= ratio / gain <= _CLOSE
    # A dim field of the model's own depth differs from a bright one of fewer bits in its glass, which is not dim.
    dark = survey.tissue.glass if survey.tissue.background == "dark" else None
    glass_fits = gain < 1 or dark is None or dark.mean() * gain < min(lowest, learned / 2)
    if same_type:
        return gain if slide.dtype.itemsize > 1 and glass_fits and (close or gain not in (4, 1 / 4)) else 1
    if close and glass_fits:
        return gain
    if 1 / _SAME_COUNTS <= ratio <= _SAME_COUNTS:  # Another type may hold the same counts, as when ImageJ saves floats.
        return 1
    raise InputError(
        f"{slide.name}: holds {slide.dtype} values around {found:.4g}, but the model learned "
        f"{facts.dtype} values around {learned:.4g}; export it as the training images were."
    )


def survey_for_model(slide: Slide, facts: StainFacts) -> tuple[Slide, Survey]:
    """``slide`` in the units that the model learned, and its survey with what the model knows of glass."""
    prior = GlassPrior(facts.input_background, facts.tissue_range, label_free=not facts.stained_input)
    survey = judged = survey_slide(slide, prior)
    if facts.scaling != "fixed" or (facts.stained_input and slide.dtype == facts.dtype == np.uint8):
        return slide, survey
    if prior.tissue_range and not survey.tissue.background:
        low, high = prior.tissue_range
        if not low / 2 <= np.median(survey.mean) <= high:  # In other units, the range may have hidden its glass.
            judged = survey_slide(slide, GlassPrior(prior.background, label_free=True))
    if (gain := _gain(slide, judged, facts)) == 1:
        return slide, survey
    logger.info("%s: its values are multiplied by %g, to the bit depth that the model learned.", slide.name, gain)
    scaled = ScaledSlide(slide, gain, np.dtype(facts.dtype))
    return scaled, survey_slide(scaled, prior)
