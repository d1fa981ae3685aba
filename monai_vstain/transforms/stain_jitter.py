"""Making one lab's H&E look like another's."""

from __future__ import annotations

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from scipy import ndimage
from skimage.color import hed_from_rgb, rgb_from_hed

from monai_vstain.transforms.metadata import keeps_metadata


class RandStainJitter(Randomizable, Transform):
    """Random stain amounts and hues, exposure, focus and noise for a (3, H, W) image in [0, 1].

    Args:
        strength: scales every change but the last.
        grey: the share of images that become grey and stretched; half of those are inverted too, as fluorescence is.

    Example:
        >>> RandStainJitter(0.5).set_random_state(0)(torch.rand(3, 8, 8)).shape
        torch.Size([3, 8, 8])
    """

    def __init__(self, strength: float = 1.0, grey: float = 0.0) -> None:
        self.strength, self.grey = strength, grey

    @keeps_metadata
    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        normal, amount = self.R.normal, self.strength
        mixing = hed_from_rgb @ np.diag(np.exp(normal(0, 0.2 * amount, 3))) @ rgb_from_hed
        mixing = (mixing + normal(0, 0.05 * amount, (3, 3))) * np.exp(normal(0, 0.15 * amount))
        density = np.tensordot(mixing.T.astype(np.float32), -np.log(np.asarray(image).clip(0.01, 1)), 1)
        pixels = np.exp(-density - normal(0, 0.04 * amount, (3, 1, 1)).astype(np.float32)).clip(0, 1)
        if self.R.random() < 0.3:
            sigma = self.R.uniform(0, 1.0) * amount
            pixels = ndimage.gaussian_filter(pixels, (0, sigma, sigma))
        if self.R.random() < 0.2:
            pixels = pixels + normal(0, self.R.uniform(0, 0.03) * amount, pixels.shape)
        if self.R.random() < self.grey:
            grey = np.tensordot(self.R.dirichlet([4, 2, 1]), pixels, 1)
            low, high = min(grey.min(), 0.3), max(grey.max(), 0.7)
            grey = (grey - low) / (high - low)
            pixels = np.stack([1 - grey if self.R.random() < 0.5 else grey] * 3)
        return torch.from_numpy(pixels.clip(0, 1).astype(np.float32))
