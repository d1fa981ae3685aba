"""Inception v3 up to its pooled features, with the layer names of the ImageNet weights."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.networks.pretrained import load_pretrained

INCEPTION_V3 = "timm/inception_v3.tv_in1k"

_Kernel = int | tuple[int, int]
_Step = tuple[str, int, _Kernel]
_ROW, _COLUMN = (1, 7), (7, 1)


def _unit(in_channels: int, width: int, kernel: _Kernel, stride: int = 1, padded: bool = True) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, width, kernel, stride, "same" if padded else 0, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(width, eps=1e-3), act=nn.ReLU(inplace=True)))


class _Mixed(nn.Module):
    """Branches side by side, then a pooled one.

    Args:
        in_channels: of the block.
        branches: by name, each one's (suffix, width, kernel) in order. A step whose suffix ends in ``b`` runs beside
            the one before it.
        pooled: the pooled branch's width. With 0, the block halves the size, and that branch is a plain maximum.
    """

    def __init__(self, in_channels: int, branches: Mapping[str, Sequence[_Step]], pooled: int) -> None:
        super().__init__()
        self.paths = [[name + suffix for suffix, _, _ in steps] for name, steps in branches.items()]
        for path, steps in zip(self.paths, branches.values(), strict=True):
            source = width_before = in_channels
            for name, (suffix, width, kernel) in zip(path, steps, strict=True):
                source = source if suffix.endswith("b") else width_before
                halving = not pooled and name == path[-1]
                self.add_module(name, _unit(source, width, kernel, 1 + halving, not halving))
                width_before = width
        self.branch_pool = _unit(in_channels, pooled, 1) if pooled else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        ends = []
        for path in self.paths:
            source = result = x
            for name in path:
                if name.endswith("b"):
                    ends.append(result)
                else:
                    source = result
                result = self.get_submodule(name)(source)
            ends.append(result)
        ends.append(self.branch_pool(F.avg_pool2d(x, 3, 1, 1)) if self.branch_pool else F.max_pool2d(x, 3, 2))
        return torch.cat(ends, dim=1)


def _chain(*steps: tuple[int, _Kernel]) -> list[_Step]:
    return [(f"_{number}" if len(steps) > 1 else "", *step) for number, step in enumerate(steps, 1)]


def _blocks() -> dict[str, _Mixed]:
    twice = _chain((64, 1), (96, 3), (96, 3))
    fine = {"branch1x1": _chain((64, 1)), "branch5x5": _chain((48, 1), (64, 5)), "branch3x3dbl": twice}
    blocks = {f"5{k}": _Mixed(a, fine, b) for k, a, b in zip("bcd", (192, 256, 288), (32, 64, 64), strict=True)}
    blocks["6a"] = _Mixed(288, {"branch3x3": _chain((384, 3)), "branch3x3dbl": twice}, 0)
    for k, n in zip("bcde", (128, 160, 160, 192), strict=True):
        middle = {
            "branch1x1": _chain((192, 1)),
            "branch7x7": _chain((n, 1), (n, _ROW), (192, _COLUMN)),
            "branch7x7dbl": _chain((n, 1), (n, _COLUMN), (n, _ROW), (n, _COLUMN), (192, _ROW)),
        }
        blocks[f"6{k}"] = _Mixed(768, middle, 192)
    long = _chain((192, 1), (192, _ROW), (192, _COLUMN), (192, 3))
    blocks["7a"] = _Mixed(768, {"branch3x3": _chain((192, 1), (320, 3)), "branch7x7x3": long}, 0)
    coarse: dict[str, Sequence[_Step]] = {
        "branch1x1": _chain((320, 1)),
        "branch3x3": [("_1", 384, 1), ("_2a", 384, (1, 3)), ("_2b", 384, (3, 1))],
        "branch3x3dbl": [("_1", 448, 1), ("_2", 384, 3), ("_3a", 384, (1, 3)), ("_3b", 384, (3, 1))],
    }
    return blocks | {"7b": _Mixed(1280, coarse, 192), "7c": _Mixed(2048, coarse, 192)}


class InceptionFeatures(nn.Module):
    """A frozen ImageNet Inception v3, from (B, 3, H, W) in [0, 1], resized to 299 px, to a list of its last map.

    These are not the weights of the original FID code, so its scores cannot be set beside published ones.

    Args:
        weights_file: the weights; by default they come from the model hub.
    """

    def __init__(self, weights_file: Path | str | None = None) -> None:
        super().__init__()
        layers: dict[str, nn.Module] = {
            "Conv2d_1a_3x3": _unit(3, 32, 3, 2, padded=False),
            "Conv2d_2a_3x3": _unit(32, 32, 3, padded=False),
            "Conv2d_2b_3x3": _unit(32, 64, 3),
            "Pool1": nn.MaxPool2d(3, 2),
            "Conv2d_3b_1x1": _unit(64, 80, 1),
            "Conv2d_4a_3x3": _unit(80, 192, 3, padded=False),
            "Pool2": nn.MaxPool2d(3, 2),
            **{f"Mixed_{name}": block for name, block in _blocks().items()},
        }
        self.layers = nn.Sequential(OrderedDict(layers))
        load_pretrained(self.layers, INCEPTION_V3, weights_file)
        self.requires_grad_(False).eval()

    def forward(self, rgb: torch.Tensor) -> list[torch.Tensor]:
        return [self.layers(F.interpolate(rgb, size=299, mode="bilinear", antialias=True) * 2 - 1)]
