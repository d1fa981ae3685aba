"""RegiStain's registration network."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.networks.init import initialise
from monai_vstain.networks.padding import pad_to_multiple
from monai_vstain.networks.storable import storable


def _conv(in_channels: int, width: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, width, 3, stride=stride, padding=1), nn.LeakyReLU(0.2))


@storable
class FlowUNet(nn.Module):
    """A U-Net on two stacked images that gives the flow which warps ``moving`` onto ``fixed``.

    The defaults are the published network. Its flow starts at almost zero.

    Args:
        in_channels: channels of each image.
        encoder: the width of each halving level.
        decoder: the width of each doubling level; as many as ``encoder``.

    Example:
        >>> FlowUNet()(*torch.rand(2, 1, 3, 32, 32)).shape
        torch.Size([1, 2, 32, 32])
    """

    def __init__(
        self,
        in_channels: int = 3,
        encoder: Sequence[int] = (8, 16, 16, 32, 32),
        decoder: Sequence[int] = (32, 32, 32, 32, 16),
    ) -> None:
        super().__init__()
        if len(encoder) != len(decoder):
            raise ValueError(f"encoder and decoder need as many levels, got {len(encoder)} and {len(decoder)}.")
        self.stride = 2 ** len(encoder)
        widths = [2 * in_channels, *encoder]
        self.down = nn.ModuleList(nn.Sequential(_conv(a, b), _conv(b, b, stride=2)) for a, b in pairwise(widths))
        self.bottleneck = _conv(encoder[-1], encoder[-1])
        self.up = nn.ModuleList(
            nn.Sequential(_conv(below + skip, width), _conv(width, width))
            for (below, width), skip in zip(pairwise([encoder[-1], *decoder]), widths[-2::-1], strict=True)
        )
        self.refine = nn.Sequential(_conv(decoder[-1], decoder[-1]), _conv(decoder[-1], decoder[-1]))
        self.head = nn.Conv2d(decoder[-1], 2, 3, padding=1)
        initialise(self, nn.init.kaiming_normal_)
        nn.init.normal_(self.head.weight, std=1e-5)

    def forward(self, moving: torch.Tensor, fixed: torch.Tensor) -> torch.Tensor:
        """Map two (B, C, H, W) images to a (B, 2, H, W) flow in pixels."""
        x = pad_to_multiple(torch.cat([moving, fixed], dim=1), self.stride)
        skips = []
        for level in self.down:
            skips.append(x)
            x = level(x)
        x = self.bottleneck(x)
        for level in self.up:
            x = level(torch.cat([F.interpolate(x, scale_factor=2.0), skips.pop()], dim=1))
        return self.head(self.refine(x))[..., : fixed.shape[-2], : fixed.shape[-1]]
