"""RegiStain's registration branch: moving each raw target onto what the generator made."""

from __future__ import annotations

import torch
from torch import nn

from monai_vstain.networks import FlowWarp, SmoothFlow, sampled_inside


class TargetAlignment(nn.Module):
    """The registration network, its flow's smoothing and clipping, and the warp.

    No loss ties the generator's geometry to its input's, so it could shift the tissue while the flow follows.
    The mean flow over many patches measures that shift. :meth:`align` takes it out of the flow, which pulls the
    generator back to where the targets lie on average.

    Args:
        network: maps (moving, fixed) to a flow.
        smooth: clips and blurs it.
        anchor: how many times the running mean flow is taken out; 0 leaves the generator free.
        strength: the share of the flow that is applied. The rest ties each patch, not just their mean, to the input.
        whole_pixels: round the flow, since interpolation would blur the target.
    """

    mean_flow: torch.Tensor

    def __init__(
        self,
        network: nn.Module,
        smooth: nn.Module | None = None,
        anchor: float = 2.0,
        strength: float = 0.9,
        whole_pixels: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.smooth, self.anchor, self.warp = network, smooth or SmoothFlow(), anchor, FlowWarp()
        self.strength, self.whole_pixels = strength, whole_pixels
        self.register_buffer("mean_flow", torch.zeros(2))

    def forward(self, target: torch.Tensor, generated: torch.Tensor) -> torch.Tensor:
        """The (B, 2, H, W) float32 flow from ``generated`` to ``target``."""
        return self.smooth(self.network(target, generated))

    @torch.no_grad()
    def align(self, target: torch.Tensor, flow: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The target for the generator to learn from, and the mask of its pixels that came from inside the patch."""
        self.mean_flow.lerp_(flow.mean(dim=(0, 2, 3)).nan_to_num(0, 0, 0), 0.02)
        flow = self.strength * (flow - self.anchor * self.mean_flow[:, None, None])
        flow = flow.round() if self.whole_pixels else flow
        return self.warp(target, flow), sampled_inside(flow)
