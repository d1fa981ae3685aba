"""Scores of labelled nuclei. None depends on how the nuclei are numbered."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from monai_vstain.transforms import renumber


class Overlaps(NamedTuple):
    """Every pair of a true and a predicted nucleus that share pixels, and every nucleus's area; indices from 0."""

    true: np.ndarray
    predicted: np.ndarray
    shared: np.ndarray
    union: np.ndarray
    true_areas: np.ndarray
    predicted_areas: np.ndarray

    @classmethod
    def of(cls, predicted: np.ndarray, true: np.ndarray) -> Overlaps:
        """Of two label images; index i stands for the i-th smallest label."""
        if predicted.shape != true.shape:
            raise ValueError(f"label images must have one shape, got {predicted.shape} and {true.shape}.")
        a, b = renumber(np.asarray(true)).ravel(), renumber(np.asarray(predicted)).ravel()
        areas, both, span = (np.bincount(a)[1:], np.bincount(b)[1:]), (a > 0) & (b > 0), int(b.max()) + 1
        pairs, shared = np.unique(a[both].astype(np.int64) * span + b[both], return_counts=True)
        i, j = pairs // span - 1, pairs % span - 1
        return cls(i, j, shared, areas[0][i] + areas[1][j] - shared, *areas)

    def one_to_one(self, min_iou: float) -> tuple[np.ndarray, np.ndarray]:
        """The (true, predicted) indices of as many disjoint pairs as overlap by ``min_iou``, the best among those."""
        iou, rows, columns = self.shared / self.union, len(self.true_areas), len(self.predicted_areas)
        good = iou >= min_iou
        costs = sparse.csr_array((2 - iou[good], (self.true[good], self.predicted[good])), (rows, columns))
        # Each true nucleus may stay single, at a price above any pair's.
        true, predicted = min_weight_full_bipartite_matching(
            sparse.hstack([costs, sparse.eye_array(rows) * 1e3]).tocsr()
        )
        return true[predicted < columns], predicted[predicted < columns]


def _aji(pairs: Overlaps) -> float:
    # By falling overlap, with ties settled by size and not by number; then the first pair of each true nucleus.
    order = np.lexsort((pairs.union, -pairs.shared / pairs.union, pairs.true))
    best = order[np.unique(pairs.true[order], return_index=True)[1]]
    unmatched = (
        np.delete(pairs.true_areas, pairs.true[best]).sum()
        + np.delete(pairs.predicted_areas, pairs.predicted[best]).sum()
    )
    return float(pairs.shared[best].sum() / (pairs.union[best].sum() + unmatched))


def score_instances(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Dice, AJI (Kumar et al., 2017), panoptic quality, and detection F1 at an IoU above 0.5.

    All are NaN where neither (H, W) label image has a nucleus, so that such images can be counted apart.

    >>> score_instances(np.array([[1, 1, 0, 0]]), np.array([[1, 1, 0, 2]]))["dice"]
    0.8
    """
    pairs = Overlaps.of(predicted, true)
    nuclei = len(pairs.true_areas) + len(pairs.predicted_areas)
    if not nuclei:
        return dict.fromkeys(("dice", "aji", "pq", "f1"), math.nan)
    iou = pairs.shared / pairs.union
    return {
        "dice": float(2 * pairs.shared.sum() / (pairs.true_areas.sum() + pairs.predicted_areas.sum())),
        "aji": _aji(pairs),
        "pq": float(2 * iou[iou > 0.5].sum() / nuclei),
        "f1": float(2 * (iou > 0.5).sum() / nuclei),
    }
