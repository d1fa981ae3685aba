"""Matching a discriminator's features."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from monai_vstain.losses.base import PerImageLoss


class FeatureMatchingLoss(PerImageLoss):
    """The mean absolute difference between a discriminator's feature maps of two aligned images.

    Example:
        >>> maps = [torch.rand(1, 3, 16, 16)]
        >>> round(FeatureMatchingLoss()(maps, maps).item(), 2)
        0.0
    """

    def forward(self, pred: Sequence[torch.Tensor], target: Sequence[torch.Tensor]) -> torch.Tensor:
        """Score two lists of (B, ...) feature maps; no gradient flows to ``target``."""
        if not pred or [a.shape for a in pred] != [b.shape for b in target]:
            raise ValueError("pred and target must be non-empty lists of feature maps with matching shapes.")
        layers = [(a.float() - b.detach().float()).abs().flatten(1).mean(1) for a, b in zip(pred, target, strict=True)]
        return self.reduce(torch.stack(layers).mean(0))
