"""What a model's own data looks like, and how far from it a cell may lie."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from monai_vstain.analysis.trust_signals import CellSignals, feature_count

FORMAT_VERSION = 1
REASONS = ("saturated", "out of focus", "unfamiliar", "unsure")
"""Why a cell is flagged, the most specific first."""

_LEAST_VARIANCE = 1e-3
_LEAST_SPAN = np.array([0.05, 0.15, 1.0, 0.005])  # Of each signal, so that very even data does not flag trifles.
_QUANTILE, _MARGIN = 0.99, 1.25


@dataclass(frozen=True)
class TrustCalibration:
    """Turns :class:`CellSignals` into scores: 0 for typical validation tissue, and above 1 for a flag.

    Attributes:
        centre: (features,) the mean appearance of training tissue.
        whitening: (features, features) turns a difference from it into standard deviations.
        typical: each signal's median on validation tissue, in the order of ``REASONS``.
        limit: where each signal raises its flag.
    """

    centre: np.ndarray
    whitening: np.ndarray
    typical: np.ndarray
    limit: np.ndarray

    @classmethod
    def fit(cls, train: CellSignals, val: CellSignals) -> TrustCalibration:
        """From flat lists of cells. A limit lies a quarter beyond the 99th percentile of the wider of the two."""
        covariance = np.cov(train.appearance.T, ddof=0) + _LEAST_VARIANCE * np.eye(train.appearance.shape[1])
        whitening = np.tril(np.linalg.inv(np.linalg.cholesky(covariance))).T
        plain = cls(train.appearance.mean(axis=0), whitening, np.zeros(len(REASONS)), np.ones(len(REASONS)))
        seen, held_out = plain.scores(train), plain.scores(val)
        typical = np.median(held_out, axis=1)
        # A small sample has no 99th percentile to speak of, so that of a normal curve of its spread counts too.
        normal = typical + stats.norm.ppf(_QUANTILE) * stats.median_abs_deviation(held_out, axis=1, scale="normal")
        usual = np.max([normal, *(np.quantile(signals, _QUANTILE, axis=1) for signals in (seen, held_out))], axis=0)
        return cls(plain.centre, whitening, typical, typical + np.maximum(_MARGIN * (usual - typical), _LEAST_SPAN))

    def distance(self, appearance: np.ndarray) -> np.ndarray:
        """Mahalanobis' distance of (..., features) from the training tissue."""
        return np.linalg.norm((appearance - self.centre) @ self.whitening, axis=-1)

    def scores(self, cells: CellSignals) -> np.ndarray:
        """(reasons, ...) the score of each cell by each signal. What cannot be measured scores high."""
        signals = np.stack([cells.clipping, cells.blur, self.distance(cells.appearance), cells.doubt], axis=-1)
        scores = np.nan_to_num((signals - self.typical) / (self.limit - self.typical), nan=1e3)
        return np.moveaxis(scores.clip(-1e3, 1e3), -1, 0)

    def as_data(self) -> dict[str, Any]:
        """As ``model.json`` stores it."""
        return {"format_version": FORMAT_VERSION} | {
            name: value.round(6).tolist() for name, value in vars(self).items()
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any], channels: int) -> TrustCalibration:
        """The inverse of :meth:`as_data`. Raises ``ValueError`` with what is wrong."""
        count, signals = feature_count(channels), (len(REASONS),)
        shapes = {"centre": (count,), "whitening": (count, count), "typical": signals, "limit": signals}
        try:
            if data["format_version"] != FORMAT_VERSION:
                raise ValueError(f"it has format version {data['format_version']}")
            arrays = {name: np.array(data[name], float) for name in shapes}
        except (KeyError, TypeError) as error:
            raise ValueError(f"an entry is missing or of the wrong type: {error}") from error
        for name, values in arrays.items():
            if values.shape != shapes[name] or not np.isfinite(values).all():
                raise ValueError(f"its {name} must be {' x '.join(map(str, shapes[name]))} numbers")
        if (arrays["limit"] <= arrays["typical"]).any():
            raise ValueError("its limits must lie above the typical values")
        return cls(**arrays)
