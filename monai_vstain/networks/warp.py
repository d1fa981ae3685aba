"""Smoothing, clipping and applying displacement fields.

A flow is (B, 2, H, W), in pixels, ordered (row, column): ``warped(p) = image(p + flow(p))``.
"""

from __future__ import annotations

import warnings

import torch
import torch.nn.functional as F
from monai.networks.blocks import Warp
from monai.utils import GridSampleMode, GridSamplePadMode
from torch import nn

from monai_vstain.networks.storable import storable


def _sampled_at(flow: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows and the columns that ``flow`` points at, each (B, H, W)."""
    height, width = flow.shape[-2:]
    rows = flow[:, 0] + torch.arange(height, device=flow.device)[:, None]
    return rows, flow[:, 1] + torch.arange(width, device=flow.device)


class FlowWarp(Warp):
    """MONAI's ``Warp`` for 2D, always in float32 and without a wait for the GPU.

    A half-precision grid is off by pixels, and ``Warp`` copies indices to the device at each call.

    Args:
        mode: ``bilinear``, ``nearest`` or ``bicubic``.
        padding_mode: ``border``, ``zeros`` or ``reflection``.

    Example:
        >>> one_to_the_right = torch.tensor([0.0, 1.0]).view(1, 2, 1, 1).expand(1, 2, 1, 3)
        >>> FlowWarp()(torch.tensor([[[[1.0, 2.0, 3.0]]]]), one_to_the_right)
        tensor([[[[2., 3., 3.]]]])
    """

    def __init__(self, mode: str = "bilinear", padding_mode: str = "border") -> None:
        self.mode, self.padding_mode = GridSampleMode(mode).value, GridSamplePadMode(padding_mode).value
        with warnings.catch_warnings(action="ignore"):  # It announces that it uses grid_sample.
            super().__init__(mode, padding_mode)

    def forward(self, image: torch.Tensor, ddf: torch.Tensor) -> torch.Tensor:
        if ddf.shape != (len(image), 2, *image.shape[2:]):
            raise ValueError(f"flow must be (B, 2, H, W) for an image of {tuple(image.shape)}, got {tuple(ddf.shape)}.")
        with torch.autocast(image.device.type, enabled=False):
            (rows, columns), (height, width) = _sampled_at(ddf.float()), ddf.shape[-2:]
            grid = torch.stack([columns * 2 / max(width - 1, 1), rows * 2 / max(height - 1, 1)], dim=-1) - 1
            return F.grid_sample(image.float(), grid, self.mode, self.padding_mode, align_corners=True)


def sampled_inside(flow: torch.Tensor) -> torch.Tensor:
    """A (B, 1, H, W) mask: 1 where ``flow`` samples inside the image, 0 where the warp repeats the border."""
    (rows, columns), (height, width) = _sampled_at(flow), flow.shape[-2:]
    return ((rows > -0.5) & (rows < height - 0.5) & (columns > -0.5) & (columns < width - 0.5)).float()[:, None]


@storable
class SmoothFlow(nn.Module):
    """Clip a flow's outliers, then blur it, in float32. A constant flow within the limit is unchanged.

    Args:
        sigma_px: of the Gaussian.
        radius_px: where the Gaussian is cut off.
        limit_px: the largest displacement along each axis.
        deviations: values further than this many standard deviations from their image's mean are clipped.

    Example:
        >>> round(SmoothFlow(limit_px=30)(torch.full((1, 2, 8, 8), 50.0)).mean().item(), 2)
        30.0
    """

    kernel: torch.Tensor

    def __init__(
        self, sigma_px: float = 40.0, radius_px: int = 40, limit_px: float = 30.0, deviations: float = 3.0
    ) -> None:
        super().__init__()
        if sigma_px <= 0 or radius_px < 0:
            raise ValueError(f"sigma_px must be positive and radius_px not negative, got {sigma_px}, {radius_px}.")
        self.radius_px, self.limit_px, self.deviations = radius_px, limit_px, deviations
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
