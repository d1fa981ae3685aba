"""Per-channel intensity scaling that does not depend on the tile."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform

from monai_vstain.slides import Slide
from monai_vstain.utils import InputError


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


def white_of(dtype: np.dtype) -> int:
    """The value of white in a stained image of that type."""
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def unit_range(pixels: np.ndarray) -> np.ndarray:
    """A stained image as float32 in [0, 1], by its bit depth alone. Floats are taken to be in that range."""
    return np.divide(pixels, white_of(pixels.dtype), dtype=np.float32, order="C")


def check_stain_range(target: Slide, brightest: float) -> None:
    """Refuse a stain whose white is not its bit depth's, given its brightest value as a share of that."""
    if brightest > 1.5 or (brightest < 0.2 and target.dtype != np.uint8):
        raise InputError(
            f"{target.name}: its brightest value is {brightest:.3g} times the white of {target.dtype} images; "
            "save the stain as 8-bit RGB, as 16-bit over the full range, or as floats from 0 to 1."
        )
