"""The default staining network."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.networks.init import initialise
from monai_vstain.networks.padding import pad_to_multiple
from monai_vstain.networks.pixel_groups import ungrouped
from monai_vstain.networks.storable import storable
from monai_vstain.networks.tracing import Traceable

_GROUP = 4
_MIDDLE, _SPREAD = 0.7, 0.25  # Of a brightfield stain.


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    # Dilation means nothing to a 1 x 1 kernel, but keeps torch from a slow path that it takes on one thread.
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, 2 if kernel == 1 else 1)
    return nn.Sequential(conv, nn.ReLU(True))


class _FlatHead(nn.Conv2d):
    """From features to pixel groups. All places of a group respond alike to even features, which so give no pattern."""

    def __init__(self, inputs: int, out_channels: int) -> None:
        super().__init__(inputs, out_channels * _GROUP**2, 2, padding=1, bias=False)
        self.level = nn.Parameter(torch.zeros(out_channels))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        weight = self.weight.unflatten(0, (-1, _GROUP**2))
        response = weight.mean(dim=(3, 4), keepdim=True)
        weight = (weight - response + response.mean(dim=1, keepdim=True)).transpose(0, 1).flatten(0, 1)
        return F.conv2d(features, weight, self.level.repeat(_GROUP**2), padding=1)


@storable
class CompactUNet(Traceable):
    """A U-Net of bare convolutions on 4 x 4 pixel groups, from (B, in_channels, H, W) to (B, out_channels, H, W).

    The finest detail comes straight from the input. Groups overlap by half in the output, and even features give an
    even picture, so they leave no grid. The output is linear: clip it to [0, 1] for display.

    Args:
        in_channels: of the scaled label-free image.
        out_channels: of the stain.
        channels: the width of each level, from a quarter of the image's size down.
        depths: the 3 x 3 convolutions of each level on the way down. There is one on the way up.
        filters: of the first layer, which alone sees single pixels.

    Attributes:
        stride: shifting the input by a multiple of this shifts the output alike.
        reach: no output pixel depends on input further away than this, in pixels.
        halo: the context that is enough for a tile, whose edges lie on the stride.

    Example:
        >>> CompactUNet(2)(torch.rand(1, 2, 37, 45)).shape
        torch.Size([1, 3, 37, 45])
    """

    takes_keep = True
    placing: torch.Tensor
    """Puts a 3 x 3 kernel at each place of a group."""

    def __init__(
        self,
        in_channels: int = 2,
        out_channels: int = 3,
        channels: Sequence[int] = (32, 64, 96),
        depths: Sequence[int] = (0, 1, 2),
        filters: int = 96,
    ) -> None:
        super().__init__()
        if not channels or len(channels) != len(depths) or min(in_channels, out_channels, filters, *channels) < 1:
            raise ValueError(f"need a positive width for each depth, got {list(channels)} and {list(depths)}.")
        self.arguments: dict[str, Any] = {
            "in_channels": in_channels,
            "out_channels": out_channels,
            "channels": list(channels),
            "depths": list(depths),
            "filters": filters,
        }
        self.in_channels, self._steps = in_channels, [_GROUP << level for level in range(len(channels))]
        self.stride = self._steps[-1]
        # The way down, the way up and the place in the coarsest group each add about one stride.
        self.reach = sum(step * depth for step, depth in zip(self._steps, depths, strict=True)) + 3 * self.stride - 6
        self.halo = (self.reach + 2) // self.stride * self.stride

        entries = [nn.Sequential(_layer(in_channels, filters, _GROUP + 2, _GROUP), _layer(filters, channels[0], 1))]
        entries += [_layer(a, b, 3, 2) for a, b in pairwise(channels)]
        self.down = nn.ModuleList(
            nn.Sequential(entry, *(_layer(width, width) for _ in range(depth)))
            for entry, width, depth in zip(entries, channels, depths, strict=True)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(channels))
        self.up = nn.ModuleList(_layer(width, width) for width in channels[:-1])
        self.head = _FlatHead(channels[0], out_channels)
        self.detail = nn.Conv2d(in_channels, out_channels, 3, bias=False)
        last, taps = _GROUP - 1, torch.eye(9).view(9, 3, 3)
        placed = [F.pad(taps, [x, last - x, y, last - y]) for y, x in product(range(_GROUP), repeat=2)]
        self.register_buffer("placing", torch.stack(placed).flatten(2), persistent=False)
        self._grouped_shape = _GROUP**2 * out_channels, in_channels, _GROUP + 2, _GROUP + 2
        self._initialise()

    @torch.no_grad()
    def _initialise(self) -> None:
        """Without norms, a deep stack learns best from near the identity, and the picture starts flat."""
        initialise(self, nn.init.kaiming_normal_)
        for conv in [*self.down.modules(), *self.up.modules()]:
            if isinstance(conv, nn.Conv2d) and conv.in_channels == conv.out_channels and conv.stride == (1, 1):
                conv.weight.mul_(0.5).add_(nn.init.dirac_(torch.empty_like(conv.weight)), alpha=0.8)
        for weight in self.narrow.parameters():
            weight.mul_(0.5)
        self.head.weight.mul_(0.02)
        self.detail.weight.mul_(0.02)

    def _detail_in_groups(self, image: torch.Tensor, with_edges: bool) -> torch.Tensor:
        """``detail``, laid out as the head's groups. With so few channels, that is far faster than at full size."""
        kernels = (self.detail.weight.flatten(2) @ self.placing[:, None]).reshape(self._grouped_shape)
        image = F.pad(image, [_GROUP - 1] * 4, "replicate") if with_edges else image
        return F.conv2d(image, kernels, stride=_GROUP, padding=0 if with_edges else _GROUP - 1)

    def forward(self, image: torch.Tensor, keep: Sequence[slice] | None = None) -> torch.Tensor:
        """With ``keep``, only those rows and columns of the output. The way up then skips most of a tile's halo."""
        if image.ndim != 4 or image.shape[1] != self.in_channels:
            raise ValueError(f"image must be (B, {self.in_channels}, H, W), got {tuple(image.shape)}.")
        x = padded = pad_to_multiple(image, self.stride)
        skips = []
        for level in self.down:
            skips.append(x := level(x))
        wanted = keep or [slice(0, side) for side in image.shape[2:]]
        if keep:
            # Pixels within one stride of a cropped edge are wrong, so crop with that margin.
            top, left = (max(span.start // self.stride - 1, 0) * self.stride for span in keep)
            bottom, right = ((-(-span.stop // self.stride) + 1) * self.stride for span in keep)
            padded, *skips = (
                maps[..., top // step : bottom // step, left // step : right // step]
                for maps, step in zip([padded, *skips], [1, *self._steps], strict=True)
            )
            wanted = [slice(span.start - at, span.stop - at) for span, at in zip(keep, (top, left), strict=True)]
        x = skips.pop()
        for narrow, level in zip(self.narrow[::-1], self.up[::-1], strict=True):
            x = level(F.interpolate(narrow(x), scale_factor=2.0).add_(skips.pop()))
        inside = keep and all(0 < span.start < span.stop < n for span, n in zip(wanted, padded.shape[2:], strict=True))
        groups = self.head(x).add_(self._detail_in_groups(padded, not inside)).float().mul_(_SPREAD).add_(_MIDDLE)
        stain = ungrouped(groups, _GROUP)[..., _GROUP // 2 :, _GROUP // 2 :]
        return stain[..., wanted[0], wanted[1]]
