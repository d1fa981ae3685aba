"""Any single image as the nuclei networks take it."""

from __future__ import annotations

import numpy as np
import torch

from monai_vstain.slides import Slide, Survey, at_full_range, tissue_levels, unpadded
from monai_vstain.slides.survey.grids import grow
from monai_vstain.transforms.stains import unit_range
from monai_vstain.utils import InputError

_SPECK, _SPECK_RIM_PX = 5.0, 2
"""What is this many times as bright as the brightest tissue is debris, and no nucleus."""


class ToColourRange:
    """From a slide's pixels to (3, H, W) in [-1, 1], the same for every tile.

    A colour stain goes by its bit depth alone. One channel, even if saved as RGB, is stretched between the levels
    of the slide's tissue.

    Attributes:
        slide: what to read the pixels from. It has glass where the file is unscanned.
        span: the start and length of that stretch; None for a colour stain.
    """

    def __init__(self, slide: Slide, survey: Survey) -> None:
        self.slide = unpadded(slide, survey)
        self.span: tuple[float, float] | None = None
        if survey.kind == "brightfield":
            self.slide = at_full_range(self.slide, survey.full_scale)
            return
        if not survey.one_signal:
            shown = "shows several colours on black" if slide.rgb else f"has {slide.channels} channels that are not RGB"
            raise InputError(f"{slide.name}: {shown}; pick the one that shows nuclei by --channels.")
        low, high = max(tissue_levels(slide, survey).T, key=lambda levels: levels[1])
        self.span = float(low), float(high - low)

    def unit(self, pixels: np.ndarray) -> np.ndarray:
        """(3, H, W) in [0, 1]."""
        if self.span is None:
            values = unit_range(pixels)
        else:
            values = (pixels.max(axis=0).astype(np.float32) - self.span[0]) / self.span[1]
            if values.max() > _SPECK:
                values[grow(values > _SPECK, _SPECK_RIM_PX)] = 0
        return np.broadcast_to(values, (3, *pixels.shape[1:])).clip(0, 1)

    def __call__(self, pixels: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self.unit(pixels) * 2 - 1)
