"""The scores of one field of predicted fluorescence, channel by channel."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from monai_vstain.metrics.stain import pearson, ssim_map

_LEAST_SHOWN_PX, _BRIGHT_PART = 16, 0.75


def marker_scores(virtual: np.ndarray, aligned: np.ndarray, positive: float, tissue: np.ndarray) -> dict[str, float]:
    """Pearson's ``correlation``, ``ssim`` and the mean absolute ``error`` of one (H, W) channel in [0, 1], on tissue.

    Where neither image shows the marker, which starts at ``positive``, there is only noise to correlate, and that
    score is NaN. A flat image beside one that shows it gets 0.

    >>> real, tissue = np.tile(np.float32([0, 0, 0.8, 0.8]), (16, 4)), np.ones((16, 16), bool)
    >>> [round(marker_scores(guess, real, 0.5, tissue)["correlation"], 2) for guess in (real / 2, real * 0)]
    [1.0, 0.0]
    """
    a, b, inner = virtual[tissue], aligned[tissue], tissue[5:-5, 5:-5]
    shown = max((a > positive).sum(), (b > positive).sum()) >= _LEAST_SHOWN_PX
    return {
        "correlation": float(np.nan_to_num(pearson(a, b))) if shown else math.nan,
        "ssim": float(ssim_map(virtual[None], aligned[None])[0][inner].mean()) if inner.any() else math.nan,
        "error": float(np.abs(a - b).mean()),
    }


def cell_levels(image: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """(channels, cells): the upper quartile of each labelled cell, which a marker on its membrane alone also raises.

    >>> cell_levels(np.array([[[0.0, 0.1, 0.9, 0.2]]]), np.array([[1, 1, 1, 0]])).tolist()
    [[0.9]]
    """
    inside = cells > 0
    labels, sizes = cells[inside], np.bincount(cells[inside])[1:]
    places = np.cumsum(sizes) - sizes + (sizes * _BRIGHT_PART).astype(int)
    return np.array([values[np.lexsort((values, labels))][places] for values in image[:, inside]])


def cell_centres(cells: np.ndarray) -> np.ndarray:
    """(cells, 2) rows and columns, of labels from 1."""
    return np.reshape(ndimage.center_of_mass(cells > 0, cells, np.arange(1, cells.max() + 1)), (-1, 2))


def positive_cells(virtual: np.ndarray, real: np.ndarray) -> dict[str, int]:
    """How many cells are positive in ``both``, only in the virtual stain (``false``) or the real one (``missed``)."""
    counts = virtual & real, virtual & ~real, ~virtual & real
    return {name: int(cells.sum()) for name, cells in zip(("both", "false", "missed"), counts, strict=True)}


def cell_agreement(counts: Sequence[float]) -> dict[str, float]:
    """``recall``, ``precision`` and ``f1`` from the three counts of :func:`positive_cells`; NaN without such cells.

    >>> cell_agreement([3, 1, 3])
    {'recall': 0.5, 'precision': 0.75, 'f1': 0.6}
    """
    both, false, missed = map(float, counts)
    wholes = {"recall": both + missed, "precision": both + false, "f1": both + (false + missed) / 2}
    return {name: both / whole if whole else math.nan for name, whole in wholes.items()}
