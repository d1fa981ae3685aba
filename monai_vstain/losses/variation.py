"""Penalties on the differences between neighbouring pixels."""

from __future__ import annotations

import torch

from monai_vstain.losses.base import PerImageLoss, check_images, image_means


class TotalVariationLoss(PerImageLoss):
    """``mean|dy| + mean|dx|`` of a (B, C, H, W) image, summed over its channels.

    Example:
        >>> TotalVariationLoss()(torch.ones(1, 3, 16, 16))
        tensor(0.)
    """

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        check_images(image)
        rows, columns = (image_means(image.float().diff(dim=axis).abs()) for axis in (2, 3))
        return self.reduce((rows + columns) * image.shape[1])


class FlowSmoothnessLoss(PerImageLoss):
    """``(mean dy² + mean dx²) / 2`` of a (B, 2, H, W) flow. Forward differences, so a checkerboard is not free.

    Example:
        >>> FlowSmoothnessLoss()(torch.ones(1, 2, 8, 8))
        tensor(0.)
    """

    def forward(self, flow: torch.Tensor) -> torch.Tensor:
        check_images(flow)
        rows, columns = (image_means(flow.float().diff(dim=axis).square()) for axis in (2, 3))
        return self.reduce((rows + columns) / 2)
