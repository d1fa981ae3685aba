"""Scoring predicted fluorescence against the real channels, pixel by pixel and cell by cell.

Values are shares of each channel's range in training, and the real image is aligned by block matching first. For each
CHANNEL there are ``correlation_CHANNEL``, ``ssim_CHANNEL`` and ``error_CHANNEL``, on tissue. ``cells_both_CHANNEL``,
``cells_false_CHANNEL`` and ``cells_missed_CHANNEL`` count the cells that are positive in both, in the virtual stain
alone, and in the real one alone. ``marker_r``, ``marker_ssim``, ``marker_error`` and ``cells_f1`` are means over
channels.

A cell is a nucleus with 2 µm around it. Nuclei are found in a real channel named like DAPI or Hoechst, else in an
input that is a stain, else in such a channel of the input. Without any, squares of 10 µm stand in. A cell is positive
where a quarter of it is above the channel's Otsu threshold in the training tissue.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from skimage.segmentation import expand_labels

from monai_vstain.analysis import ClassicalNuclei, glass_colour
from monai_vstain.metrics.markers import cell_agreement, cell_centres, cell_levels, marker_scores, positive_cells
from monai_vstain.registration import apply_flow, estimate_flow
from monai_vstain.transforms import Target, renumber, unit_range
from monai_vstain.transforms.beer_lambert import NUCLEAR_DYES

_RIM_UM, _SQUARE_UM, _USUAL_MPP = 2.0, 10.0, 0.5
_HAEMATOXYLIN = np.array([1.3, 1.4, 0.6], np.float32)[:, None, None]
_MEANS = {"marker_r": "correlation", "marker_ssim": "ssim", "marker_error": "error", "cells_f1": "cells_f1"}

Finder = Callable[[np.ndarray, float | None, Sequence[float]], np.ndarray]
"""From a (3, H, W) brightfield stain in [0, 1], its pixel size and its glass to the labels of its nuclei."""


class Cells(NamedTuple):
    """Of one field: what its cells were ``found_in``, their (N, 2) ``centres``, and their (channels, N) levels."""

    found_in: str
    centres: np.ndarray
    virtual: np.ndarray
    real: np.ndarray


def _nuclear(channels: np.ndarray, names: tuple[str, ...]) -> np.ndarray | None:
    """The channel that is named like a nuclear dye, painted as haematoxylin."""
    for values, name in zip(channels, names, strict=True):
        if NUCLEAR_DYES.search(name):
            low, high = np.percentile(values, [1, 99.5])
            return np.exp(-_HAEMATOXYLIN * ((values - low) / max(high - low, 1e-9)).clip(0, 1).astype(np.float32))
    return None


def find_cells(
    real: np.ndarray,
    target: Target,
    scan: np.ndarray,
    names: tuple[str, ...] | None,
    find: Finder | None,
    mpp: float | None,
) -> tuple[np.ndarray, str]:
    """The labels of a field's cells, and what those are. ``names`` are the input's channels; None if it is a stain."""
    images = {
        "nuclei of the real stain": lambda: _nuclear(real, tuple(target.channel_names)),
        "nuclei of the input": lambda: unit_range(scan).clip(0, 1) if names is None else _nuclear(scan, names),
    }
    for source, image in images.items():
        if (pixels := image()) is not None:
            white = glass_colour(pixels[:, ::2, ::2]).tolist()
            nuclei = find(pixels, mpp, white) if find else ClassicalNuclei(mpp, white)(pixels)
            return expand_labels(nuclei, _RIM_UM / (mpp or _USUAL_MPP)), source
    rows, columns = np.indices(real.shape[1:]) // max(round(_SQUARE_UM / (mpp or _USUAL_MPP)), 2)
    return rows * (columns.max() + 1) + columns + 1, f"squares of {_SQUARE_UM:g} µm, as no nuclei could be told"


def align_markers(virtual: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``real`` moved onto ``virtual``, and the flow that does so."""
    flow = estimate_flow(virtual, real)
    return apply_flow(real, flow).clip(0, 1), flow


def compare_markers(
    virtual: np.ndarray, aligned: np.ndarray, target: Target, tissue: np.ndarray, cells: np.ndarray | None = None
) -> tuple[dict[str, float], Cells | None]:
    """The scores of two (channels, H, W) images in [0, 1], and the levels of their ``cells`` if those are given."""
    shown = [n for n in range(target.channels) if target.white[n] > target.black[n]]
    each = {n: marker_scores(virtual[n], aligned[n], target.positive[n], tissue) for n in shown}
    found = None
    if cells is not None:
        cells = renumber(cells * tissue)
        found = Cells("", cell_centres(cells), cell_levels(virtual, cells), cell_levels(aligned, cells))
        for n in shown:
            counts = positive_cells(found.virtual[n] > target.positive[n], found.real[n] > target.positive[n])
            each[n] |= {f"cells_{name}": count for name, count in counts.items()}
            each[n]["cells_f1"] = cell_agreement(list(counts.values()))["f1"]
    scores = {f"{name}_{target.labels[n]}": value for n, own in each.items() for name, value in own.items()}
    for mean, name in _MEANS.items():
        if values := [own[name] for own in each.values() if name in own]:
            scores[mean] = float(np.nanmean(values)) if np.isfinite(values).any() else math.nan
    return scores, found


def channel_scores(table: pd.DataFrame, label: str, prefix: str = "") -> dict[str, float]:
    """One channel's mean scores over the fields of ``table``, and the agreement of all their cells together."""
    counts = {name: int(table[f"{prefix}cells_{name}_{label}"].sum()) for name in ("both", "false", "missed")}
    cells = {f"cells_{name}": value for name, value in (counts | cell_agreement(list(counts.values()))).items()}
    return {name: float(table[f"{prefix}{name}_{label}"].mean()) for name in ("correlation", "ssim", "error")} | cells


def channel_quality(table: pd.DataFrame, label: str) -> dict[str, float | None]:
    """What a channel's verdict rests on: its correlation as ``agreement``, and how its positive ``cells`` fare."""
    found = channel_scores(table, label)
    shares = {"agreement": found["correlation"], "recall": found["cells_recall"], "precision": found["cells_precision"]}
    known = {name: round(value, 4) if math.isfinite(value) else None for name, value in shares.items()}
    return known | {"cells": found["cells_both"] + found["cells_missed"]}


def marker_selection_score(means: Mapping[str, float]) -> float:
    """One number to choose a model by, on the scale of a stain's. Each channel counts alike, however rare it is."""
    each = [value for name, value in means.items() if name.startswith("correlation_") and math.isfinite(value)]
    return 20 * float(np.mean(each or [0])) - 20 * means.get("marker_error", 0) - 0.2 * means["drift_px"]
