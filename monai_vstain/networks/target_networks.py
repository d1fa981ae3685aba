"""A discriminator or registration network for each of a model's targets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from monai_vstain.networks.storable import STORABLE, storable


@storable
class PerTarget(nn.Module):
    """Gives each member its own target's channels of every image, and joins their outputs along the channels.

    Args:
        members: networks, or their ``name`` and ``arguments``. One that returns a list is joined item by item.
        channels: of each target.

    Example:
        >>> PerTarget([nn.Conv2d(3, 1, 1), nn.Conv2d(2, 1, 1)], [3, 2])(torch.rand(1, 5, 4, 4)).shape
        torch.Size([1, 2, 4, 4])
    """

    def __init__(self, members: Sequence[nn.Module | Mapping[str, Any]], channels: Sequence[int]) -> None:
        super().__init__()
        built = (one if isinstance(one, nn.Module) else STORABLE[one["name"]](**one["arguments"]) for one in members)
        self.members, self.channels = nn.ModuleList(built), list(channels)
        described = [{"name": type(one).__name__, "arguments": getattr(one, "arguments", None)} for one in self.members]
        self.arguments = {"members": described, "channels": self.channels}

    def forward(self, *images: torch.Tensor) -> Any:
        parts = (image.split(self.channels, dim=1) for image in images)
        outputs = [member(*own) for member, *own in zip(self.members, *parts, strict=True)]
        if isinstance(outputs[0], torch.Tensor):
            return torch.cat(outputs, dim=1)
        return [torch.cat(items, dim=1) for items in zip(*outputs, strict=True)]


def per_target(make: Callable[..., nn.Module], targets: Sequence[Any], **arguments: Any) -> nn.Module:
    """``make(in_channels=..., **arguments)`` for a lone target, or a :class:`PerTarget` of one for each of several.

    Example:
        >>> from monai_vstain.networks import PatchCritic
        >>> from monai_vstain.transforms import Target
        >>> [type(per_target(PatchCritic, [Target()] * count)).__name__ for count in (1, 2)]
        ['PatchCritic', 'PerTarget']
    """
    members = [make(in_channels=target.channels, **arguments) for target in targets]
    return members[0] if len(members) == 1 else PerTarget(members, [target.channels for target in targets])
