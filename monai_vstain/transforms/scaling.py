"""Per-channel intensity scaling that does not depend on the tile."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from monai.config import NdarrayOrTensor
from monai.transforms import Transform

from monai_vstain.transforms.metadata import keeps_metadata


class ScaleChannels(Transform):
    """``(image - mean) / std`` for each channel of a (C, H, W) image, as float32.

    Unlike ``NormalizeIntensity``, it takes 16-bit arrays as they are and refuses the wrong number of channels.

    Args:
        mean: one value per channel, in the image's units.
        std: one positive value per channel.

    Example:
        >>> ScaleChannels(mean=[400], std=[200])(np.full((1, 1, 2), 1000, np.uint16))
        tensor([[[3., 3.]]])
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.mean, self.std = (np.array(values, np.float32).reshape(-1, 1, 1) for values in (mean, std))
        if self.mean.shape != self.std.shape or not (self.std > 0).all() or not np.isfinite(self.mean).all():
            raise ValueError(f"need a finite mean and a positive std for each channel, got {mean} and {std}.")

    @keeps_metadata
    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        if image.ndim != 3 or len(image) != len(self.mean):
            raise ValueError(f"image must be ({len(self.mean)}, H, W), got {tuple(image.shape)}.")
        if isinstance(image, torch.Tensor):
            mean, std = (torch.from_numpy(values).to(image.device) for values in (self.mean, self.std))
            return (image.float() - mean) / std
        scaled = np.subtract(image, self.mean, dtype=np.float32, order="C")
        return torch.from_numpy(np.divide(scaled, self.std, out=scaled))
