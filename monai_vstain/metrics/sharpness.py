"""How sharp a generated image is beside the real one."""

from __future__ import annotations

import torch
from monai.metrics.regression import RegressionMetric


def _mean_gradient(images: torch.Tensor) -> torch.Tensor:
    images = images.float()
    down, across = images.diff(dim=2)[..., :-1], images.diff(dim=3)[..., :-1, :]
    return down.square().addcmul_(across, across).sqrt_().mean(dim=(1, 2, 3))


class SharpnessMetric(RegressionMetric):
    """The mean gradient magnitude of each (C, H, W) prediction over that of its reference.

    Below 1 is blur, and above it noise or ringing. It is NaN for a flat reference.

    Example:
        >>> image = torch.rand(1, 3, 16, 16)
        >>> round(SharpnessMetric()(image / 2, image).item(), 2)
        0.5
    """

    def _compute_metric(self, y_pred: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if y.ndim != 4:
            raise ValueError(f"images must be (B, C, H, W), got {tuple(y.shape)}.")
        reference = _mean_gradient(y)
        return torch.where(reference > 0, _mean_gradient(y_pred) / reference, torch.nan)[:, None]
