"""A loss on what a pretrained network sees."""

from __future__ import annotations

import torch
from monai.utils import LossReduction
from torch import nn

from monai_vstain.losses.base import PerImageLoss, check_images, image_means


class PerceptualFeatureLoss(PerImageLoss):
    """The mean squared difference of two (B, 3, H, W) images' feature maps, summed over the maps.

    Args:
        features: a frozen network that gives a list of maps, such as ``VGG19Features`` or ``ResNet18Features``.
        relative: divide each term by the mean square of the target's map, so that one weight suits any network.
        reduction: over the batch.

    Example:
        >>> image = torch.rand(1, 3, 16, 16)
        >>> round(PerceptualFeatureLoss(lambda rgb: [rgb * 2])(image, image).item(), 2)
        0.0
    """

    def __init__(self, features: nn.Module, relative: bool = True, reduction: LossReduction | str = "mean") -> None:
        super().__init__(reduction)
        self.features, self.relative = features, relative

    def forward(self, prediction: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        check_images(prediction, target)
        terms = []
        for found, wanted in zip(self.features(prediction), self.features(target.detach()), strict=True):
            unit = image_means(wanted.float().square()).clamp_min(1e-6) if self.relative else 1.0
            terms.append(image_means((found.float() - wanted.float()).square()) / unit)
        return self.reduce(torch.stack(terms).sum(0))
