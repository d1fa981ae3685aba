"""The generator and discriminator of the multi-scale super-resolution paper."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
from torch import nn

from monai_vstain.networks.enlarger import SCALES, Enlarger, Zoom
from monai_vstain.networks.init import initialise
from monai_vstain.networks.storable import storable


def conv3(in_channels: int, out_channels: int) -> nn.Conv2d:
    """A 3 x 3 convolution that keeps the size."""
    return nn.Conv2d(in_channels, out_channels, 3, padding=1)


class Residual(nn.Sequential):
    """The input, plus ``weight`` times what ``layers`` make of it."""

    def __init__(self, *layers: nn.Module, weight: float = 1.0) -> None:
        super().__init__(*layers)
        self.share = weight

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return torch.add(input, super().forward(input), alpha=self.share)


class DenseLayers(nn.Module):
    """``layers`` 3 x 3 convolutions with ReLU, each of which joins ``growth`` channels to all before it."""

    def __init__(self, width: int, growth: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(conv3(width + n * growth, growth) for n in range(layers))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            features = torch.cat([features, layer(features).relu_()], dim=1)
        return features


def _stage(width: int, growth: int, blocks: int) -> nn.Sequential:
    def dense() -> Residual:
        return Residual(DenseLayers(width, growth, 4), conv3(width + 4 * growth, width), weight=0.2)

    chain = (Residual(dense(), dense(), dense(), weight=0.2) for _ in range(blocks))
    return nn.Sequential(
        conv3(3, width), Residual(*chain, conv3(width, width)), conv3(width, 12), nn.PixelShuffle(2), conv3(3, 3)
    )


@storable
class ChainedRRDB(Enlarger):
    """Three x2 stages of residual-in-residual dense blocks, each of which enlarges the RGB of the one before.

    Args:
        width: the channels between blocks.
        growth: the channels that each layer of a dense block adds.
        blocks: the residual-in-residual blocks of a stage.
        bicubic_skip: each stage adds to its input's bicubic enlargement. Without it, as published, an untrained
            chain passes almost nothing of the image on.
        halo_px: the context that tiles get. In theory the defaults reach 270 px, which no tile could afford.

    Example:
        >>> ChainedRRDB(4, 2, 1)(torch.rand(1, 3, 8, 8), 4).shape
        torch.Size([1, 3, 32, 32])
    """

    def __init__(
        self, width: int = 64, growth: int = 64, blocks: int = 10, bicubic_skip: bool = True, halo_px: int = 32
    ) -> None:
        super().__init__()
        self.reach, self.bicubic = halo_px, Zoom(2) if bicubic_skip else None
        self.stages = nn.ModuleList(_stage(width, growth, blocks) for _ in SCALES)
        initialise(self, partial(nn.init.uniform_, a=-0.05, b=0.05))

    def enlarge(self, image: torch.Tensor, scales: Sequence[int]) -> list[torch.Tensor]:
        outputs = {}
        for scale, stage in zip(SCALES[: SCALES.index(max(scales)) + 1], self.stages, strict=False):
            skip = 0 if self.bicubic is None else self.bicubic(image)
            image = outputs[scale] = stage(image) + skip
        return [outputs[scale] for scale in scales]


class MapDiscriminator(nn.Module):
    """The paper's discriminator: from (B, 3, H, W) in [0, 1] to a list of one map of logits, at a quarter of the size.

    Its two dense layers act at each position. It has batch norms, so give it real and generated images apart.

    Args:
        width: of the first two of its eight convolutions; it doubles after every two.

    Example:
        >>> MapDiscriminator(2)(torch.rand(1, 3, 16, 16))[-1].shape
        torch.Size([1, 1, 4, 4])
    """

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        channels = 3
        for index, stride in enumerate((1, 2, 1, 2, 1, 1, 1, 1)):
            before, channels = channels, width << index // 2
            layers += [nn.Conv2d(before, channels, 3, stride, 1), nn.LeakyReLU(0.2)]
            layers += [nn.BatchNorm2d(channels, eps=1e-3, momentum=0.2)] if index else []
        dense = nn.Conv2d(channels, 2 * channels, 1), nn.LeakyReLU(0.2), nn.Conv2d(2 * channels, 1, 1)
        self.layers = nn.Sequential(*layers, *dense)
        initialise(self, nn.init.xavier_uniform_)

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        return [self.layers(image)]
