"""RegiStain's generator."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.networks.init import initialise
from monai_vstain.networks.padding import pad_to_multiple
from monai_vstain.networks.storable import storable
from monai_vstain.networks.tracing import Traceable

_SLOPE = 0.3
_HEAD_WIDTH = 8

_Area = tuple[slice, ...]
"""Rows and columns."""


def _level(in_channels: int, width: int, depth: int, momentum: float) -> nn.Sequential:
    layers: list[nn.Module] = []
    for index in range(depth):
        layers += [
            nn.Conv2d(width if index else in_channels, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width, eps=1e-3, momentum=momentum),
            nn.LeakyReLU(_SLOPE, inplace=True),
        ]
    return nn.Sequential(*layers)


def _coarser(area: _Area, rim: int, factor: int) -> _Area:
    """``area`` with a rim, on a grid that is ``factor`` times as coarse."""
    return tuple(slice(max(span.start - rim, 0) // factor, -(-(span.stop + rim) // factor)) for span in area)


def _finer(area: _Area, factor: int) -> _Area:
    return tuple(slice(span.start * factor, span.stop * factor) for span in area)


def _within(area: _Area, outer: _Area) -> _Area:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(area, outer, strict=True))


def _cut(x: torch.Tensor, area: _Area) -> torch.Tensor:
    return x[..., area[0], area[1]].contiguous(memory_format=torch.channels_last)


class _Up(nn.Module):
    """One decoder level: enlarge, gate the skip by what came from below, join, convolve."""

    def __init__(self, below: int, width: int, depth: int, momentum: float, additive: bool) -> None:
        super().__init__()
        self.additive = additive
        self.narrow = nn.Conv2d(below, width, 1) if additive else nn.Identity()
        self.gate_skip = nn.Conv2d(width, width // 2, 1)
        self.gate_below = nn.Conv2d(width if additive else below, width // 2, 1)
        self.gate = nn.Conv2d(width // 2, 1, 1)
        self.convolve = _level(width if additive else width + below, width, depth, momentum)

    def forward(self, below: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        below = F.interpolate(self.narrow(below), scale_factor=2.0, mode="bilinear")
        attention = self.gate(F.relu(self.gate_skip(skip) + self.gate_below(below), inplace=True)).sigmoid()
        if self.additive:
            return self.convolve(torch.addcmul(below, skip, attention))
        return self.convolve(torch.cat([below, skip * attention], dim=1))


class _Unfold(nn.Module):
    """Back to full size. The finest detail comes straight from the input, by a path that knows no groups."""

    def __init__(self, in_channels: int, width: int, fold: int) -> None:
        super().__init__()
        self.fold = fold
        self.groups = nn.Conv2d(width, _HEAD_WIDTH * fold**2, 1)
        self.detail = nn.Conv2d(in_channels, _HEAD_WIDTH, 3, padding=1, bias=False)

    def forward(self, features: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        joined = self.detail(image).add_(F.pixel_shuffle(self.groups(features), self.fold))
        return F.leaky_relu(joined, _SLOPE, inplace=True)


@storable
class AttentionUNet(Traceable):
    """An attention U-Net from (B, in_channels, H, W) to (B, out_channels, H, W), for any H and W.

    The defaults are the published network. The output is linear: clip it to [0, 1] for display.

    Args:
        in_channels: channels of the scaled label-free image.
        out_channels: channels of the stain.
        channels: the width of each level, finest first.
        depth: 3x3 convolutions per level.
        fold: work on ``fold`` x ``fold`` pixel groups, which divides the cost by ``fold`` squared. A thin
            full-size layer then joins the groups, so that they leave no grid.
        additive: add each gated skip to the level below, where the paper concatenates.
        momentum: of the batch norms' running statistics.

    Attributes:
        stride: shifting the input by a multiple of this shifts the output alike.
        reach: no output pixel depends on input further away than this, in pixels.
        arguments: what rebuilds this network.

    Example:
        >>> AttentionUNet(2, 3, channels=(4, 8))(torch.rand(1, 2, 15, 21)).shape
        torch.Size([1, 3, 15, 21])
    """

    takes_keep = True

    def __init__(
        self,
        in_channels: int = 2,
        out_channels: int = 3,
        channels: Sequence[int] = (32, 64, 128, 256, 512),
        depth: int = 3,
        fold: int = 1,
        additive: bool = False,
        momentum: float = 0.01,
    ) -> None:
        super().__init__()
        if len(channels) < 2 or min(channels) < 2 or min(in_channels, out_channels, depth, fold) < 1:
            raise ValueError(
                "AttentionUNet needs two or more widths of at least 2, and positive channel counts, depth and fold; "
                f"got {in_channels} -> {out_channels}, channels={list(channels)}, depth={depth}, fold={fold}."
            )
        self.in_channels, self.depth, self.fold = in_channels, depth, fold
        coarsest = 2 ** (len(channels) - 1)
        self.stride = fold * coarsest
        # Each level's convolutions run on the way down and up; pooling and enlarging add one pixel of a level each.
        self.reach = fold * (depth * (3 * coarsest - 2) + 2 * (coarsest - 1)) + (fold if fold > 1 else 0)

        widths = [in_channels * fold**2, *channels]
        self.down = nn.ModuleList(_level(a, b, depth, momentum) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_Up(a, b, depth, momentum, additive) for a, b in pairwise(reversed(channels)))
        self.unfold = _Unfold(in_channels, channels[0], fold) if fold > 1 else None
        self.head = (
            nn.Conv2d(_HEAD_WIDTH, out_channels, 3, padding=1, padding_mode="replicate")
            if fold > 1
            else nn.Conv2d(channels[0], out_channels, 1)
        )
        initialise(self, nn.init.xavier_normal_)
        with torch.no_grad():
            self.head.weight.mul_(0.1)  # The picture starts flat and light. Adam at 1e-4 is slow to undo noise.
            self.head.get_parameter("bias").fill_(0.7)
            if self.unfold is not None:  # All pixels of a group start alike (ICNR).
                groups = self.unfold.groups.weight
                groups.copy_(groups[:: fold**2].repeat_interleave(fold**2, dim=0))

    def forward(self, image: torch.Tensor, keep: _Area | None = None) -> torch.Tensor:
        """With ``keep``, only those rows and columns of the output. The decoder then skips most of a tile's halo."""
        if image.ndim != 4 or image.shape[1] != self.in_channels:
            raise ValueError(f"image must be (B, {self.in_channels}, H, W), got {tuple(image.shape)}.")
        padded = pad_to_multiple(image, self.stride)
        x = F.pixel_unshuffle(padded, self.fold) if self.fold > 1 else padded
        skips = []
        for index, level in enumerate(self.down):
            x = level(F.avg_pool2d(x, 2) if index else x)
            skips.append(x)
        if keep is not None:
            return self._decode_part(padded, skips, keep)
        x = skips.pop()
        for level in self.up:
            x = level(x, skips.pop())
        if self.unfold is not None:
            x = self.unfold(x, padded)
        return self.head(x)[..., : image.shape[-2], : image.shape[-1]]

    def _decode_part(self, padded: torch.Tensor, skips: list[torch.Tensor], keep: _Area) -> torch.Tensor:
        # A cut edge spoils a rim: two pixels in the head, and in each level one for enlarging and each convolution.
        areas = [_coarser(keep, 2, self.fold)]
        for _ in self.up:
            areas.append(_coarser(areas[-1], self.depth + 1, 2))
        x = _cut(skips.pop(), areas[-1])
        for level, (below, area) in zip(self.up, pairwise(reversed(areas)), strict=True):
            x = _cut(level(x, _cut(skips.pop(), _finer(below, 2))), _within(area, _finer(below, 2)))
        made = _finer(areas[0], self.fold)
        if self.unfold is not None:
            x = self.unfold(x, _cut(padded, made))
            if (
                min(span.start for span in keep) > 1
                and keep[0].stop < padded.shape[2]
                and keep[1].stop < padded.shape[3]
            ):
                # Inside the image the head needs no padding, on which torch 2.13's compiler fails.
                inner = _within(_coarser(keep, 1, 1), made)
                return F.conv2d(x[..., *inner], self.head.weight, self.head.bias)
        return self.head(x)[..., *_within(keep, made)]
