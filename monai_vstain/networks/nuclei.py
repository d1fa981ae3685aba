"""Networks that find nuclei."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from monai.networks.nets import BasicUNet
from monai.networks.nets.basic_unet import UpCat
from torch import nn

from monai_vstain.networks.attention_unet import AttentionUNet
from monai_vstain.networks.foreign import ForeignNetwork, as_foreign
from monai_vstain.networks.grouped_unet import GroupedUNet
from monai_vstain.networks.padding import pad_to_multiple
from monai_vstain.networks.storable import storable
from monai_vstain.networks.tracing import Traceable


class PlainUNet(BasicUNet):
    """The published nuclei U-Net: MONAI's, with batch norm, ReLU, and a last enlargement that halves its width too.

    Args:
        in_channels: of the image.
        out_channels: logits per pixel.
        channels: the widths of its five levels.

    Example:
        >>> PlainUNet(channels=[4] * 5).eval()(torch.rand(1, 3, 16, 16)).shape
        torch.Size([1, 1, 16, 16])
    """

    stride, reach = 16, 107

    def __init__(
        self, in_channels: int = 3, out_channels: int = 1, channels: Sequence[int] = (64, 128, 256, 512, 1024)
    ) -> None:
        super().__init__(2, in_channels, out_channels, (*channels, channels[0]), act="relu", norm="batch")
        self.upcat_1 = UpCat(2, channels[1], channels[0], channels[0], act="relu", norm="batch", bias=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(pad_to_multiple(x, self.stride))[..., : x.shape[-2], : x.shape[-1]]


def _flipped(image: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
    return image.flip(axes) if axes else image  # ONNX has no flip over no axes.


@storable
class NucleiEnsemble(Traceable):
    """One network per fold. Maps (B, 3, H, W) in [-1, 1] to the mean of their probability maps.

    Args:
        kind: ``plain`` for :class:`PlainUNet`, which gives one map: nucleus. ``grouped`` for
            :class:`GroupedUNet` or ``attention`` for :class:`AttentionUNet`, which give three: nucleus, depth inside
            its nucleus, and outline.
        channels: each network's widths.
        folds: the number of networks.
        flips: also average over the four flips of the image.
        member: a :class:`ForeignNetwork`, or its ``arguments``, in place of ours. It gives the maps of its ``kind``.

    Attributes:
        members: the networks, which give logits.

    Example:
        >>> NucleiEnsemble(channels=(4, 8), folds=2).eval()(torch.rand(1, 3, 16, 16)).shape
        torch.Size([1, 3, 16, 16])
    """

    def __init__(
        self,
        kind: str = "attention",
        channels: Sequence[int] = (16, 40, 80, 128),
        folds: int = 1,
        flips: bool = False,
        member: ForeignNetwork | Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if kind not in ("plain", "grouped", "attention") or folds < 1:
            raise ValueError(f"kind must be plain, grouped or attention, and folds positive; got {kind!r} and {folds}.")
        self.arguments: dict[str, Any] = {"kind": kind, "channels": list(channels), "folds": folds, "flips": flips}
        members: list[Any]
        if member is not None:
            members = [as_foreign(member)]
            self.arguments["member"] = members[0].arguments
            members += [ForeignNetwork(**members[0].arguments) for _ in range(folds - 1)]
        elif kind == "plain":
            members = [PlainUNet(channels=channels) for _ in range(folds)]
        elif kind == "grouped":
            members = [GroupedUNet(channels=channels) for _ in range(folds)]
        else:
            members = [AttentionUNet(3, 3, channels, depth=2, additive=True, momentum=0.05) for _ in range(folds)]
        self.members, self.flips = nn.ModuleList(members), flips
        self.stride, self.reach = members[0].stride, members[0].reach

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        """Given (B, folds, 3, H, W) instead, as in training, each network gives logits for its own images."""
        if image.ndim == 5:
            parts = (part.contiguous(memory_format=torch.channels_last) for part in image.unbind(1))
            return torch.stack([member(part) for member, part in zip(self.members, parts, strict=True)], dim=1)
        padded = pad_to_multiple(image, self.stride)  # Before flipping, so that the pooling grid stays put.
        views = [(), (2,), (3,), (2, 3)] if self.flips else [()]
        maps = (_flipped(net(_flipped(padded, axes)), axes).sigmoid() for net in self.members for axes in views)
        mean = reduce(torch.add, maps) / (len(self.members) * len(views))  # One map at a time is held.
        return mean[..., : image.shape[-2], : image.shape[-1]]
