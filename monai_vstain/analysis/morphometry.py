"""Measuring labelled nuclei."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from monai.config import KeysCollection
from monai.transforms import MapTransform, Transform
from scipy.spatial import KDTree

from monai_vstain.transforms import renumber

SHAPE_COLUMNS = ("y", "x", "area", "major_axis", "minor_axis")


def shapes_of(labels: np.ndarray, pixel: Sequence[float] = (1.0, 1.0)) -> np.ndarray:
    """(N, 5) ``SHAPE_COLUMNS`` of labels 1 to N, in the units of ``pixel``: a pixel's (height, width).

    The centre is measured from the image's corner; the axes are those of the ellipse with the same second moments.
    """
    # Sums over runs of equal pixels along the rows, of which there are far fewer than pixels.
    changes = np.ones(labels.shape, bool)
    np.not_equal(labels[:, 1:], labels[:, :-1], out=changes[:, 1:])
    starts = np.flatnonzero(changes)
    runs = np.stack([labels.take(starts).astype(int) - 1, np.diff(starts, append=labels.size), starts])
    number, length, starts = runs[:, runs[0] >= 0]
    rows, columns = np.divmod(starts, labels.shape[1])
    y, x, count = (rows + 0.5) * pixel[0], (columns + length / 2) * pixel[1], np.bincount(number, length)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(number, values * length) / count

    centre_y, centre_x = mean(y), mean(x)
    y, x = y - centre_y[number], x - centre_x[number]
    down, across = mean(y * y), mean(x * x + (length**2 - 1) / 12 * pixel[1] ** 2)
    middle, offset = (down + across) / 2, np.hypot((down - across) / 2, mean(x * y))
    axes = 4 * np.sqrt(np.maximum([middle + offset, middle - offset], 0))
    return np.column_stack([centre_y, centre_x, count * pixel[0] * pixel[1], *axes])


def neighbour_distances(centres: np.ndarray) -> np.ndarray:
    """From each of (N, 2) centres to the nearest other; NaN for a nucleus that is alone."""
    return KDTree(centres).query(centres, k=[2])[0][:, 0] if len(centres) > 1 else np.full(len(centres), np.nan)


def summary_of(areas: np.ndarray, distances: np.ndarray, tissue_area: float, in_um: bool) -> dict[str, float]:
    """Count, density, mean area and mean distance to the nearest neighbour, with units in their names.

    What cannot be measured is NaN, never zero: a distance of zero would read as the densest tissue of all.
    """
    length, million = ("um", "mm2") if in_um else ("px", "mpx")
    return {
        "count": len(areas),
        f"density_per_{million}": len(areas) / tissue_area * 1e6 if tissue_area else math.nan,
        f"mean_area_{length}2": float(areas.mean()) if len(areas) else math.nan,
        f"mean_neighbour_{length}": float(distances.mean()) if len(distances) else math.nan,
    }


class MeasureNuclei(Transform):
    """From (H, W) or (1, H, W) labels to a table with a row per nucleus, in the order of their labels.

    Its columns are ``SHAPE_COLUMNS`` and ``neighbour``, in µm if ``mpp`` is given, and otherwise in pixels.
    """

    def __init__(self, mpp: float | None = None) -> None:
        self.mpp = mpp

    def __call__(self, labels: Any) -> pd.DataFrame:
        labels = np.asarray(labels)
        if labels.shape[:-2] not in ((), (1,)) or labels.ndim < 2:
            raise ValueError(f"labels must be (H, W) or (1, H, W), got {labels.shape}.")
        shapes = shapes_of(renumber(labels.reshape(labels.shape[-2:])), [self.mpp or 1.0] * 2)
        return pd.DataFrame(shapes, columns=SHAPE_COLUMNS).assign(neighbour=neighbour_distances(shapes[:, :2]))


class Morphometry(Transform):
    """From a tile's labels to :func:`summary_of` its nuclei, with the whole tile as tissue.

    >>> Morphometry(mpp=0.5)(np.pad(np.ones((4, 4), int), 2))["mean_area_um2"]
    4.0
    """

    def __init__(self, mpp: float | None = None) -> None:
        self.mpp = mpp

    def __call__(self, labels: Any) -> dict[str, float]:
        table, area = MeasureNuclei(self.mpp)(labels), math.prod(labels.shape) * (self.mpp or 1.0) ** 2
        return summary_of(table["area"].to_numpy(), table["neighbour"].to_numpy(), area, self.mpp is not None)


class Morphometryd(MapTransform):
    """Dictionary form of :class:`Morphometry`. It adds ``KEY_morphometry``, and keeps the labels."""

    def __init__(self, keys: KeysCollection, mpp: float | None = None, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.measure = Morphometry(mpp)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{f"{key}_morphometry": self.measure(data[key]) for key in self.key_iterator(data)}}
