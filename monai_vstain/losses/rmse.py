"""The root of the mean squared error, image by image."""

from __future__ import annotations

import torch

from monai_vstain.losses.base import PerImageLoss, check_images


class RootMeanSquareLoss(PerImageLoss):
    """Of (B, C, H, W) images. Unlike the plain mean square, it does not let hard images drown easy ones.

    Example:
        >>> round(RootMeanSquareLoss()(torch.zeros(1, 3, 16, 16), torch.ones(1, 3, 16, 16) / 2).item(), 2)
        0.5
    """

    def forward(self, prediction: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        check_images(prediction, target)
        # The norm's gradient at zero is zero, where that of a square root is NaN.
        norms = torch.linalg.vector_norm(prediction.float() - target, dim=(1, 2, 3))
        return self.reduce(norms / prediction[0].numel() ** 0.5)
