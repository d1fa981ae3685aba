"""Small generalised linear models that are stored as plain numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

_MOST_SPREADS, _NEWTON_STEPS = 3.5, 25


class Regression(NamedTuple):
    """``offset + weights @ standardised features``, with the features held near the range that was fitted."""

    mean: np.ndarray
    spread: np.ndarray
    weights: np.ndarray
    offset: float

    @classmethod
    def fit(cls, features: np.ndarray, outcomes: np.ndarray, counts: bool, penalty: float) -> Regression:
        """Ridge regression of the log odds of (N,) yes or no, or with ``counts`` of their log mean, by Newton's method.

        Outcomes that are all the same, which scikit-learn refuses, give a constant close to them.
        """
        share = (outcomes.sum() + 0.5) / (len(outcomes) + 1)
        start = float(np.log(share if counts else share / (1 - share)))
        plain = cls(features.mean(axis=0), features.std(axis=0) + 1e-4, np.zeros(features.shape[1]), start)
        design = np.column_stack([plain._standard(features), np.ones(len(features))])
        prior, found = np.r_[np.full(features.shape[1], penalty), 1.0], np.zeros(design.shape[1])
        for _ in range(_NEWTON_STEPS):
            means = (np.exp if counts else expit)(design @ found + start)
            curvature = (design.T * (means if counts else means * (1 - means))) @ design + np.diag(prior)
            found += np.linalg.solve(curvature, design.T @ (outcomes - means) - prior * found).clip(-0.5, 0.5)
        return plain._replace(weights=found[:-1], offset=start + float(found[-1]))

    def _standard(self, features: np.ndarray) -> np.ndarray:
        return np.nan_to_num((features - self.mean) / self.spread).clip(-_MOST_SPREADS, _MOST_SPREADS)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """From (..., features) to the log odds or the log mean."""
        return self._standard(features) @ self.weights + self.offset

    def as_data(self) -> dict[str, Any]:
        return {name: np.round(values, 5).tolist() for name, values in self._asdict().items()}

    @classmethod
    def from_data(cls, data: Mapping[str, Any], features: int) -> Regression:
        """Damaged data raises ``ValueError``, ``KeyError`` or ``TypeError``."""
        arrays = np.array([data[name] for name in cls._fields[:3]], float)
        if arrays.shape != (3, features) or not np.isfinite(arrays + data["offset"]).all() or arrays[1].min() <= 0:
            raise ValueError(f"a regression must have {features} finite features")
        return cls(arrays[0], arrays[1], arrays[2], float(data["offset"]))
