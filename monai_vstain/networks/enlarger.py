"""What all super-resolution networks share: three scales, bicubic halving, and keeping the input's colours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.networks.pixel_groups import grouped, ungrouped
from monai_vstain.networks.tracing import Traceable

SCALES = (2, 4, 8)
_SMOOTHING_PX = 4


def halvings(image: torch.Tensor, scale: int) -> list[torch.Tensor]:
    """(B, C, H, W) after each anti-aliased bicubic halving down to 1 / ``scale``: the smallest first, itself last."""
    if scale not in SCALES or image.ndim != 4 or image.shape[2] % scale or image.shape[3] % scale:
        raise ValueError(f"need a scale of 2, 4 or 8 that divides (B, C, H, W), got {scale} and {tuple(image.shape)}.")
    levels = [image]
    for _ in range(scale.bit_length() - 1):
        levels.insert(0, F.interpolate(levels[0], scale_factor=0.5, mode="bicubic", antialias=True))
    return levels


def centred(image: torch.Tensor) -> torch.Tensor:
    """A stain in [0, 1], brought near zero mean and unit spread."""
    return (image - 0.65) * 4


class Zoom(nn.Module):
    """``interpolate`` of (B, 3, H, W). As one convolution at the small size, it is several times as fast."""

    kernel: torch.Tensor

    def __init__(self, scale: int, mode: str = "bicubic") -> None:
        super().__init__()
        self.scale, self.reach = scale, 2 if mode == "bicubic" else 1
        side = 2 * self.reach + 1
        responses = F.interpolate(torch.eye(3 * side**2).view(-1, 3, side, side), scale_factor=scale, mode=mode)
        kernel = grouped(responses, scale)[..., self.reach, self.reach].T.reshape(-1, 3, side, side)
        self.register_buffer("kernel", kernel, persistent=False)

    def groups(self, image: torch.Tensor) -> torch.Tensor:
        """The enlargement, with each input pixel's square as channels."""
        with torch.autocast(image.device.type, enabled=False):  # bfloat16 holds fewer levels than the scan.
            return F.conv2d(F.pad(image.float(), [self.reach] * 4, "replicate"), self.kernel)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return ungrouped(self.groups(image), self.scale)


class Enlarger(Traceable):
    """A network from (B, 3, H, W) in [0, 1] to a list of that image, unclipped, at each of ``scales``.

    It only computes what the wanted scales need.

    Attributes:
        arguments: the plain values that build it again.
        reach: the input pixels of context that an output pixel needs.
        stride: shifting the input by a multiple of this shifts the output alike.
    """

    arguments: dict[str, Any]
    reach: int
    stride = 1

    def enlarge(self, image: torch.Tensor, scales: Sequence[int]) -> list[torch.Tensor]:
        raise NotImplementedError

    def groups(self, image: torch.Tensor, scale: int) -> torch.Tensor:
        """The output at one scale, with each input pixel's square as channels."""
        return grouped(self.enlarge(image, [scale])[0], scale)

    def forward(self, image: torch.Tensor, scales: Sequence[int] | int = SCALES, in_groups: bool = False) -> Any:
        """Given one number in place of a list of scales, it gives that image alone, or its :meth:`groups`."""
        wanted = [scales] if isinstance(scales, int) else scales
        if image.ndim != 4 or image.shape[1] != 3:
            raise ValueError(f"image must be (B, 3, H, W), got {tuple(image.shape)}.")
        if not wanted or not set(wanted) <= set(SCALES):
            raise ValueError(f"scales must be among {SCALES}, got {scales}.")
        if isinstance(scales, int):
            return self.groups(image, scales) if in_groups else self.enlarge(image, wanted)[0]
        return self.enlarge(image, scales)


def _filtered(image: torch.Tensor, taps: Sequence[float]) -> torch.Tensor:
    kernel = torch.tensor(taps).to(image, non_blocking=True).expand(3, 1, 1, len(taps)) / sum(taps)
    padded = F.pad(image, [len(taps) // 2] * 4, "replicate")
    return F.conv2d(F.conv2d(padded, kernel, groups=3), kernel.transpose(2, 3), groups=3)


def _matched(groups: torch.Tensor, image: torch.Tensor, bilinear: Zoom) -> torch.Tensor:
    """:func:`match_colours` of an enlargement in groups, which so takes a tenth of the time."""
    places = bilinear.scale**2
    with torch.autocast(image.device.type, enabled=False):
        means = F.conv2d(groups.float(), torch.eye(3, device=image.device).repeat(1, places)[..., None, None] / places)
    # The three taps blur the image as much as the mean over a pixel's area blurs its enlargement.
    error = _filtered(image, (1, 22, 1)) - means
    error = _filtered(error, [math.comb(2 * _SMOOTHING_PX, k) for k in range(2 * _SMOOTHING_PX + 1)])
    return ungrouped(bilinear.groups(error).add_(groups), bilinear.scale)


def match_colours(enlarged: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
    """``enlarged``, shifted smoothly so that over a few pixels of (B, 3, H, W) ``image`` both have the same colour."""
    scale = enlarged.shape[2] // image.shape[2]
    return _matched(grouped(enlarged, scale), image, Zoom(scale, "bilinear").to(image.device))


class AtScale(nn.Module):
    """One output of an :class:`Enlarger`, with the input's colours, in the form that ``SlideInferer`` runs.

    >>> from monai_vstain.networks import CompactEnlarger
    >>> AtScale(CompactEnlarger(8, 1), 4)(torch.rand(1, 3, 8, 8)).shape
    torch.Size([1, 3, 32, 32])
    """

    def __init__(self, network: Enlarger, scale: int) -> None:
        super().__init__()
        self.stride = network.stride
        self.network, self.enlargement, self.reach = network, scale, network.reach + _SMOOTHING_PX + 1
        self.bilinear = Zoom(scale, "bilinear").to(next(network.parameters()).device)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return _matched(self.network(image, self.enlargement, in_groups=True), image, self.bilinear)
