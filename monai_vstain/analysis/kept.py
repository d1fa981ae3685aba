"""Whether a stain that has no real counterpart keeps its input's nuclei and glass."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from monai_vstain.data import GLASS_GREY, smooth_grey, stain_glass_grey

_LEAST_PX = 256
_FAIR_STRUCTURE, _FAIR_GLASS, _LOST_GLASS = 0.6, 0.9, 0.5


def score_kept(
    prepared: np.ndarray, stain: np.ndarray, thresholds: Sequence[float], background: Sequence[int]
) -> dict[str, float]:
    """Three scores of a (3, H, W) stain against its (C, H, W) prepared input, both in [0, 1]; NaN where undefined.

    ``structure`` correlates their greys over the input's tissue, and is negative where the stain is inverted.
    ``nuclei_kept`` is the Dice of their parts below ``thresholds``. ``glass_kept`` is the share of the input's glass
    that is as light as glass in the stain.
    """
    before, after = smooth_grey(prepared), smooth_grey(stain)
    glass, wanted, found = before > GLASS_GREY, before < thresholds[0], after < thresholds[1]
    varied = (~glass).sum() >= _LEAST_PX and min(before[~glass].std(), after[~glass].std()) > 1e-3
    nuclear = wanted.sum() + found.sum()
    return {
        "structure": float(np.corrcoef(before[~glass], after[~glass])[0, 1]) if varied else math.nan,
        "nuclei_kept": float(2 * (wanted & found).sum() / nuclear) if nuclear else math.nan,
        "glass_kept": float((after[glass] > stain_glass_grey(background)).mean())
        if glass.sum() >= _LEAST_PX
        else math.nan,
    }


def inversion(scores: Mapping[str, float]) -> str | None:
    """What is swapped, if the means of :func:`score_kept` show an inverted stain."""
    if scores["structure"] < 0:
        return f"it is light where the input has nuclei (correlation {scores['structure']:.2f})"
    if scores["glass_kept"] < _LOST_GLASS and not scores["structure"] > _FAIR_STRUCTURE:
        return f"it paints tissue over {1 - scores['glass_kept']:.0%} of the input's glass"
    return None


def unpaired_merit(scores: Mapping[str, float]) -> float:
    """One number to choose a model by: minus the log of ``patch_distance``, less penalties for what it loses.

    A structure of 0.6 and 90% of the glass are free, since a mere colouring of the input would keep all of both.
    An inverted model ranks below any other.
    """
    structure, glass = np.nan_to_num(scores["structure"]), np.nan_to_num(scores["glass_kept"], nan=1.0)
    lost = 4 * max(_FAIR_STRUCTURE - structure, 0) + max(_FAIR_GLASS - glass, 0)
    return float(-math.log(max(scores["patch_distance"], 1e-3)) - lost - 100 * bool(inversion(scores)))
