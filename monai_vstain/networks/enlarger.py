"""What all super-resolution networks share: three scales, bicubic halving, and keeping the input's colours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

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


class FoldedBicubic(nn.Module):
    """Bicubic enlargement of (B, 3, H, W), as the (B, 3 * scale², H, W) that a pixel shuffle unfolds.

    As one convolution at the small size, it is several times as fast as ``interpolate``, whose values it gives.
    """

    kernel: torch.Tensor

    def __init__(self, scale: int) -> None:
        super().__init__()
        responses = F.interpolate(torch.eye(25).view(25, 1, 5, 5), scale_factor=scale, mode="bicubic")
        taps = responses[:, 0, 2 * scale : 3 * scale, 2 * scale : 3 * scale].reshape(5, 5, -1)
        kernel = torch.einsum("ab,ijk->akbij", torch.eye(3), taps).reshape(-1, 3, 5, 5)
        self.register_buffer("kernel", kernel, persistent=False)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        with torch.autocast(image.device.type, enabled=False):  # bfloat16 holds fewer levels than the scan.
            return F.conv2d(F.pad(image.float(), (2, 2, 2, 2), "replicate"), self.kernel)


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

    def forward(self, image: torch.Tensor, scales: Sequence[int] | int = SCALES) -> Any:
        """Given one number in place of a list of scales, it gives that image alone."""
        if isinstance(scales, int):
            return self.forward(image, [scales])[0]
        if image.ndim != 4 or image.shape[1] != 3:
            raise ValueError(f"image must be (B, 3, H, W), got {tuple(image.shape)}.")
        if not scales or not set(scales) <= set(SCALES):
            raise ValueError(f"scales must be among {SCALES}, got {scales}.")
        return self.enlarge(image, scales)


def _filtered(image: torch.Tensor, taps: Sequence[float]) -> torch.Tensor:
    kernel = torch.tensor(taps).to(image, non_blocking=True).expand(3, 1, 1, len(taps)) / sum(taps)
    padded = F.pad(image, [len(taps) // 2] * 4, "replicate")
    return F.conv2d(F.conv2d(padded, kernel, groups=3), kernel.transpose(2, 3), groups=3)


def match_colours(enlarged: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
    """``enlarged``, shifted smoothly so that over a few pixels of (B, 3, H, W) ``image`` both have the same colour."""
    scale = int(enlarged.shape[2] // image.shape[2])  # Under a trace, sizes are tensors.
    # The three taps blur the image as much as the mean over a pixel's area blurs its enlargement.
    error = _filtered(image, (1, 22, 1)) - F.avg_pool2d(enlarged, scale)
    error = _filtered(error, [math.comb(2 * _SMOOTHING_PX, k) for k in range(2 * _SMOOTHING_PX + 1)])
    return F.interpolate(error, scale_factor=scale, mode="bilinear").add_(enlarged)


class AtScale(nn.Module):
    """One output of an :class:`Enlarger`, with the input's colours, in the form that ``SlideInferer`` runs."""

    def __init__(self, network: Enlarger, scale: int) -> None:
        super().__init__()
        self.stride = network.stride
        self.network, self.enlargement, self.reach = network, scale, network.reach + _SMOOTHING_PX + 1

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return match_colours(self.network(image, [self.enlargement])[0], image)
