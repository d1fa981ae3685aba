"""Uncertainty of scores that come several to a patient."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats


def group_interval(values: ArrayLike, groups: Sequence[str], resamples: int = 2000) -> tuple[float, float]:
    """A 95% percentile bootstrap interval of the mean that resamples whole groups; NaN with fewer than two.

    A patient's fields are alike, so resampling fields would give too narrow an interval. NaN values are left out.
    """
    parts = pd.Series(np.asarray(values, float)).groupby(list(groups)).agg(["sum", "count"]).query("count > 0")
    if len(parts) < 2:
        return math.nan, math.nan
    drawn = parts.to_numpy()[np.random.default_rng(0).integers(len(parts), size=(resamples, len(parts)))].sum(axis=1)
    low, high = np.percentile(drawn[:, 0] / drawn[:, 1], [2.5, 97.5])
    return float(low), float(high)


def _p_value(differences: np.ndarray) -> float:
    if len(differences) < 2:
        return math.nan
    if np.ptp(differences) == 0:  # SciPy warns, and gives NaN for no difference at all.
        return float(differences[0] == 0)
    return float(stats.ttest_1samp(differences, 0).pvalue)


def paired_test(first: ArrayLike, second: ArrayLike, groups: Sequence[str]) -> dict[str, float]:
    """The mean of ``first - second`` with its interval, and two-tailed paired t-tests.

    ``p`` takes each pair as independent, as the papers do; ``p_groups`` takes each group's mean as one pair.

    >>> paired_test([3, 5, 7], [2, 3, 4], groups=["a", "b", "c"])["difference"]
    2.0
    """
    differences = pd.Series(np.subtract(first, second, dtype=float))
    low, high = group_interval(differences, groups)
    return {
        "pairs": int(differences.count()),
        "difference": float(differences.mean()),
        "low": low,
        "high": high,
        "p": _p_value(differences.dropna().to_numpy()),
        "p_groups": _p_value(differences.groupby(list(groups)).mean().dropna().to_numpy()),
    }


def group_resamples(score: Callable[[np.ndarray], ArrayLike], groups: ArrayLike, resamples: int = 1000) -> np.ndarray:
    """``score`` in each bootstrap resample of whole groups, stacked. It is told how often each item was drawn.

    The resamples depend on ``groups`` alone, so two scores' results pair up. With one group they are all NaN.
    """
    names, member = np.unique(np.asarray(groups), return_inverse=True)
    if len(names) < 2:
        return np.full((1, *np.shape(score(np.ones(len(member))))), math.nan)
    random, chances = np.random.default_rng(0), np.full(len(names), 1 / len(names))
    return np.array([score(random.multinomial(len(names), chances)[member]) for _ in range(resamples)])


def percentile_interval(resampled: np.ndarray) -> tuple[float, float]:
    """The middle 95% of the values that are not NaN."""
    finite = resampled[np.isfinite(resampled)]
    low, high = np.percentile(finite, [2.5, 97.5]) if len(finite) else (math.nan, math.nan)
    return float(low), float(high)


def cohen_kappa(first: ArrayLike, second: ArrayLike, groups: ArrayLike, resamples: int = 300) -> dict[str, float]:
    """Two raters' ``kappa`` with its ``low`` and ``high`` by resampled groups, and their plain ``agreement``.

    Kappa is NaN where both always give one and the same answer.
    """
    from sklearn.metrics import cohen_kappa_score  # Takes a second to import.

    first, second = np.asarray(first), np.asarray(second)
    if not len(first):
        return {"pairs": 0} | dict.fromkeys(("agreement", "kappa", "low", "high"), math.nan)
    codes = np.unique(np.r_[first, second], return_inverse=True)[1].reshape(2, -1)

    def kappa(weights: np.ndarray) -> float:
        return float(cohen_kappa_score(*codes, sample_weight=weights)) if np.ptp(codes[:, weights > 0]) else math.nan

    low, high = percentile_interval(group_resamples(kappa, groups, resamples))
    agreement, value = float(np.mean(first == second)), kappa(np.ones(len(first)))
    return {"pairs": len(first), "agreement": agreement, "kappa": value, "low": low, "high": high}
