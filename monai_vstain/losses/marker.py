"""The loss of predicted fluorescence."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from monai_vstain.losses.base import PerImageLoss, check_images, image_means


class MarkerLoss(PerImageLoss):
    """The squared error of each channel over that channel's spread, in float32.

    An absolute error is least at the median, and a structure loss where flat stays flat, so both learn a rare or
    uncertain marker as black. This one is least at its expected brightness. The error is that of the prediction as
    it is written, clipped to [0, 1], so that black costs nothing to reach.

    Example:
        >>> real = torch.tensor([0.0, 0.5]).view(1, 2, 1, 1)
        >>> round(MarkerLoss()(torch.full_like(real, -3.0), real, spread=[0.2, 0.05]).item(), 2)
        2.5
    """

    def forward(
        self,
        pred: torch.Tensor,
        target: torch.Tensor,
        mask: torch.Tensor | None = None,
        spread: Sequence[float] = (1.0,),
    ) -> torch.Tensor:
        """Score (B, C, H, W) images, counting only the pixels of a (B, 1, H, W) ``mask`` if given."""
        check_images(pred, target)
        pred = pred.float()
        error = pred + (pred.clamp(0, 1) - pred).detach() - target
        return self.reduce(image_means(error.square() / pred.new_tensor(spread)[:, None, None], mask))
