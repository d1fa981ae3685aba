"""Networks that tell real stain from generated.

Both follow MONAI's ``PatchDiscriminator``: they return a list of feature maps whose last item is the score.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from monai_vstain.networks.init import initialise
from monai_vstain.networks.padding import pad_to_multiple
from monai_vstain.networks.storable import storable


def _each_output(stages: nn.ModuleList, x: torch.Tensor) -> list[torch.Tensor]:
    outputs = []
    for stage in stages:
        x = stage(x)
        outputs.append(x)
    return outputs


class GlobalDiscriminator(nn.Module):
    """RegiStain's discriminator: one score in (0, 1), shaped (B, 1), for each image in [0, 1].

    Args:
        in_channels: channels of the stain.
        channels: the width of the first layer, then of each halving stage.

    Example:
        >>> GlobalDiscriminator(channels=(4, 8))(torch.rand(1, 3, 16, 16))[-1].numel()
        1
    """

    def __init__(self, in_channels: int = 3, channels: Sequence[int] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()
        act, last = nn.LeakyReLU(0.3), channels[-1]
        self.stride = 2 ** (len(channels) - 1)
        self.stages = nn.ModuleList([nn.Sequential(nn.Conv2d(in_channels, channels[0], 3, padding=1), act)])
        self.stages.extend(
            nn.Sequential(nn.Conv2d(a, b, 2, stride=2), act, nn.Conv2d(b, b, 3, padding=1), act)
            for a, b in pairwise(channels)
        )
        self.stages.append(
            nn.Sequential(
                nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(last, last), act, nn.Linear(last, 1), nn.Sigmoid()
            )
        )
        initialise(self, nn.init.xavier_normal_)

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        return _each_output(self.stages, pad_to_multiple(image, self.stride))


@storable
class PatchCritic(nn.Module):
    """A small critic of local texture: a map of unbounded scores for each image in [0, 1].

    It has no normalisation layer, so real and generated images can share a batch.

    Args:
        in_channels: channels of the stain.
        channels: the width of each halving stage.

    Example:
        >>> len(PatchCritic()(torch.rand(1, 3, 32, 32)))
        4
    """

    def __init__(self, in_channels: int = 3, channels: Sequence[int] = (24, 48, 64)) -> None:
        super().__init__()
        self.stride = 2 ** len(channels)
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 4, stride=2, padding=1), nn.LeakyReLU(0.2))
            for a, b in pairwise([in_channels, *channels])
        )
        self.stages.append(nn.Conv2d(channels[-1], 1, 3, padding=1))
        initialise(self, nn.init.kaiming_normal_)

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        # Stains are light and low in contrast; this brings them near zero mean and unit spread.
        return _each_output(self.stages, pad_to_multiple((image - 0.7) * 4, self.stride))
