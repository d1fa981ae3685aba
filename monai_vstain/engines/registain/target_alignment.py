"""RegiStain's registration branch: moving each raw target onto what the generator made."""

from __future__ import annotations

import torch
from torch import nn

from monai_vstain.networks import FlowWarp, PerTarget, SmoothFlow, sampled_inside


class TargetAlignment(nn.Module):
    """The registration network, its flow's smoothing and clipping, and the warp.

    No loss ties the generator's geometry to its input's, so it could shift the tissue while the flow follows.
    The mean flow over many patches measures that shift. :meth:`align` takes it out of the flow, which pulls the
    generator back to where the targets lie on average.

    Args:
        network: maps (moving, fixed) to a flow. A :class:`PerTarget` gives each target its own.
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
        self._channels = network.channels if isinstance(network, PerTarget) else None
        self.register_buffer("mean_flow", torch.zeros(2 * len(self._channels or [3])))

    def forward(self, target: torch.Tensor, generated: torch.Tensor) -> torch.Tensor:
        """The (B, 2, H, W) float32 flow from ``generated`` to ``target``; of several targets, one after another."""
        return torch.cat([self.smooth(flow) for flow in self.network(target, generated).split(2, dim=1)], dim=1)

    def move(self, target: torch.Tensor, flow: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The warped target, and the (B, targets, H, W) mask of its pixels that came from inside the patch."""
        parts, flows = target.split(self._channels or target.shape[1], dim=1), flow.split(2, dim=1)
        moved = [self.warp(*each) for each in zip(parts, flows, strict=True)]
        return torch.cat(moved, dim=1), torch.cat(list(map(sampled_inside, flows)), dim=1)

    @torch.no_grad()
    def align(
        self, target: torch.Tensor, flow: torch.Tensor, known: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """:meth:`move`, for the generator to learn from. ``known`` is (B, targets, 1, 1), where rows lack targets."""
        seen = flow if known is None else self.mean_flow[:, None, None].lerp(flow, known.repeat_interleave(2, dim=1))
        self.mean_flow.lerp_(seen.mean(dim=(0, 2, 3)).nan_to_num(0, 0, 0), 0.02)
        flow = self.strength * (flow - self.anchor * self.mean_flow[:, None, None])
        return self.move(target, flow.round() if self.whole_pixels else flow)
