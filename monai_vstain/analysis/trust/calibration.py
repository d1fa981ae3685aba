"""What a model's own data looks like, and how far from it a cell may lie."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from monai_vstain.analysis.trust.signals import CellSignals, feature_count

FORMAT_VERSION = 2
SIGNALS = ("saturated", "out of focus", "unfamiliar", "unsure")
REASONS = (*SIGNALS, "ink")
"""Why a cell is flagged: the most specific signal first, and what the survey found."""
SPOT_STEP = 2

_AXES = {"centre": 2, "whitening": 3, "typical": 1, "limit": 1}
_LEAST_VARIANCE, _CELLS_FOR_TWO = 1e-3, 250
_LEAST_SPAN = np.array([0.05, 0.15, 1.0, 0.03])  # Of each signal, so that very even data does not flag trifles.
_QUANTILE, _DRIFT_QUANTILE = 0.99, 0.95
_MARGIN = np.array([1.25, 1.25, 1.6, 1.6])  # The last two also rise on sound tissue of a rare look.


def _fit_kinds(appearance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres and whitenings of one Gaussian, or of two for a single channel.

    Without colour, one Gaussian spans all that lies between dense tissue and sparse, and with it a wrong exposure.
    Each further one flags more of a sound new slide.
    """
    from sklearn.mixture import GaussianMixture

    kinds = 2 if appearance.shape[1] == feature_count(1) and len(np.unique(appearance, axis=0)) >= _CELLS_FOR_TWO else 1
    mixture = GaussianMixture(kinds, reg_covar=_LEAST_VARIANCE, random_state=0)
    mixture.fit(appearance.repeat(2 if len(appearance) == 1 else 1, axis=0))  # It refuses a single cell.
    return mixture.means_, mixture.precisions_cholesky_


@dataclass(frozen=True)
class TrustCalibration:
    """Turns :class:`CellSignals` into scores: 0 for typical validation tissue, and above 1 for a flag.

    Attributes:
        centre: (kinds, features) the mean appearance of each kind of training tissue.
        whitening: (kinds, features, features) turns a difference from one into standard deviations.
        typical: each signal's median on validation tissue, in the order of ``SIGNALS``.
        limit: where each signal raises its flag.
        every: the step between the spots that are measured; 1 in format version 1.
    """

    centre: np.ndarray
    whitening: np.ndarray
    typical: np.ndarray
    limit: np.ndarray
    every: int = SPOT_STEP

    @classmethod
    def fit(cls, train: CellSignals, val: CellSignals, drifted: Sequence[CellSignals] = ()) -> TrustCalibration:
        """From flat lists of cells; each of ``drifted`` is under one harmless drift, which must raise no flag.

        A limit lies well beyond the 99th percentile of the wider of the first two, or the 95th of any drift.
        """
        familiar = np.vstack([train.appearance, *(cells.appearance for cells in drifted)])
        plain = cls(*_fit_kinds(familiar), np.zeros(len(SIGNALS)), np.ones(len(SIGNALS)))
        seen, held_out = plain.scores(train), plain.scores(val)
        typical = np.median(held_out, axis=1)
        # A small sample has no 99th percentile to speak of, so that of a normal curve of its spread counts too.
        spread = scipy.stats.median_abs_deviation(held_out, axis=1, scale="normal")
        normal = typical + scipy.stats.norm.ppf(_QUANTILE) * spread
        highs = [np.quantile(signals, _QUANTILE, axis=1) for signals in (seen, held_out)]
        usual = np.max([normal, *highs, *(np.quantile(plain.scores(x), _DRIFT_QUANTILE, axis=1) for x in drifted)], 0)
        return replace(plain, typical=typical, limit=typical + np.maximum(_MARGIN * (usual - typical), _LEAST_SPAN))

    def distance(self, appearance: np.ndarray) -> np.ndarray:
        """Mahalanobis' distance of (..., features) from the nearest kind of training tissue."""
        kinds = zip(self.centre, self.whitening, strict=True)
        return np.min([np.linalg.norm((appearance - centre) @ matrix, axis=-1) for centre, matrix in kinds], axis=0)

    def scores(self, cells: CellSignals) -> np.ndarray:
        """(reasons, ...) the score of each cell by each signal. What cannot be measured scores high."""
        signals = np.stack([cells.clipping, cells.blur, self.distance(cells.appearance), cells.uncertainty], axis=-1)
        scores = np.nan_to_num((signals - self.typical) / (self.limit - self.typical), nan=1e3)
        return np.moveaxis(scores.clip(-1e3, 1e3), -1, 0)

    def as_data(self) -> dict[str, Any]:
        """As ``model.json`` stores it."""
        return {"format_version": FORMAT_VERSION} | {name: getattr(self, name).round(6).tolist() for name in _AXES}

    @classmethod
    def from_data(cls, data: Mapping[str, Any], channels: int) -> TrustCalibration:
        """The inverse of :meth:`as_data`. Damaged data raises ``ValueError``, ``KeyError`` or ``TypeError``."""
        count, signals = feature_count(channels), (len(SIGNALS),)
        if data["format_version"] not in (1, FORMAT_VERSION):
            raise ValueError(f"it has format version {data['format_version']}")
        arrays = {name: np.array(data[name], float, ndmin=least) for name, least in _AXES.items()}
        kinds = len(arrays["centre"])
        shapes = {"centre": (kinds, count), "whitening": (kinds, count, count), "typical": signals, "limit": signals}
        for name, values in arrays.items():
            if values.shape != shapes[name] or not np.isfinite(values).all():
                raise ValueError(f"its {name} must be {' x '.join(map(str, shapes[name]))} numbers")
        if (arrays["limit"] <= arrays["typical"]).any():
            raise ValueError("its limits must lie above the typical values")
        return cls(**arrays, every=1 if data["format_version"] == 1 else SPOT_STEP)
