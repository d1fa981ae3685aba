"""A small generator for unpaired staining."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.networks.init import initialise
from monai_vstain.networks.storable import storable
from monai_vstain.networks.tapped import TappedGenerator

_SLOPE, _LAST_WIDTH = 0.2, 8


def _activated(convolution: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.LeakyReLU(_SLOPE, inplace=True))


def _doubled(x: torch.Tensor) -> torch.Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="bilinear")


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _activated(nn.Conv2d(width, width, 3, padding=1)), nn.Conv2d(width, width, 3, padding=1)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.add(x, self.body(x), alpha=0.3)


@storable
class CompactGenerator(TappedGenerator):
    """A residual U-Net without normalisation, so that colour never depends on the tile.

    It adds its result to the input's smoothed grey. It therefore starts with dark nuclei and white glass, where a
    generator that starts from noise may as well learn the two swapped. The output is linear, so clip it for
    display: one bad step could saturate a sigmoid for good.

    Args:
        in_channels: of the prepared label-free image.
        out_channels: of the stain.
        channels: the width at half size, at a quarter, and so on.
        blocks: residual blocks at each of those sizes.

    Example:
        >>> CompactGenerator()(torch.rand(1, 3, 16, 16)).shape
        torch.Size([1, 3, 16, 16])
    """

    def __init__(
        self,
        in_channels: int = 3,
        out_channels: int = 3,
        channels: Sequence[int] = (16, 40, 64),
        blocks: Sequence[int] = (0, 1, 2),
    ) -> None:
        super().__init__()
        if len(channels) != len(blocks) or not channels or min(in_channels, out_channels, *channels) < 1:
            raise ValueError(f"need a positive width for each number of blocks, got {channels} and {blocks}.")
        self.tap_channels, self.stride = [in_channels, *channels], 2 ** len(channels)
        # At a level of step s: halving, enlarging and the convolution after that reach 2 s, and a block 2 s more.
        self.reach = sum(2 ** (level + 2) * (count + 1) for level, count in enumerate(blocks)) + 2
        self.down = nn.ModuleList(
            nn.Sequential(_activated(nn.Conv2d(a, b, 4, stride=2, padding=1)), *(_Residual(b) for _ in range(count)))
            for (a, b), count in zip(pairwise(self.tap_channels), blocks, strict=True)
        )
        widths = [*reversed(channels), _LAST_WIDTH]
        self.narrow = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise(widths))
        self.join = nn.ModuleList(_activated(nn.Conv2d(b, b, 3, padding=1)) for b in widths[1:-1])
        self.detail = nn.Conv2d(in_channels, _LAST_WIDTH, 3, padding=1, bias=False)
        self.head = nn.Conv2d(_LAST_WIDTH, out_channels, 3, padding=1, padding_mode="replicate")
        initialise(self, nn.init.kaiming_normal_)
        with torch.no_grad():
            self.head.weight.mul_(0.05)
            self.detail.weight.zero_()

    def _encode(self, x: torch.Tensor) -> list[torch.Tensor]:
        taps = [x]
        for level in self.down:
            taps.append(level(taps[-1]))
        return taps

    def _decode(self, taps: list[torch.Tensor]) -> torch.Tensor:
        x = taps[-1]
        for narrow, join, skip in zip(self.narrow, self.join, taps[-2:0:-1], strict=False):
            x = join(_doubled(narrow(x)) + skip)
        x = F.leaky_relu(_doubled(self.narrow[-1](x)) + self.detail(taps[0]), _SLOPE, inplace=True)
        grey = F.avg_pool2d(taps[0].mean(dim=1, keepdim=True), self.stride)
        grey = F.interpolate(grey, scale_factor=float(self.stride), mode="bilinear")
        return 0.5 + (self.head(x) + 1.5 * grey) / 4
