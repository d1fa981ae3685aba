"""The loss of the nuclei networks."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from monai.losses import DiceLoss
from torch.nn.modules.loss import _Loss

from monai_vstain.losses.base import check_images


class NucleiLoss(_Loss):
    """Binary cross-entropy on every map, plus Dice on the first, which is the nucleus. For one map, BCE plus Dice.

    Args:
        dice_weight: of the Dice term, which pools the batch so that a patch of glass cannot upset it.

    Example:
        >>> round(NucleiLoss(dice_weight=0)(torch.zeros(1, 1, 8, 8), torch.ones(1, 1, 8, 8)).item(), 2)
        0.69
    """

    def __init__(self, dice_weight: float = 1.0) -> None:
        super().__init__()
        self.dice_weight, self.dice = dice_weight, DiceLoss(batch=True)

    def forward(self, logits: torch.Tensor, target: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """Score (B, C, H, W) logits against targets in [0, 1], where a (B, 1, H, W) ``mask`` is 1 if given."""
        check_images(logits, target)
        logits, target = logits.float(), target.float()
        mask = torch.ones_like(target[:, :1]) if mask is None else mask.float()
        entropy = F.binary_cross_entropy_with_logits(logits, target, mask, reduction="sum") / mask.sum().clamp_min(1)
        return entropy + self.dice_weight * self.dice(logits[:, :1].sigmoid() * mask, target[:, :1] * mask)
