"""Random changes of pose and scanner, which run on a patch's own device."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from monai.data import MetaTensor
from monai.transforms import Flip, Randomizable, Rotate90, Transform

from monai_vstain.transforms.metadata import keeps_metadata


class RandFlipTurn(Randomizable, Transform):
    """One of the eight mirrorings and quarter turns of (C, H, W), each equally likely.

    Args:
        turns: false keeps rows as rows, which leaves the four flips.

    Example:
        >>> RandFlipTurn(turns=False)(torch.rand(3, 4, 6)).shape
        torch.Size([3, 4, 6])
    """

    def __init__(self, turns: bool = True) -> None:
        self.turns = turns

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        mirror, quarters = self.R.randint(2), self.R.randint(4) if self.turns else 2 * self.R.randint(2)
        if isinstance(image, MetaTensor):  # MONAI's own keep the affine and can be inverted, but take far longer.
            return Rotate90(quarters)(Flip(0)(image) if mirror else image)
        image = torch.as_tensor(image)
        return (image.flip(1) if mirror else image).rot90(quarters, (1, 2))


def _blurred(x: torch.Tensor, sigma: float) -> torch.Tensor:
    radius = round(3 * sigma)
    taps = (torch.arange(-radius, radius + 1, device=x.device) / sigma).square().mul(-0.5).softmax(0)
    return F.conv2d(F.pad(x[:, None], [radius] * 4, "replicate"), (taps[:, None] * taps)[None, None])[:, 0]


class RandScannerJitter(Randomizable, Transform):
    """Another day's exposure, gains, haze, focus and noise for a (C, H, W) label-free image, scaled or not.

    Args:
        exposure: the standard deviation of the logarithm of a factor on all channels.
        gain: likewise, of a factor on each.
        blur_px: the largest standard deviation of a Gaussian blur.
        noise: the largest standard deviation of Gaussian noise, in the image's units.
        prob: the share of images that get each of blur, noise, haze and colour blur.
        black: each channel's value without light, which no factor changes. After scaling, it is -mean / std.
        white: each channel's value at which the camera saturates.
        haze: the most that is added to all pixels, in the image's units. A third of it may be taken off instead.
        colour_blur_px: as ``blur_px``, for the differences between channels, which JPEG stores at half size.

    Example:
        >>> RandScannerJitter(exposure=0.5, noise=0, black=[-2.0])(torch.full((1, 1, 2), -2.0))
        tensor([[[-2., -2.]]])
    """

    def __init__(
        self,
        exposure: float = 0.1,
        gain: float = 0.05,
        blur_px: float = 0.0,
        noise: float = 0.0,
        prob: float = 0.3,
        black: Sequence[float] | float = 0.0,
        white: Sequence[float] | float = math.inf,
        haze: float = 0.0,
        colour_blur_px: float = 0.0,
    ) -> None:
        self.exposure, self.gain, self.blur_px, self.noise, self.prob = exposure, gain, blur_px, noise, prob
        self.black, self.white, self.haze, self.colour_blur_px = np.ravel(black), np.ravel(white), haze, colour_blur_px

    @keeps_metadata
    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        x = torch.as_tensor(image).float()
        factors = np.exp(self.R.normal(0, self.exposure) + self.R.normal(0, self.gain, len(x)))
        ranges = (0, self.blur_px), (0, self.noise), (-self.haze / 3, self.haze), (0, self.colour_blur_px)
        sigma, noise, haze, colour_sigma = (self.R.uniform(*ends) * (self.R.random() < self.prob) for ends in ranges)
        levels = np.stack(np.broadcast_arrays(self.black * (1 - factors) + haze, factors, self.white), dtype=np.float32)
        offset, factor, white = torch.from_numpy(levels).to(x.device, non_blocking=True)[..., None, None]
        x = torch.addcmul(offset, x, factor).minimum(white)
        if sigma > 0.2:
            x = _blurred(x, sigma)
        if colour_sigma > 0.2:
            grey = x.mean(dim=0, keepdim=True)
            x = grey + _blurred(x - grey, colour_sigma)
        if noise:
            generator = torch.Generator(x.device).manual_seed(int(self.R.randint(2**31)))
            x = x + noise * torch.empty_like(x).normal_(generator=generator)
        return x
