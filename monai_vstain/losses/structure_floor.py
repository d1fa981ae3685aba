"""A loss that is silent until a generator strays from its input."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch.nn.modules.loss import _Loss

from monai_vstain.losses.base import check_images
from monai_vstain.networks.correlation_flow import local_means


class StructureFloorLoss(_Loss):
    """How far the correlation of two batches' greys lies below ``floor``; zero above it, and for a flat source.

    A stain may then depart from its input as freely as the floor allows, whatever the weights of other losses.

    Args:
        floor: from 0 to 1.
        window: greys are first averaged over squares of this side, so that grain does not count.
        surround: the mean over squares of this odd side is taken off, so that only detail counts; 0 for none.

    Example:
        >>> source = torch.rand(1, 3, 32, 32)
        >>> float(StructureFloorLoss()(source / 2, source))
        0.0
    """

    def __init__(self, floor: float = 0.8, window: int = 5, surround: int = 0) -> None:
        super().__init__()
        if not 0 < floor <= 1 or window < 1:
            raise ValueError(f"need a floor from 0 to 1 and a positive window, got {floor} and {window}.")
        self.floor, self.window, self.surround = floor, window, surround

    def forward(self, generated: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        """Score (B, C, H, W) images in [0, 1] as one whole; they may differ in C."""
        a, b = (F.avg_pool2d(x.float().mean(dim=1, keepdim=True), self.window, 1) for x in (generated, source))
        check_images(a, b)
        if self.surround:
            a, b = a - local_means(a, self.surround), b - local_means(b, self.surround)
        a, b = a - a.mean(), b - b.mean()
        varied = b.square().mean() > 1e-5
        correlation = (a * b).mean() / (a.square().mean() * b.square().mean() + 1e-12).sqrt()
        return (self.floor - correlation).relu() * varied
