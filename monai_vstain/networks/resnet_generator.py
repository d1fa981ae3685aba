"""E-CUT's generator and discriminator, which resample through a blur so that they do not alias."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.networks.init import initialise
from monai_vstain.networks.pooled_norm import PooledInstanceNorm
from monai_vstain.networks.storable import storable
from monai_vstain.networks.tapped import TappedGenerator

_XAVIER = partial(nn.init.xavier_normal_, gain=0.02)


def _blur_kernel(channels: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Made on the device, since a copy from the host would wait for all that is queued there."""
    taps = (2 - torch.arange(-1, 2, device=device).abs()).to(dtype) / 4
    return (taps[:, None] * taps).expand(channels, 1, 3, 3)


class BlurDown(nn.Module):
    """Halves (B, C, H, W) through a [1, 2, 1] filter."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        channels = int(x.shape[1])  # A traced kernel must have a fixed shape.
        kernel = _blur_kernel(channels, x.dtype, x.device)
        return F.conv2d(F.pad(x, (1, 1, 1, 1), mode="reflect"), kernel, stride=2, groups=channels)


def _normalised(channels: int, *after: nn.Module) -> nn.Sequential:
    return nn.Sequential(PooledInstanceNorm(channels), nn.ReLU(), *after)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(width, width, 3, padding=1, padding_mode="reflect") for _ in range(2))
        self.body = nn.Sequential(first, _normalised(width), second, PooledInstanceNorm(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.body(x)


@storable
class ResNetGenerator(TappedGenerator):
    """The published generator. Its taps are the input, both halving convolutions, and two residual blocks.

    Args:
        in_channels: of the prepared label-free image.
        out_channels: of the stain.
        width: of the first layer; the residual blocks have four times as many.
        blocks: residual blocks, at least 2. The first and the middle one are tapped.

    Example:
        >>> ResNetGenerator(width=4, blocks=2)(torch.rand(1, 3, 16, 16)).shape
        torch.Size([1, 3, 16, 16])
    """

    def __init__(self, in_channels: int = 3, out_channels: int = 3, width: int = 64, blocks: int = 9) -> None:
        super().__init__()
        if blocks < 2 or min(in_channels, out_channels, width) < 1:
            raise ValueError(f"need positive widths and two or more blocks, got width={width}, blocks={blocks}.")
        self.tap_channels = [in_channels, 2 * width, *[4 * width] * 3]
        self.stride, self.reach = 4, 8 * blocks + 24
        deep, middle = 4 * width, blocks // 2 + 1
        self.stages = nn.ModuleList(
            [
                nn.Sequential(
                    nn.Conv2d(in_channels, width, 7, padding=3, padding_mode="reflect"),
                    _normalised(width, nn.Conv2d(width, 2 * width, 3, padding=1)),
                ),
                _normalised(2 * width, BlurDown(), nn.Conv2d(2 * width, deep, 3, padding=1)),
                _normalised(deep, BlurDown(), _Residual(deep)),
                nn.Sequential(*(_Residual(deep) for _ in range(middle - 1))),
            ]
        )
        self.decoder = nn.Sequential(*(_Residual(deep) for _ in range(blocks - middle)))
        for wide in (deep, 2 * width):
            # Doubling bilinearly is the published [1, 3, 3, 1] filter, with the edge repeated.
            double = nn.Upsample(scale_factor=2, mode="bilinear")
            self.decoder.extend([double, nn.Conv2d(wide, wide // 2, 3, padding=1), _normalised(wide // 2)])
        self.decoder.append(nn.Conv2d(width, out_channels, 7, padding=3, padding_mode="reflect"))
        initialise(self, _XAVIER)

    def _encode(self, x: torch.Tensor) -> list[torch.Tensor]:
        taps = [x]
        for stage in self.stages:
            taps.append(stage(taps[-1]))
        return taps

    def _decode(self, taps: list[torch.Tensor]) -> torch.Tensor:
        return (self.decoder(taps[-1]).tanh() + 1) / 2


@storable
class BlurPatchGAN(nn.Module):
    """The published discriminator: a list whose one item is a map of unbounded scores, for images in [0, 1].

    Args:
        in_channels: of the image.
        channels: the width of each convolution but the last. All but the last of them halve the size.

    Example:
        >>> BlurPatchGAN(channels=(4, 8))(torch.rand(1, 3, 32, 32))[-1].shape
        torch.Size([1, 1, 14, 14])
    """

    def __init__(self, in_channels: int = 3, channels: Sequence[int] = (64, 128, 256, 512)) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for index, (narrow, wide) in enumerate(pairwise([in_channels, *channels])):
            norm = nn.InstanceNorm2d(wide) if index else nn.Identity()
            halve = BlurDown() if index + 1 < len(channels) else nn.Identity()
            self.layers.extend([nn.Conv2d(narrow, wide, 4, padding=1), norm, nn.LeakyReLU(0.2), halve])
        self.layers.append(nn.Conv2d(channels[-1], 1, 4, padding=1))
        initialise(self, _XAVIER)

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        return [self.layers(image * 2 - 1)]
