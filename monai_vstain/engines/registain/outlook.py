"""What a longer run, or more slides, would bring."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

_GAIN, _GAP = 0.01, 0.06


def _agreement(scores: Mapping[str, float]) -> float:
    """The mean of nuclei F1 and dye r, or the latter alone where no nuclei were counted; or that of markers."""
    known = [scores[name] for name in ("nuclei_f1", "dye_r", "marker_r") if math.isfinite(scores.get(name, math.nan))]
    return sum(known) / len(known) if known else math.nan


def training_outlook(
    history: Sequence[Mapping[str, float]], validation: Mapping[str, float], training: Mapping[str, float]
) -> dict[str, float | bool | str | None]:
    """Whether a run was still improving, how far its training fields lead its validation fields, and what follows.

    Args:
        history: the scores of each validation, with its ``step``.
        validation: of the chosen weights.
        training: of the same weights, on fields that they learned from.

    Example:
        >>> history = [{"step": 50, "dye_r": 0.6}, {"step": 100, "dye_r": 0.7}]
        >>> training_outlook(history, history[-1], {"dye_r": 0.71})["improving"]
        True
    """
    middle = min(history[:-1], key=lambda entry: abs(entry["step"] - history[-1]["step"] / 2), default={})
    gain, gap = _agreement(history[-1]) - _agreement(middle), _agreement(training) - _agreement(validation)
    improving = gain > _GAIN if math.isfinite(gain) else None
    measure = "its markers' correlation" if "marker_r" in validation else "nuclei F1 and dye r"
    advice = {
        True: f"The run was still improving: {measure} rose by {gain:.2f} in its second half.",
        False: "The run had stopped improving.",
        None: "The run was too short to tell whether it was still improving.",
    }[improving]
    if gap > _GAP:
        advice += f" It scores {gap:.2f} higher on fields that it learned from, so add slides rather than time."
    elif improving is False:
        advice += " It does no better on fields that it learned from, so the input or the network is the limit."
    else:
        advice += " It does about as well on new fields as on those that it learned from, so train for longer."
    return {"improving": improving, "gain": gain, "gap": gap, "advice": advice}
