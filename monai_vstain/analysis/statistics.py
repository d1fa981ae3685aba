"""Uncertainty of scores that come several to a patient."""

from __future__ import annotations

import math
from collections.abc import Sequence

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
