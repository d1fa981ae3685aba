"""Per-channel intensity scaling that does not depend on the tile."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform


class ScaleChannels(Transform):
    """``(image - mean) / std`` for each channel of a (C, H, W) image, as float32.

    Unlike ``NormalizeIntensity``, it takes 16-bit arrays as they are and refuses the wrong number of channels.

    Args:
        mean: one value per channel, in the image's units.
        std: one positive value per channel.
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.mean, self.std = (np.array(values, np.float32).reshape(-1, 1, 1) for values in (mean, std))
        if self.mean.shape != self.std.shape or not (self.std > 0).all() or not np.isfinite(self.mean).all():
            raise ValueError(f"need a finite mean and a positive std for each channel, got {mean} and {std}.")

    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        if image.ndim != 3 or len(image) != len(self.mean):
            raise ValueError(f"image must be ({len(self.mean)}, H, W), got {tuple(image.shape)}.")
        if isinstance(image, torch.Tensor):
            mean, std = (torch.from_numpy(values).to(image.device) for values in (self.mean, self.std))
            return (image.float() - mean) / std
        scaled = np.subtract(image, self.mean, dtype=np.float32, order="C")
        return torch.from_numpy(np.divide(scaled, self.std, out=scaled))


class ScaleChannelsd(MapTransform):
    """Dictionary form of :class:`ScaleChannels`."""

    def __init__(
        self, keys: KeysCollection, mean: Sequence[float], std: Sequence[float], allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.scale = ScaleChannels(mean, std)

    def __call__(self, data: Mapping[Hashable, NdarrayOrTensor]) -> dict[Hashable, NdarrayOrTensor]:
        d = dict(data)
        for key in self.key_iterator(d):
            d[key] = self.scale(d[key])
        return d
