"""The types and ranges of stained images."""

from __future__ import annotations

import numpy as np

from monai_vstain.slides import Slide, at_full_range, survey_slide, white_of
from monai_vstain.utils import InputError


def unit_range(pixels: np.ndarray) -> np.ndarray:
    """A stained image as float32 in [0, 1], by its bit depth alone. Floats are taken to be in that range."""
    return np.divide(pixels, white_of(pixels.dtype), dtype=np.float32, order="C")


def check_stain(slide: Slide, full_scale: float | None = None) -> Slide:
    """``slide`` as RGB over the full range of its type, if it can be a brightfield stain.

    Args:
        slide: with three channels, of any bit depth.
        full_scale: from its survey, where that is already made.
    """
    if slide.channels != 3:
        cause = "is grey" if slide.channels == 1 else f"has {slide.channels} channels"
        raise InputError(f"{slide.name}: {cause}; give the stained slide as RGB.")
    return at_full_range(slide, full_scale or (255 if slide.dtype == np.uint8 else survey_slide(slide).full_scale))
