"""Local normalised cross-correlation."""

from __future__ import annotations

import torch
from monai.utils import LossReduction

from monai_vstain.losses.base import PerImageLoss, check_images, image_means, window_means


class LocalNCCLoss(PerImageLoss):
    """One minus the mean correlation of two images over every window that fits inside them, in float32.

    It is 0 for images that match up to local brightness and contrast, 1 for unrelated or flat ones, and 2 for
    inverted ones.

    Args:
        window: the side of the windows, even or odd; cut down to the image where that is smaller.
        stride: the step between windows.
        squared: square the correlation, so that inverted images match too.
        pooled: take all channels into one window. That rewards shared colour as well as alignment.
        min_variance: the floor on each window's variance, for images in [0, 1].
        reduction: over the batch.

    Example:
        >>> image = torch.rand(1, 3, 16, 16)
        >>> bool(LocalNCCLoss(window=9)(image, 0.5 * image + 0.2) < 0.01)
        True
    """

    def __init__(
        self,
        window: int = 20,
        stride: int = 1,
        squared: bool = False,
        pooled: bool = False,
        min_variance: float = 1e-5,
        reduction: LossReduction | str = "mean",
    ) -> None:
        super().__init__(reduction)
        if window < 2 or stride < 1 or min_variance <= 0:
            raise ValueError(
                f"need window >= 2, stride >= 1 and min_variance > 0, got {window}, {stride} and {min_variance}."
            )
        self.window, self.stride, self.min_variance = window, stride, min_variance
        self.squared, self.pooled = squared, pooled

    def _mean(self, x: torch.Tensor) -> torch.Tensor:
        return window_means(x.mean(1, keepdim=True) if self.pooled else x, self.window, self.stride)

    def forward(self, pred: torch.Tensor, target: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """Score (B, C, H, W) images; each window counts by its share of a (B, 1, H, W) ``mask`` if given."""
        check_images(pred, target)
        with torch.autocast(pred.device.type, enabled=False):
            # Centring first keeps E[x²] - E[x]² from cancelling on bright, flat images.
            a, b = (x.float().contiguous() - x.detach().float().mean((1, 2, 3), keepdim=True) for x in (pred, target))
            mean_a, mean_b = self._mean(a), self._mean(b)
            variance_a = (self._mean(a * a) - mean_a.square()).clamp_min(self.min_variance)
            variance_b = (self._mean(b * b) - mean_b.square()).clamp_min(self.min_variance)
            ncc = ((self._mean(a * b) - mean_a * mean_b) * (variance_a * variance_b).rsqrt()).clamp(-1, 1)
            weights = None if mask is None else self._mean(mask.float())
            return self.reduce(image_means(1 - (ncc.square() if self.squared else ncc), weights))
