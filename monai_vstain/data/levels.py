"""The grey levels of glass and nuclei, found from unpaired images."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from skimage.filters import threshold_multiotsu

from monai_vstain.transforms import PrepareLabelFree

GLASS_GREY = 250.0
"""A prepared input is glass above this."""
_CLIPPED, _SMOOTH_PX, _WIDER_THAN_NUCLEI_PX = 0.1, 5, 41


class GlassLevel(NamedTuple):
    """Glass lies around ``level``, and tissue begins at ``edge``."""

    level: float
    edge: float

    @property
    def bright(self) -> bool:
        return self.level > self.edge

    def covers(self, brightness: np.ndarray) -> np.ndarray:
        return brightness > self.edge if self.bright else brightness < self.edge


def pool_glass_level(brightness: np.ndarray, glass: np.ndarray) -> GlassLevel | None:
    """From the brightness of cells of many images, and whether each one's survey found it to be ``glass``."""
    if not glass.any() or glass.all():
        return None
    middle, level = float(np.median(brightness[~glass])), float(np.median(brightness[glass]))
    inner = np.percentile(brightness[glass], 10 if level > middle else 90)
    margin = np.clip(abs(inner - level) / (abs(middle - level) + 1e-12), 0.05, 0.3)
    return GlassLevel(level, float(level + margin * (middle - level)))


def fit_preparation(
    patches: np.ndarray, glass: GlassLevel | None, invert: bool, steps: Collection[str]
) -> PrepareLabelFree:
    """Fit to (N, C, H, W) scaled patches, in whose units ``glass`` is. ``steps`` are those of ``--preprocess``."""
    clipped = _CLIPPED if "contrast" in steps else 0
    low, high = np.percentile(patches, [clipped, 100 - clipped], axis=(0, 2, 3))
    if glass and glass.bright != invert and "contrast" in steps:
        on_glass = patches.transpose(1, 0, 2, 3)[:, glass.covers(patches.mean(axis=1))]
        if on_glass.size:
            (high if glass.bright else low)[:] = np.median(on_glass, axis=1)
    high = np.maximum(high, low + 1e-3)
    ramp = None
    if glass and "background" in steps:
        greys = (np.array([2 * glass.edge - glass.level, glass.edge]) - low.mean()) / (high - low).mean()
        greys = (1 - greys if invert else greys).clip(0.02, 0.98)
        ramp = greys.tolist() if greys[0] != greys[1] else None
    width = {"glass_px": _WIDER_THAN_NUCLEI_PX} if ramp and ramp[1] < ramp[0] else {}
    return PrepareLabelFree(low.tolist(), high.tolist(), invert, "denoise" in steps, ramp, **width)


def smooth_grey(images: torch.Tensor | np.ndarray) -> np.ndarray:
    """The grey levels, from 0 to 255, of (..., C, H, W) in [0, 1], averaged over 5 px so that grain does not count."""
    grey = torch.as_tensor(images).mean(dim=-3, keepdim=True)
    return 255 * F.avg_pool2d(grey, _SMOOTH_PX, 1, _SMOOTH_PX // 2, count_include_pad=False).squeeze(-3).numpy()


def stain_glass_grey(background: Sequence[int]) -> float:
    """A stain is glass above this."""
    return 0.9 * float(np.mean(background))


def fit_thresholds(inputs: np.ndarray, stains: np.ndarray, background: Sequence[int]) -> list[float]:
    """The grey levels below which prepared inputs and stains show nuclei, from :func:`smooth_grey` of each.

    The stain's parts the darkest of three classes by Otsu's method. The input's takes the same share of its tissue.
    """
    counts, edges = np.histogram(stains, 128, (0, 256))
    darkest = (
        threshold_multiotsu(hist=(counts, edges[1:]))[0] if np.count_nonzero(counts) > 2 else np.median(stains) + 1
    )
    share = (stains < darkest).sum() / max((stains < stain_glass_grey(background)).sum(), 1)
    tissue = inputs[inputs < GLASS_GREY]
    level = np.quantile(tissue if tissue.size else inputs, min(share, 1))
    return np.clip([level, darkest], 1, GLASS_GREY - 1).round(1).tolist()


def fit_tone_map(inputs: np.ndarray, stains: np.ndarray, knots: int = 33) -> list[list[float]]:
    """Histogram matching: for evenly spaced greys of the input, the stain's colour at the same rank.

    Args:
        inputs: prepared, (N, C, H, W).
        stains: (N, 3, H, W).
        knots: the number of greys.
    """
    greys, colours = np.sort(inputs.mean(axis=1), axis=None), stains.transpose(0, 2, 3, 1).reshape(-1, 3)
    ranked = np.stack([part.mean(axis=0) for part in np.array_split(colours[colours.sum(axis=1).argsort()], 200)])
    levels = np.linspace(0, 1, knots)
    ranks = (greys.searchsorted(levels, "left") + greys.searchsorted(levels, "right")) / 2 / len(greys)
    return ranked[np.minimum((ranks * len(ranked)).astype(int), len(ranked) - 1)].astype(float).round(4).tolist()
