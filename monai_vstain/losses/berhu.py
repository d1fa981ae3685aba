"""The reversed Huber loss."""

from __future__ import annotations

import torch
from monai.utils import LossReduction

from monai_vstain.losses.base import PerImageLoss, check_images, image_means


class BerHuLoss(PerImageLoss):
    """``|e|`` up to a threshold d, and ``(e² + d²) / 2d`` beyond it, averaged over pixels, in float32.

    Args:
        threshold: d as a share of the standard deviation of the batch's targets.
        min_delta: the least d, for images in [0, 1]. It bounds the gradient on blank batches.
        reduction: over the batch.

    Example:
        >>> image = torch.rand(1, 3, 16, 16)
        >>> round(BerHuLoss()(image, image).item(), 2)
        0.0
    """

    def __init__(
        self, threshold: float = 0.2, min_delta: float = 0.01, reduction: LossReduction | str = "mean"
    ) -> None:
        super().__init__(reduction)
        if min_delta <= 0:
            raise ValueError(f"min_delta must be positive, got {min_delta}.")
        self.threshold, self.min_delta = threshold, min_delta

    def forward(self, pred: torch.Tensor, target: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """Score (B, C, H, W) images, counting only the pixels of a (B, 1, H, W) ``mask`` if given."""
        check_images(pred, target)
        target = target.float()
        delta = (self.threshold * target.detach().std(correction=0)).clamp_min(self.min_delta)
        error = (pred.float() - target).abs()
        # Beyond d, (e² + d²) / 2d equals |e| + (|e| - d)² / 2d.
        return self.reduce(image_means(error + (error - delta).relu().square() / (2 * delta), mask))
