"""Smoothing, clipping and applying displacement fields.

A flow is (B, 2, H, W), in pixels, ordered (row, column): ``warped(p) = image(p + flow(p))``.
"""

from __future__ import annotations

import warnings

import torch
import torch.nn.functional as F
from monai.networks.blocks import Warp
from torch import nn

from monai_vstain.networks.storable import storable


class FlowWarp(nn.Module):
    """MONAI's bilinear ``Warp``, always in float32: a half-precision grid is off by pixels."""

    def __init__(self) -> None:
        super().__init__()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*native grid_sample")
            self.warp = Warp(mode="bilinear", padding_mode="border")

    def forward(self, image: torch.Tensor, flow: torch.Tensor) -> torch.Tensor:
        with torch.autocast(image.device.type, enabled=False):
            return self.warp(image.float(), flow.float())


def sampled_inside(flow: torch.Tensor) -> torch.Tensor:
    """A (B, 1, H, W) mask: 1 where ``flow`` samples inside the image, 0 where the warp repeats the border."""
    height, width = flow.shape[-2:]
    rows = flow[:, :1] + torch.arange(height, device=flow.device)[:, None]
    columns = flow[:, 1:] + torch.arange(width, device=flow.device)
    return ((rows > -0.5) & (rows < height - 0.5) & (columns > -0.5) & (columns < width - 0.5)).float()


@storable
class SmoothFlow(nn.Module):
    """Clip a flow's outliers, then blur it, in float32. A constant flow within the limit is unchanged.

    Args:
        sigma_px: of the Gaussian.
        radius_px: where the Gaussian is cut off.
        limit_px: the largest displacement along each axis.
        deviations: values further than this many standard deviations from their image's mean are clipped.
    """

    kernel: torch.Tensor

    def __init__(
        self, sigma_px: float = 40.0, radius_px: int = 40, limit_px: float = 30.0, deviations: float = 3.0
    ) -> None:
        super().__init__()
        if sigma_px <= 0 or radius_px < 0:
            raise ValueError(f"sigma_px must be positive and radius_px not negative, got {sigma_px}, {radius_px}.")
        self.radius_px, self.limit_px, self.deviations = radius_px, limit_px, deviations
        self.arguments = {"sigma_px": sigma_px, "radius_px": radius_px, "limit_px": limit_px, "deviations": deviations}
        kernel = (torch.arange(-radius_px, radius_px + 1) / sigma_px).square().mul(-0.5).softmax(0)
        self.register_buffer("kernel", kernel.repeat(2, 1), persistent=False)

    def forward(self, flow: torch.Tensor) -> torch.Tensor:
        with torch.autocast(flow.device.type, enabled=False):
            flow = flow.float()
            spread, mean = torch.std_mean(flow.detach(), dim=(2, 3), correction=0, keepdim=True)
            margin = self.deviations * spread + 1e-3
            flow = flow.clamp(mean - margin, mean + margin).clamp(-self.limit_px, self.limit_px)
            flow = F.pad(flow, [self.radius_px] * 4, mode="replicate")
            flow = F.conv2d(flow, self.kernel[:, None, :, None], groups=2)
            return F.conv2d(flow, self.kernel[:, None, None, :], groups=2)
