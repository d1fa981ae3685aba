"""The first three stages of VGG19, for perceptual losses."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import nn

from monai_vstain.networks.pretrained import imagenet_scaled, load_pretrained

VGG19 = "timm/vgg19.tv_in1k"
_RELU2_2 = 8


class VGG19Features(nn.Module):
    """A frozen ImageNet VGG19, from (B, 3, H, W) in [0, 1] to its relu2_2 and relu3_3.

    They have 128 and 256 channels, at 1/2 and 1/4 of the size.

    Args:
        weights_file: the weights, named as timm and torchvision name them; by default they come from the model hub.
    """

    def __init__(self, weights_file: Path | str | None = None) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for widths in ((3, 64, 64), (64, 128, 128), (128, 256, 256, 256)):
            layers += [nn.MaxPool2d(2)] if layers else []
            for index, width in enumerate(widths[1:]):
                layers += [nn.Conv2d(widths[index], width, 3, padding=1), nn.ReLU()]
        self.features = nn.Sequential(*layers)
        load_pretrained(self, VGG19, weights_file)
        self.requires_grad_(False)

    def forward(self, rgb: torch.Tensor) -> list[torch.Tensor]:
        early = self.features[: _RELU2_2 + 1](imagenet_scaled(rgb))
        return [early, self.features[_RELU2_2 + 1 :](early)]
