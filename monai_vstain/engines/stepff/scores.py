"""A classifier's scored cases, and their summary with intervals."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from monai_vstain.analysis import cohen_kappa, group_resamples, percentile_interval
from monai_vstain.data import Case, Classes
from monai_vstain.metrics import ClassScores
from monai_vstain.metrics.classification import CLASS_SCORES
from monai_vstain.reports.scores import ScoredField

Predictions = tuple[np.ndarray, np.ndarray, np.ndarray]
"""(N,) true classes, (N, classes) probabilities and (N,) groups."""


@dataclass(kw_only=True)
class ScoredCase(ScoredField):
    """One row's result. ``box`` and ``pictures`` are those of its worst tile.

    Attributes:
        case: its tiles and labels.
        probabilities: (tiles, classes) for each arm that could score it.
        features: (tiles, features).
        worst: the tile whose label got the least probability.
    """

    case: Case
    probabilities: dict[str, np.ndarray]
    features: np.ndarray
    worst: int


def pooled(cases: Sequence[ScoredCase], arm: str) -> Predictions:
    """Every tile that ``arm`` scored."""
    cases = [scored for scored in cases if arm in scored.probabilities]
    if not cases:
        return np.empty(0, int), np.empty((0, 0)), np.empty(0, str)
    groups = np.repeat([scored.group for scored in cases], [len(scored.case.labels) for scored in cases])
    return np.concatenate([s.case.labels for s in cases]), np.concatenate([s.probabilities[arm] for s in cases]), groups


def by_patient(truth: np.ndarray, chances: np.ndarray, groups: np.ndarray) -> Predictions:
    """One prediction for each patient and label: the mean over those tiles."""
    means = pd.DataFrame(chances).groupby([groups, truth]).mean()
    return means.index.get_level_values(1).to_numpy(), means.to_numpy(), means.index.get_level_values(0).to_numpy(str)


def _resampled(truth: np.ndarray, chances: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(resamples, ``CLASS_SCORES``)."""
    scores = ClassScores(truth, chances)
    return group_resamples(lambda weights: list(scores(weights).values()), groups)


def plain_summary(predictions: Predictions) -> dict[str, Any]:
    """The scores, and as a baseline those of always giving the classes' shares."""
    truth, chances, groups = predictions
    shares = np.broadcast_to(np.bincount(truth, minlength=chances.shape[1]) / len(truth), chances.shape)
    scores = {"metrics": ClassScores(truth, chances)(), "baseline": ClassScores(truth, shares)()}
    return {"count": len(truth), "groups": len(set(groups)), **scores}


def _summary(predictions: Predictions, classes: Classes, resampled: np.ndarray) -> dict[str, Any]:
    scores = ClassScores(*predictions[:2])
    each = scores.per_class()
    return plain_summary(predictions) | {
        "intervals": dict(zip(CLASS_SCORES, map(percentile_interval, resampled.T), strict=True)),
        "per_class": {name: {k: values[n].item() for k, values in each.items()} for n, name in enumerate(classes)},
        "confusion": scores.confusion().tolist(),
    }


def arm_summaries(cases: Sequence[ScoredCase], classes: Classes) -> dict[str, dict[str, Any]]:
    """For each arm, its ``tiles`` and ``patients`` scores. An ablation also has the full model's ``gain``."""
    summaries: dict[str, dict[str, Any]] = {}
    for arm in dict.fromkeys(arm for scored in cases for arm in scored.probabilities):
        tiles = pooled(cases, arm)
        patients, resampled = by_patient(*tiles), _resampled(*tiles)
        summaries[arm] = {
            "tiles": _summary(tiles, classes, resampled),
            "patients": _summary(patients, classes, _resampled(*patients)),
        }
        if arm == "full":
            of_all = resampled
            continue
        shared = [scored for scored in cases if arm in scored.probabilities]
        full = pooled(shared, "full")
        gains, ours = (of_all if len(shared) == len(cases) else _resampled(*full)) - resampled, ClassScores(*full[:2])()
        summaries[arm]["gain"] = {
            name: [ours[name] - summaries[arm]["tiles"]["metrics"][name], *percentile_interval(gain)]
            for name, gain in zip(CLASS_SCORES, gains.T, strict=True)
        }
    return summaries


def reader_agreement(cases: Sequence[ScoredCase], readers: Sequence[str], classes: Classes) -> list[dict[str, Any]]:
    """Cohen's kappa of each pair among model, readers and label, over the rows of one class that both read."""
    cases = [scored for scored in cases if len(set(scored.case.labels)) == 1]

    def answers(column: str) -> list[int]:
        return [classes.number(s.row.get(column)) if s.row.get(column) else -1 for s in cases]

    raters = [
        ("model", [scored.probabilities["full"].mean(axis=0).argmax() for scored in cases]),
        *((column, answers(column)) for column in readers),
        ("label", [scored.case.labels[0] for scored in cases]),
    ]
    groups, pairs = np.array([scored.group for scored in cases]), []
    for (first, one), (second, other) in itertools.combinations(raters, 2):
        read = np.array([one, other], int)
        both = (read >= 0).all(axis=0)
        pairs.append({"first": first, "second": second, **cohen_kappa(read[0, both], read[1, both], groups[both])})
    return pairs
