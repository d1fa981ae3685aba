"""Measuring what a tile needs from its surroundings, for a network that does not say."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

_STRIP_PX = 768  # Divides by every usual stride, and shows a reach of up to a third of it.
_TOLERANCE = 1e-3

_Run = Callable[[torch.Tensor], torch.Tensor]


class Geometry(NamedTuple):
    """In input pixels. ``reach`` is None where an output pixel depends on the whole image, or on its size."""

    stride: int
    reach: int | None


def feature_steps(
    network: nn.Module, run: _Run, image: torch.Tensor
) -> tuple[torch.Tensor, dict[int, tuple[str, int]]]:
    """``run(image)``, and for each step in input pixels, the name and width of the first map that has that step."""
    steps: dict[int, tuple[str, int]] = {}

    def noting(name: str) -> Callable[..., None]:
        def note(_module: nn.Module, _inputs: Any, output: Any) -> None:
            if isinstance(output, torch.Tensor) and output.ndim == 4:
                step = image.shape[2] // output.shape[2]
                if (output.shape[2] * step, output.shape[3] * step) == image.shape[2:]:
                    steps.setdefault(step, (name, output.shape[1]))

        return note

    hooks = [module.register_forward_hook(noting(name)) for name, module in network.named_modules()]
    try:
        return run(image), steps
    finally:
        for hook in hooks:
            hook.remove()


def _reach_along(run: _Run, strip: torch.Tensor, axis: int, stride: int) -> int:
    """NaN spreads through every weight, even one that starts at zero, so what it reaches holds after training too."""
    start, marked = _STRIP_PX // 2 // stride * stride, strip.clone()
    marked.narrow(axis, start, stride).fill_(torch.nan)
    output = run(marked)
    touched = output.isnan().movedim(axis, 0).flatten(1).any(1).nonzero() * _STRIP_PX // output.shape[axis]
    if not len(touched):
        return _STRIP_PX
    return max(start - int(touched.min()), int(touched.max()) + 1 - start - stride, 0) + stride - 1


def _tiles_agree(run: _Run, strip: torch.Tensor, whole: torch.Tensor, stride: int, reach: int) -> bool:
    part, zoom = run(strip[..., stride : -2 * stride]), whole.shape[3] // _STRIP_PX
    inner = slice(reach * zoom, part.shape[3] - reach * zoom)
    return bool((part[..., inner] - whole[..., stride * zoom :][..., inner]).abs().max() <= _TOLERANCE * whole.std())


@torch.no_grad()
def measure_geometry(network: nn.Module, run: _Run, in_channels: int) -> Geometry:
    """The stride and reach of ``run``, which calls ``network`` in evaluation mode, from a few long, thin images.

    >>> network = torch.nn.Conv2d(1, 1, 7, padding=3)
    >>> measure_geometry(network, network, 1)
    Geometry(stride=1, reach=3)
    """
    for rows in (96, 384):
        strip = torch.randn(1, in_channels, rows, _STRIP_PX, generator=torch.Generator().manual_seed(0))
        try:
            whole, steps = feature_steps(network, run, strip)
        except (RuntimeError, ValueError, AssertionError):
            continue
        stride = math.lcm(*steps)
        reach = max(_reach_along(run, strip, 3, stride), _reach_along(run, strip.mT, 2, stride))
        local = 2 * reach + 4 * stride < _STRIP_PX and _tiles_agree(run, strip, whole, stride, reach)
        return Geometry(stride, reach if local else None)
    return Geometry(1, None)
