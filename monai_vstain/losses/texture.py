"""Losses on the finest detail, which pixel losses leave free or wash out."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from monai.utils import LossReduction

from monai_vstain.losses.base import PerImageLoss, check_images, image_means, window_means


class GridLoss(PerImageLoss):
    """How much the steps between neighbouring pixels depend on their place in a repeating group.

    A network on pixel groups may give each place its own mean, or step more at a group's border than inside. This is
    the standard deviation over places of the mean step and of its mean size, summed over both directions.

    Args:
        period: the side of a group.
        reduction: over the batch.

    Example:
        >>> stripes = torch.tensor([0.0, 1.0]).repeat(1, 1, 8, 4)
        >>> round(float(GridLoss(period=2)(stripes)), 2), round(float(GridLoss(period=2)(stripes * 0)), 2)
        (1.0, 0.0)
    """

    def __init__(self, period: int = 4, reduction: LossReduction | str = "mean") -> None:
        super().__init__(reduction)
        self.period = period

    def forward(self, pred: torch.Tensor) -> torch.Tensor:
        """Score (B, C, H, W) images."""
        check_images(pred)
        rows, columns = ((side - 1) // self.period * self.period for side in pred.shape[2:])
        grey = pred.float().mean(dim=1, keepdim=True)
        steps = torch.cat([grey.diff(dim=axis)[..., :rows, :columns] for axis in (2, 3)], dim=1)
        places = F.pixel_unshuffle(torch.cat([steps, steps.abs()], dim=1), self.period).mean(dim=(2, 3))
        return self.reduce((places.unflatten(1, (4, -1)).var(dim=2, correction=0) + 1e-10).sqrt().sum(dim=1))


class SharpnessLoss(PerImageLoss):
    """The difference in the mean size of the steps between neighbouring pixels, window by window.

    It asks for as much fine detail as the target has, without saying where each grain lies.

    Args:
        window: the side of the windows, which overlap by half.
        reduction: over the batch.

    Example:
        >>> stripes = torch.tensor([0.0, 1.0]).repeat(1, 1, 8, 4)
        >>> [round(float(SharpnessLoss()(image, stripes)), 2) for image in (1 - stripes, stripes * 0)]
        [0.0, 0.5]
    """

    def __init__(self, window: int = 16, reduction: LossReduction | str = "mean") -> None:
        super().__init__(reduction)
        self.window = window

    def forward(self, pred: torch.Tensor, target: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """Score (B, C, H, W) images, counting only the pixels of a (B, 1, H, W) ``mask`` if given."""
        check_images(pred, target)

        def along(axis: int) -> torch.Tensor:
            excess = pred.float().diff(dim=axis).abs() - target.float().diff(dim=axis).abs()
            excess = excess if mask is None else excess * mask.narrow(axis, 1, excess.shape[axis])
            return image_means(window_means(excess.contiguous(), self.window, self.window // 2).abs())

        with torch.autocast(pred.device.type, enabled=False):
            return self.reduce((along(2) + along(3)) / 2)
