"""Whether a generated image has the real one's nuclei."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from monai_vstain.metrics import Overlaps
from monai_vstain.transforms import renumber

MIN_IOU = 0.1
"""Nuclei match from this overlap on: the question is whether a nucleus is there, and sizes are compared apart."""


def _without(labels: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    kept = np.arange(labels.max() + 1, dtype=labels.dtype)
    kept[numbers] = 0
    return kept.take(labels)


class NucleiAgreement(NamedTuple):
    """Label images of both images' nuclei, and of those that the other lacks after matching them one to one.

    >>> NucleiAgreement.of(np.array([[1, 0, 0]]), np.array([[1, 0, 2]])).scores()["nuclei_recall"]
    0.5
    """

    real: np.ndarray
    virtual: np.ndarray
    missing: np.ndarray
    invented: np.ndarray

    @classmethod
    def of(cls, virtual: np.ndarray, real: np.ndarray) -> NucleiAgreement:
        """From the (H, W) labels of two aligned images."""
        virtual, real = renumber(virtual), renumber(real)
        in_real, in_virtual = Overlaps.of(virtual, real).one_to_one(MIN_IOU)
        return cls(real, virtual, _without(real, in_real + 1), _without(virtual, in_virtual + 1))

    def scores(self, mpp: float | None = None) -> dict[str, float]:
        """Counts, mean areas (µm² with ``mpp``, else px²) and recall, precision and F1; NaN where undefined."""
        counts = {
            name: int(np.count_nonzero(np.bincount(labels[labels > 0]))) for name, labels in self._asdict().items()
        }
        total = counts["real"] + counts["virtual"]
        return {
            **{f"nuclei_{name}": count for name, count in counts.items()},
            **{
                f"nuclei_area_{name}": float((labels > 0).sum() / counts[name] * (mpp or 1) ** 2)
                if counts[name]
                else math.nan
                for name, labels in (("real", self.real), ("virtual", self.virtual))
            },
            "nuclei_recall": 1 - counts["missing"] / counts["real"] if counts["real"] else math.nan,
            "nuclei_precision": 1 - counts["invented"] / counts["virtual"] if counts["virtual"] else math.nan,
            "nuclei_f1": 1 - (counts["missing"] + counts["invented"]) / total if total else math.nan,
        }
