"""Any single image as the nuclei networks take it."""

from __future__ import annotations

import numpy as np
import torch

from monai_vstain.slides import Slide, TissueMask
from monai_vstain.transforms.stains import check_stain_range, unit_range
from monai_vstain.utils import InputError


def _is_one_channel(slide: Slide, samples: np.ndarray) -> bool:
    """Whether (3, N) samples of an RGB file show one channel, in grey or in a false colour, and not a stain."""
    rgb = unit_range(samples)
    if np.percentile(np.ptp(rgb, axis=0), 99) <= 0.02 * rgb.max():
        return True
    check_stain_range(slide, float(rgb.max()))
    if np.median(rgb.max(axis=0)) > 0.25 and np.percentile(rgb.min(axis=0), 99) > 0.15:
        return False
    spreads = np.linalg.eigvalsh(np.cov(rgb))
    if spreads[-1] < 0.9 * spreads.sum():
        raise InputError(f"{slide.name}: shows several colours on black; pick the one of the nuclei by --channels.")
    return True


class ToColourRange:
    """From a slide's pixels to (3, H, W) in [-1, 1], the same for every tile.

    A colour stain goes by its bit depth alone. One channel, even if saved as RGB, is stretched over the values of
    the slide's tissue.

    Attributes:
        span: the start and length of that stretch; None for a colour stain.
    """

    def __init__(self, slide: Slide, mask: TissueMask) -> None:
        if slide.channels != 1 and not slide.rgb:
            raise InputError(
                f"{slide.name}: has {slide.channels} channels that are not RGB; "
                "pick the one that shows nuclei by --channels, or save a colour stain as RGB."
            )
        windows = [slide.read(*window).reshape(slide.channels, -1) for window in mask.sample_windows(slide.shape)]
        self.span: tuple[float, float] | None = None
        if windows and (not slide.rgb or _is_one_channel(slide, np.hstack(windows))):
            low, high = np.percentile(np.hstack(windows).max(axis=0), [0.1, 99.9])
            self.span = float(low), float(high - low) or 1.0

    def unit(self, pixels: np.ndarray) -> np.ndarray:
        """(3, H, W) in [0, 1]."""
        if self.span is None:
            values = unit_range(pixels)
        else:
            values = (pixels.max(axis=0).astype(np.float32) - self.span[0]) / self.span[1]
        return np.broadcast_to(values, (3, *pixels.shape[1:])).clip(0, 1)

    def __call__(self, pixels: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self.unit(pixels) * 2 - 1)
