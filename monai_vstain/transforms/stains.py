"""The types and ranges of stained images."""

from __future__ import annotations

import numpy as np

from monai_vstain.slides import Slide
from monai_vstain.utils import InputError


def white_of(dtype: np.dtype) -> int:
    """The value of white in a stained image of that type."""
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def unit_range(pixels: np.ndarray) -> np.ndarray:
    """A stained image as float32 in [0, 1], by its bit depth alone. Floats are taken to be in that range."""
    return np.divide(pixels, white_of(pixels.dtype), dtype=np.float32, order="C")


def check_stain(slide: Slide) -> Slide:
    """``slide``, if it can be a brightfield stain."""
    if slide.channels != 3:
        cause = "is grey" if slide.channels == 1 else f"has {slide.channels} channels"
        raise InputError(f"{slide.name}: {cause}; give the stained slide as RGB.")
    if slide.dtype.kind != "f" and slide.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{slide.name}: holds {slide.dtype} values; save the stain as 8-bit or 16-bit RGB.")
    return slide


def check_stain_range(target: Slide, brightest: float) -> None:
    """Refuse a stain whose white is not its bit depth's, given its brightest value as a share of that."""
    if brightest > 1.5 or (brightest < 0.2 and target.dtype != np.uint8):
        raise InputError(
            f"{target.name}: its brightest value is {brightest:.3g} times the white of {target.dtype} images; "
            "save the stain as 8-bit RGB, as 16-bit over the full range, or as floats from 0 to 1."
        )
