"""Telling glass from tissue, on dark and on bright backgrounds.

Tissue that is taken for glass vanishes from the result, whereas glass that is taken for tissue only costs time.
So an area is glass only on positive evidence: it lies at one end of the slide's brightness, has no texture beyond
noise, and forms a peak of its own. The tolerance follows the noise and not the contrast, which keeps faint tissue.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_vstain.slides.overview import Overview

_MIN_CELLS = 4
_MAX_DUST_CELLS = 4


@dataclass(frozen=True)
class GlassPrior:
    """What a model's training data says about glass.

    Attributes:
        background: ``dark`` or ``bright``; None where no glass was seen.
        tissue_range: the span of mean brightness in which nearly all tissue lay. Nothing inside it is glass.
    """

    background: str | None = None
    tissue_range: Sequence[float] | None = None


def _flat_peak(view: Overview, among: np.ndarray, bright: bool, dtype: np.dtype) -> np.ndarray | None:
    """The cells of the untextured peak at one end of the brightness of ``among``, if there is one."""
    if among.sum() < _MIN_CELLS:
        return None
    outward = view.mean.mean(axis=0) * (1 if bright else -1)
    count = max(_MIN_CELLS, int(among.sum()) // 200)
    cells = among & (outward >= np.partition(outward[among], -count)[-count])
    span, rounding = view.high - view.low, 0.0 if dtype.kind == "f" else 0.75
    for _ in range(3):  # Start from the most extreme cells, and settle on the middle of their peak.
        level, texture = (np.median(values[:, cells], axis=1)[:, None, None] for values in (view.mean, span))
        tolerance = 1.5 * texture + 0.012 * np.abs(level) + rounding + 1e-12
        distance = (np.maximum(view.high - level, level - view.low) / tolerance).max(axis=0)
        cells = among & (distance <= 1)
        if cells.sum() < _MIN_CELLS:
            return None
    compression_ripple = 4.0 if dtype == np.uint8 else 0.0
    noise = np.median(view.noise[:, cells], axis=1)
    textured = (texture.ravel() > np.maximum(2 * noise, compression_ripple)).any()
    beside = among & ~cells & ((np.abs(view.mean - level) / tolerance).max(axis=0) <= 2)
    return None if textured or beside.sum() > cells.sum() else cells


def _dark_glass(view: Overview, dtype: np.dtype, prior: GlassPrior) -> np.ndarray | None:
    cells = _flat_peak(view, np.ones(view.mean.shape[1:], bool), False, dtype)
    if cells is None:
        return None
    brightness = view.mean.mean(axis=0)
    level = np.median(brightness[cells])
    tissue = 0.0 if cells.all() else float(np.percentile(brightness[~cells], 90))
    if prior.tissue_range:
        if level >= prior.tissue_range[0]:
            return None
        tissue = max(tissue, prior.tissue_range[1])
    return cells if level <= max(tissue / 2, 5 if dtype == np.uint8 else 0) else None


def _bright_glass(view: Overview, dtype: np.dtype, prior: GlassPrior) -> np.ndarray | None:
    if dtype != np.uint8 and prior.background != "bright" and view.mean.shape[0] != 3:
        white = np.iinfo(dtype).max if dtype.kind != "f" else np.inf  # Without colour, only full scale says "lamp".
    else:
        white = 255 if dtype == np.uint8 else 0
    cells = _flat_peak(view, np.ones(view.mean.shape[1:], bool), True, dtype)
    if cells is None:
        return None
    level = np.median(view.mean[:, cells])
    if level < 0.7 * white or (prior.tissue_range and level <= prior.tissue_range[1]):
        return None
    if cells.all() and not white and not prior.tissue_range:
        return None
    if level == 255 and len(view.mean) == 3:  # Pure white is unscanned area; the real glass may lie just below it.
        scanned = _flat_peak(view, ~cells, True, dtype)
        colour = np.zeros(3) if scanned is None else np.median(view.mean[:, scanned], axis=1)
        if scanned is not None and colour.min() >= 225 and np.ptp(colour) <= 4:
            return view.low.min(axis=0) >= view.low[:, scanned].min()
    return cells


def _dust(view: Overview, glass: np.ndarray) -> np.ndarray:
    """Specks that are both tiny and far fainter than the slide's tissue. Real glass is strewn with them."""
    level = np.median(view.mean[:, glass], axis=1)[:, None, None]
    contrast = np.maximum(view.high - level, level - view.low).max(axis=0)
    pieces, count = ndimage.label(~glass, np.ones((3, 3)))
    small = np.bincount(pieces.ravel()) <= _MAX_DUST_CELLS
    substantial = ~glass & ~small[pieces]
    if not substantial.any():
        return np.zeros_like(glass)
    faint = ndimage.maximum(contrast, pieces, np.arange(count + 1)) < np.median(contrast[substantial]) / 3
    return (small & faint)[pieces]


def find_glass(view: Overview, dtype: np.dtype, prior: GlassPrior) -> tuple[np.ndarray, str | None]:
    """Which cells are glass, and whether that is ``dark`` or ``bright``; None if there is none."""
    best: tuple[np.ndarray, str | None] = np.zeros(view.mean.shape[1:], bool), None
    for background, find in (("dark", _dark_glass), ("bright", _bright_glass)):
        cells = find(view, dtype, prior) if prior.background in (None, background) else None
        if cells is not None and cells.sum() > best[0].sum():
            best = cells, background
    return best if best[1] is None else (best[0] | _dust(view, best[0]), best[1])
