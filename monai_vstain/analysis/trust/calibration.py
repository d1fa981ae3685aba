"""What a model's own data looks like, and how far from it a cell may lie."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from monai_vstain.analysis.trust.signals import CellSignals, feature_count

FORMAT_VERSION = 1
REASONS = ("saturated", "out of focus", "unfamiliar", "unsure")
"""Why a cell is flagged, the most specific first."""

_LEAST_VARIANCE, _CELLS_FOR_TWO = 1e-3, 250
_LEAST_SPAN = np.array([0.05, 0.15, 1.0, 0.005])  # Of each signal, so that very even data does not flag trifles.
_QUANTILE, _MARGIN = 0.99, 1.25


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
        plain = cls(*_fit_kinds(train.appearance), np.zeros(len(REASONS)), np.ones(len(REASONS)))
        seen, held_out = plain.scores(train), plain.scores(val)
        typical = np.median(held_out, axis=1)
        # A small sample has no 99th percentile to speak of, so that of a normal curve of its spread counts too.
        normal = typical + stats.norm.ppf(_QUANTILE) * stats.median_abs_deviation(held_out, axis=1, scale="normal")
        usual = np.max([normal, *(np.quantile(signals, _QUANTILE, axis=1) for signals in (seen, held_out))], axis=0)
        return replace(plain, typical=typical, limit=typical + np.maximum(_MARGIN * (usual - typical), _LEAST_SPAN))

    def distance(self, appearance: np.ndarray) -> np.ndarray:
        """Mahalanobis' distance of (..., features) from the nearest kind of training tissue."""
        kinds = zip(self.centre, self.whitening, strict=True)
        return np.min([np.linalg.norm((appearance - centre) @ matrix, axis=-1) for centre, matrix in kinds], axis=0)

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
        axes = {"centre": 2, "whitening": 3, "typical": 1, "limit": 1}
        try:
            if data["format_version"] != FORMAT_VERSION:
                raise ValueError(f"it has format version {data['format_version']}")
            arrays = {name: np.array(data[name], float, ndmin=least) for name, least in axes.items()}
        except (KeyError, TypeError) as error:
            raise ValueError(f"an entry is missing or of the wrong type: {error}") from error
        kinds = len(arrays["centre"])
        shapes = {"centre": (kinds, count), "whitening": (kinds, count, count), "typical": signals, "limit": signals}
        for name, values in arrays.items():
            if values.shape != shapes[name] or not np.isfinite(values).all():
                raise ValueError(f"its {name} must be {' x '.join(map(str, shapes[name]))} numbers")
        if (arrays["limit"] <= arrays["typical"]).any():
            raise ValueError("its limits must lie above the typical values")
        return cls(**arrays)
