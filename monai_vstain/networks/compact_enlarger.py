"""A small super-resolution network that does all its work at the input's size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.networks.enlarger import SCALES, Enlarger, Zoom, centred
from monai_vstain.networks.pixel_groups import ungrouped
from monai_vstain.networks.storable import storable


@storable
class CompactEnlarger(Enlarger):
    """Residual blocks of a 3 x 3 and a 1 x 1 convolution, then a sub-pixel head for each scale.

    A head's output is added to the bicubic enlargement.

    Args:
        width: the channels between blocks.
        blocks: their number.
        hidden: the channels inside a block; by default twice ``width``.

    Example:
        >>> CompactEnlarger(8, 1)(torch.rand(1, 3, 8, 8), 4).shape
        torch.Size([1, 3, 32, 32])
    """

    def __init__(self, width: int = 48, blocks: int = 6, hidden: int | None = None) -> None:
        super().__init__()
        self.arguments, self.reach = {"width": width, "blocks": blocks}, blocks + 3
        self.arguments |= {"hidden": hidden} if hidden else {}
        hidden = hidden or 2 * width
        self.stem = nn.Conv2d(3, width, 5, padding=2, padding_mode="replicate")
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, hidden, 3, padding=1), nn.SiLU(True), nn.Conv2d(hidden, width, 1))
            for _ in range(blocks)
        )
        self.tail = nn.Conv2d(width, width, 3, padding=1)
        heads = [nn.Conv2d(width, 3 * scale**2, 1, bias=False) for scale in SCALES]
        for head in heads:
            nn.init.normal_(head.weight, std=0.01)
        self.heads, self.bicubic = nn.ModuleList(heads), nn.ModuleList(map(Zoom, SCALES))

    def _groups(self, image: torch.Tensor, scales: Sequence[int]) -> list[torch.Tensor]:
        features = self.stem(centred(image))
        for block in self.blocks:
            features = block(features).add_(features)
        features = self.tail(features).mul_(0.1)
        return [self._enlarged(n, image, features) for n in map(SCALES.index, scales)]

    def _enlarged(self, number: int, image: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        by_place = self.heads[number].get_parameter("weight").unflatten(0, (3, -1)).transpose(0, 1).flatten(0, 1)
        return cast(Zoom, self.bicubic[number]).groups(image).add_(F.conv2d(features, by_place))

    def groups(self, image: torch.Tensor, scale: int) -> torch.Tensor:
        return self._groups(image, [scale])[0]

    def enlarge(self, image: torch.Tensor, scales: Sequence[int]) -> list[torch.Tensor]:
        return list(map(ungrouped, self._groups(image, scales), scales))
