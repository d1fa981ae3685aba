"""What the losses share: shape checks and the reduction over a batch."""

from __future__ import annotations

import inspect
from collections.abc import Callable

import torch
from monai.utils import LossReduction
from torch.nn.modules.loss import _Loss


class PerImageLoss(_Loss):
    """A loss with one value per image; ``reduction`` is ``mean``, ``sum`` or ``none`` over the batch."""

    def __init__(self, reduction: LossReduction | str = "mean") -> None:
        super().__init__(reduction=LossReduction(reduction).value)

    def reduce(self, values: torch.Tensor) -> torch.Tensor:
        if self.reduction == "none":
            return values
        return values.sum() if self.reduction == "sum" else values.mean()


def with_mask(loss: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """``loss`` as one of (prediction, target, mask). If it takes no ``mask``, masked pixels get no gradient.

    >>> with_mask(torch.nn.L1Loss())(torch.ones(1, 1, 2, 2), torch.zeros(1, 1, 2, 2), None)
    tensor(1.)
    """
    if "mask" in inspect.signature(getattr(loss, "forward", loss)).parameters:
        return loss

    def masked(prediction: torch.Tensor, target: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        prediction = prediction.float()
        return loss(prediction if mask is None else prediction.detach().lerp(prediction, mask), target).mean()

    return masked


def check_images(first: torch.Tensor, *others: torch.Tensor) -> None:
    """Refuse anything but (B, C, H, W) tensors of one shape, which would otherwise broadcast silently."""
    if first.ndim != 4 or any(other.shape != first.shape for other in others):
        shapes = " and ".join(str(tuple(image.shape)) for image in (first, *others))
        raise ValueError(f"expected (B, C, H, W) tensors of one shape, got {shapes}.")


def image_means(values: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
    """The mean of each image of (B, C, H, W), weighted by a (B, 1, H, W) mask; 0 where there is nothing to count."""
    if mask is None:
        return values.flatten(1).sum(1) / max(values[0].numel(), 1)
    return (values * mask).flatten(1).sum(1) / (mask.flatten(1).sum(1) * values.shape[1]).clamp_min(1e-6)


def window_means(values: torch.Tensor, window: int, stride: int) -> torch.Tensor:
    """The mean of each window that fits inside (B, C, H, W); a window is cut down to a smaller image.

    Two products with small banded matrices give what ``avg_pool2d`` does, several times as fast.
    """

    def band(length: int) -> torch.Tensor:
        size = min(window, length)
        offsets = torch.arange(length, device=values.device)
        offsets = offsets - offsets[: length - size + 1 : stride, None]
        return ((offsets >= 0) & (offsets < size)) / size

    return band(values.shape[2]) @ (values @ band(values.shape[3]).T)
