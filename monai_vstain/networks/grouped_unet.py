"""A U-Net that is fast on a CPU because none of its layers works at the image's full size."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.networks.padding import pad_to_multiple


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=0.05), nn.ReLU(True))


class GroupedUNet(nn.Module):
    """A U-Net on groups of 2 x 2 pixels, with strided steps down, sub-pixel steps up and added skips.

    Args:
        in_channels: of the image.
        out_channels: logits per pixel.
        channels: the widths of its levels, from half the image's size down.

    Attributes:
        stride: a shift of the image by a multiple of this shifts the output alike.
        reach: the pixels of context that an output pixel needs.

    >>> GroupedUNet()(torch.rand(1, 3, 37, 45)).shape
    torch.Size([1, 3, 37, 45])
    """

    def __init__(
        self, in_channels: int = 3, out_channels: int = 3, channels: Sequence[int] = (24, 48, 96, 128)
    ) -> None:
        super().__init__()
        self.stride = 2 ** len(channels)
        self.reach = 5 * self.stride - 4
        self.stem = nn.Sequential(_layer(in_channels, channels[0], 4, 2), _layer(channels[0], channels[0]))
        steps = list(pairwise(channels))
        self.down = nn.ModuleList(nn.Sequential(_layer(a, b, 3, 2), _layer(b, b)) for a, b in steps)
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2, bias=False) for a, b in steps)
        self.merge = nn.ModuleList(_layer(a, a) for a, _ in steps)
        self.head = nn.Conv2d(channels[0], 4 * out_channels, 3, padding=1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features, skips = self.stem(pad_to_multiple(image, self.stride)), []
        for down in self.down:
            skips.append(features)
            features = down(features)
        for up, merge in zip(self.up[::-1], self.merge[::-1], strict=True):
            features = merge(up(features).add_(skips.pop()))
        return F.pixel_shuffle(self.head(features), 2)[..., : image.shape[-2], : image.shape[-1]]
