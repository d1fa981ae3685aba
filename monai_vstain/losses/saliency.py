"""E-CUT's saliency loss."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from monai.utils import LossReduction

from monai_vstain.losses.base import PerImageLoss, check_images, image_means


def saliency_mask(image: torch.Tensor, threshold: float, slope: float = 100.0, window: int = 1) -> torch.Tensor:
    """Near 1 where (B, C, H, W) in [0, 1] is darker than ``threshold``, and near 0 elsewhere, as (B, 1, H, W).

    Args:
        image: its channels are averaged.
        threshold: a grey level from 0 to 255.
        slope: of the sigmoid, with grey from -1 to 1. At 100, the mask turns within six grey levels.
        window: grey is first averaged over a square of this odd side, so that grain does not count.
    """
    grey = image.float().mean(dim=1, keepdim=True)
    if window > 1:
        grey = F.avg_pool2d(grey, window, 1, window // 2, count_include_pad=False)
    return torch.sigmoid(2 * slope * (threshold / 255 - grey))


class SaliencyLoss(PerImageLoss):
    """The mean absolute difference between the dark parts of a source image and those of the image made from it.

    Args:
        source_threshold: the grey level, from 0 to 255, below which the source is salient.
        generated_threshold: the same for the generated image.
        slope: as for :func:`saliency_mask`.
        window: as for :func:`saliency_mask`.
        reduction: over the batch.

    Example:
        >>> round(SaliencyLoss()(torch.ones(1, 3, 16, 16), torch.zeros(1, 3, 16, 16)).item(), 2)
        1.0
    """

    def __init__(
        self,
        source_threshold: float = 90.0,
        generated_threshold: float = 170.0,
        slope: float = 100.0,
        window: int = 1,
        reduction: LossReduction | str = "mean",
    ) -> None:
        super().__init__(reduction)
        self.thresholds, self.slope, self.window = (source_threshold, generated_threshold), slope, window
        if not all(0 < level < 255 for level in self.thresholds) or slope <= 0 or window < 1 or window % 2 == 0:
            raise ValueError(f"need thresholds within 0 to 255, a positive slope and an odd window: {self.thresholds}.")

    def forward(self, generated: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        """Score (B, C, H, W) images in [0, 1]; they may differ in C."""
        wanted, found = (
            saliency_mask(image, threshold, self.slope, self.window)
            for image, threshold in zip((source, generated), self.thresholds, strict=True)
        )
        check_images(found, wanted)
        return self.reduce(image_means((found - wanted).abs()))
