"""A registration network that aligns from its first step."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.networks.padding import pad_to_multiple
from monai_vstain.networks.storable import storable
from monai_vstain.networks.warp import FlowWarp

_CELL_PX = 16


def local_means(x: torch.Tensor, size: int) -> torch.Tensor:
    """The mean of the part of each ``size`` px window that lies inside; as matrix products, which are far faster."""

    def band(length: int) -> torch.Tensor:
        index = torch.arange(length, device=x.device)
        near = (index - index[:, None]).abs() <= size // 2
        return near / near.sum(1, keepdim=True)

    return band(x.shape[2]) @ (x @ band(x.shape[3]).T)


class _Search(nn.Module):
    """The expected shift of each cell, among all within ``radius`` pixels of an image ``shrink`` times smaller."""

    shifts: torch.Tensor

    def __init__(self, in_channels: int, width: int, shrink: int, radius: int, prior: float) -> None:
        super().__init__()
        self.shrink, self.radius, self.prior = shrink, radius, prior
        self.features = nn.Conv2d(in_channels, width, 3, padding=1, padding_mode="replicate", bias=False)
        with torch.no_grad():
            # Starting near the identity makes the untrained network a plain block matcher.
            self.features.weight.mul_(0.2).add_(nn.init.dirac_(torch.empty_like(self.features.weight)))
        self.log_confidence = nn.Parameter(torch.tensor(math.log(40.0)))
        steps = torch.arange(-radius, radius + 1.0)
        self.register_buffer("shifts", torch.cartesian_prod(steps, steps), persistent=False)

    def _describe(self, image: torch.Tensor) -> torch.Tensor:
        x = self.features(F.avg_pool2d(image, self.shrink)).contiguous()
        x = x - local_means(x, 7)
        return x * (local_means(x.square().sum(1, keepdim=True), 7) + 1e-4).rsqrt()

    def forward(self, moving: torch.Tensor, fixed: torch.Tensor) -> torch.Tensor:
        a, b = self._describe(torch.cat([fixed, moving])).chunk(2)
        height, width = a.shape[-2:]
        shifted = F.pad(b, [self.radius] * 4).unfold(2, height, 1).unfold(3, width, 1)
        cell = _CELL_PX // self.shrink
        volume = (shifted * a[:, :, None, None]).sum(1).flatten(1, 2)
        volume = volume.unflatten(2, (-1, cell)).mean(3).unflatten(3, (-1, cell)).mean(4)
        volume = local_means(volume, 3)
        # The prior keeps glass, where every shift fits alike, at rest.
        logits = volume * self.log_confidence.exp() - self.prior * self.shifts.square().sum(1)[:, None, None]
        flow = torch.einsum("bshw,sd->bdhw", logits.softmax(1), self.shifts) * self.shrink
        return F.interpolate(flow, size=fixed.shape[-2:], mode="bilinear")


@storable
class CorrelationFlowNet(nn.Module):
    """Gives the flow which warps ``moving`` onto ``fixed``, from the local correlation of learned features.

    A search at quarter size is followed by one within 4 px at half size. Each takes the soft-argmax of the
    correlation of contrast-normalised features, pooled over 48 px around every 16 px cell. It runs in float32.

    Args:
        in_channels: channels of each image.
        width: learned features per pixel.
        search_px: the reach of the first search.

    Example:
        >>> CorrelationFlowNet()(torch.rand(1, 3, 48, 48), torch.rand(1, 3, 48, 48)).shape
        torch.Size([1, 2, 48, 48])
    """

    def __init__(self, in_channels: int = 3, width: int = 4, search_px: int = 20) -> None:
        super().__init__()
        self.coarse = _Search(in_channels, width, shrink=4, radius=math.ceil(search_px / 4), prior=0.15)
        self.fine = _Search(in_channels, width, shrink=2, radius=2, prior=0.05)
        self.warp = FlowWarp()

    def forward(self, moving: torch.Tensor, fixed: torch.Tensor) -> torch.Tensor:
        """Map two (B, C, H, W) images in [0, 1] to a (B, 2, H, W) flow in pixels."""
        height, width = fixed.shape[-2:]
        with torch.autocast(fixed.device.type, enabled=False):
            moving, fixed = (pad_to_multiple(image.float(), 3 * _CELL_PX) for image in (moving, fixed))
            flow = self.coarse(moving, fixed)
            flow = flow + self.fine(self.warp(moving, flow), fixed)
        return flow[..., :height, :width]
