"""A small network that tells, from a model's input alone, whether some fault has changed its stain."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from monai_vstain.analysis.trust.gauges import PIECE_PX
from monai_vstain.analysis.trust.trials import Sample

TILE_PX = 128
_WIDTHS, _HIDDEN = (16, 32, 48), 96
_QUANTILE, _MOST_TILES = 0.7, 96
_LEAST_LIMIT = math.log(1.25)


def tile_corners(sample: Sample, step: int = 1) -> tuple[np.ndarray, int]:
    """The (tiles, 2) corners in pixels of squares that tissue mostly fills, every ``step`` pieces, and their side."""
    pieces = min(TILE_PX // PIECE_PX, *sample.tissue.shape)
    windows = np.lib.stride_tricks.sliding_window_view(sample.tissue, (pieces, pieces))[::step, ::step]
    return np.argwhere(windows.mean(axis=(2, 3)) > 0.5) * step * PIECE_PX, pieces * PIECE_PX


class HarmCritic(nn.Module):
    """From scaled (B, C, H, W) tiles to the log odds that their stain is harmed.

    The gauges describe a scan by fixed measures, in which tissue may vary more than a fold or glare changes it. This
    learns its own, from the mean strength of its filters at each scale.

    Attributes:
        limit: the :meth:`score` above which a slide does not fit.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        first, steps = nn.Conv2d(channels, _WIDTHS[0], 4, 2), (nn.Conv2d(a, b, 3, 2) for a, b in pairwise(_WIDTHS))
        self.levels = nn.ModuleList([first, *steps, nn.Conv2d(_WIDTHS[-1], _WIDTHS[-1], 3)])
        self.head = nn.Sequential(nn.Linear(sum(_WIDTHS) + _WIDTHS[-1], _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, 1))
        self.limit = _LEAST_LIMIT
        with torch.no_grad():
            for weight in self.levels.parameters():
                nn.init.kaiming_normal_(weight) if weight.ndim > 1 else weight.zero_()
            edges = first.weight[3:]  # Most filters start blind to brightness, which would drown their texture.
            edges.sub_(edges.mean(dim=(2, 3), keepdim=True)).mul_(2)

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        features, strengths = tiles.contiguous(memory_format=torch.channels_last), []
        for level in self.levels:
            features = level(features).relu_()
            strengths.append(features.mean(dim=(2, 3)))
        return self.head(torch.cat(strengths, dim=1).add(0.02).log() + 1.5)[:, 0]

    @torch.inference_mode()
    def score(self, samples: Sequence[Sample]) -> float:
        """The log odds that about a third of the samples' tiles exceed."""
        odds = []
        for sample in samples:
            corners, side = tile_corners(sample, TILE_PX // PIECE_PX)
            corners = corners[:: math.ceil(len(corners) * len(samples) / _MOST_TILES) or 1]
            if tiles := [sample.scale(sample.pixels[:, y : y + side, x : x + side]) for y, x in corners]:
                odds += self(torch.stack(tiles)).nan_to_num(1e3).tolist()
        return float(np.quantile(odds, _QUANTILE)) if odds else -1e3

    def allow(self, sound: Sequence[Sequence[Sample]]) -> None:
        """Raise the limit until nine in ten of these slides pass, which it did not learn from."""
        self.limit = max(float(np.quantile([self.score(samples) for samples in sound] or [0], 0.9)), _LEAST_LIMIT)

    def as_data(self) -> dict[str, Any]:
        """As ``model.json`` stores it: the weights as little-endian float16 in Base64."""
        weights = parameters_to_vector(self.parameters()).detach().numpy().astype("<f2")
        return {"limit": round(self.limit, 3), "weights": base64.b64encode(weights.tobytes()).decode()}

    @classmethod
    def from_data(cls, data: Mapping[str, Any], channels: int) -> HarmCritic:
        """The inverse of :meth:`as_data`. Damaged data raises ``ValueError``, ``KeyError`` or ``TypeError``."""
        with torch.random.fork_rng([]):
            critic = cls(channels).requires_grad_(False)
        weights, critic.limit = np.frombuffer(base64.b64decode(data["weights"]), "<f2"), float(data["limit"])
        if (
            len(weights) != sum(map(torch.numel, critic.parameters()))
            or not np.isfinite(np.r_[weights, critic.limit]).all()
        ):
            raise ValueError("its critic's weights are damaged")
        vector_to_parameters(torch.from_numpy(weights.astype(np.float32)), critic.parameters())
        return critic
