"""Any single image as the nuclei networks take it."""

from __future__ import annotations

import numpy as np
import torch

from monai_vstain.slides import Slide, TissueMask
from monai_vstain.transforms.scaling import unit_range
from monai_vstain.utils import InputError


class ToColourRange:
    """From a slide's pixels to (3, H, W) in [-1, 1], the same for every tile.

    A colour stain goes by its bit depth alone. One channel is stretched over the values of the slide's tissue.
    """

    def __init__(self, slide: Slide, mask: TissueMask) -> None:
        if slide.channels != 1 and not slide.rgb:
            raise InputError(
                f"{slide.name}: has {slide.channels} channels that are not RGB; "
                "pick the one that shows nuclei by --channels."
            )
        self.span: tuple[float, float] | None = None
        if not slide.rgb:
            samples = [slide.read(*window).ravel() for window in mask.sample_windows(slide.shape)]
            low, high = np.percentile(np.concatenate(samples or [np.zeros(1)]), [0.1, 99.9])
            self.span = float(low), float(high - low) or 1.0

    def unit(self, pixels: np.ndarray) -> np.ndarray:
        """(3, H, W) in [0, 1]."""
        if self.span is None:
            return unit_range(pixels).clip(0, 1)
        return ((pixels.astype(np.float32) - self.span[0]) / self.span[1]).clip(0, 1).repeat(3, axis=0)

    def __call__(self, pixels: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self.unit(pixels) * 2 - 1)
