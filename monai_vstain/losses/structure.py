"""The contrast and structure terms of SSIM, as a loss."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from monai.utils import LossReduction

from monai_vstain.losses.base import PerImageLoss, check_images, image_means, window_means


class LocalStructureLoss(PerImageLoss):
    """The mean over windows of ``1 - (2 cov + c) / (var_a + var_b + c)``, in float32.

    Pixel losses are least for a washed-out guess; this one is least where local contrast matches too. Unlike MONAI's
    ``SSIMLoss`` it takes a mask, and its strided windows cost little beside a small network's step.

    Args:
        window: the side of the windows, which overlap by half; cut down to the image where that is smaller.
        constant: c, for images in [0, 1].
        reduction: over the batch.
        scales: the mean is taken over copies that are reduced by these factors. Coarse ones weigh whole cells.

    Example:
        >>> image = torch.rand(1, 3, 16, 16)
        >>> bool(LocalStructureLoss()(image, image) < 0.001)
        True
    """

    def __init__(
        self,
        window: int = 8,
        constant: float = 9e-4,
        reduction: LossReduction | str = "mean",
        scales: Sequence[int] = (1,),
    ) -> None:
        super().__init__(reduction)
        if window < 2 or constant <= 0:
            raise ValueError(f"need window >= 2 and constant > 0, got {window} and {constant}.")
        self.window, self.constant, self.scales = window, constant, scales

    def forward(self, pred: torch.Tensor, target: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """Score (B, C, H, W) images; each window counts by its share of a (B, 1, H, W) ``mask`` if given."""
        check_images(pred, target)

        with torch.autocast(pred.device.type, enabled=False):
            images = [x.float() for x in (pred, target, mask) if x is not None]
            each = [self._score(*(window_means(x, n, n) if n > 1 else x for x in images)) for n in self.scales]
            return self.reduce(torch.stack(each).mean(dim=0))

    def _score(self, a: torch.Tensor, b: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        def mean(x: torch.Tensor) -> torch.Tensor:
            return window_means(x, self.window, self.window // 2)

        a, b = a.contiguous(), b.contiguous()
        mean_a, mean_b = mean(a), mean(b)
        # var_a + var_b - 2 cov is the variance of the difference.
        mismatch = mean((a - b).square()) - (mean_a - mean_b).square()
        contrast = (mean(a * a + b * b) - mean_a.square() - mean_b.square()).clamp_min(0)
        return image_means(mismatch / (contrast + self.constant), None if mask is None else mean(mask))
