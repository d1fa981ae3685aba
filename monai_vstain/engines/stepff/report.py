"""The report of a scored classifier."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from monai_vstain.data import Classes, carried
from monai_vstain.data.tiles import file_box
from monai_vstain.engines.stepff.scores import (
    ScoredCase,
    arm_summaries,
    by_patient,
    plain_summary,
    pooled,
    reader_agreement,
)
from monai_vstain.metrics import ClassScores
from monai_vstain.reports.conclusion import Conclusion, Mark, conclude_on_model
from monai_vstain.reports.measures import SCORES, Score
from monai_vstain.reports.plots import new_figure, pixels_of, wrapped
from monai_vstain.reports.scores import broken_down, with_notes, write_report_files

ARM_TITLES = {
    "full": "Full model",
    "label_free": "Label-free alone",
    "virtual": "Virtual H&E alone",
    "real": "Real H&E alone",
    "both": "Both images",
    "features": "Nuclei features alone",
}
_SCORES = {
    "accuracy": SCORES["accuracy"],
    "auroc": SCORES["auroc"],
    "f1": Score("F1", 3, "high", "Precision and recall in one number."),
    "precision": Score("Precision", 3, "high", "The share of a class's calls that are right."),
    "recall": Score("Recall", 3, "high", "The share of a class that is found."),
    "brier": SCORES["brier"],
    "ece": Score("Calibration error", 3, "low", "How far its confidence is from how often it is right."),
}
_DECIDING, _RELIABLE = ("accuracy", "auroc"), 0.8


def _marks(part: Mapping[str, Any]) -> dict[str, Mark]:
    """By whether the baseline lies outside the model's interval, widened as Student's is for few patients."""
    marks, n = {}, max(part["groups"], 2)
    widening = stats.t.isf(0.025, n - 1) / stats.norm.isf(0.025) * (n / (n - 1)) ** 0.5
    for name, score in _SCORES.items():
        gain, *ends = score.merit([part["metrics"][name], *part["intervals"][name]]) - score.merit(
            part["baseline"][name]
        )
        if not np.isnan(gain):
            marks[name] = Mark.of_gain(gain, *np.sort(gain + widening * (ends - gain)))
    return marks


def _conclusion(summary: Mapping[str, Any]) -> Conclusion:
    """A ranking above chance is not enough: the answers have to be better, over all tiles or over the classes."""
    marks, ours, theirs = _marks(summary), summary["metrics"]["accuracy"], summary["baseline"]["accuracy"]
    guesses = "good" not in (marks["accuracy"].level, marks["recall"].level)
    return conclude_on_model(
        {name: marks[name] for name in _DECIDING if name in marks},
        "commonest class",
        summary["rows"],
        summary["groups"],
        findings=[f"It gets {ours:.0%} of the tiles right; the commonest class gets {theirs:.0%}."],
        caveats=["It errs too often to be relied on."] * bool(ours < _RELIABLE or marks["accuracy"].level != "good"),
        failure="its answers do not clearly beat the commonest class" * guesses,
        remedy="check the labels and the worst tiles below, then train on more patients.",
    )


@contextmanager
def _square_plot(plots: list[np.ndarray], extra_inches: float = 0, **labels: str) -> Iterator[Any]:
    with new_figure(3.6, 3.2 + extra_inches) as figure:
        axes = figure.add_subplot(**labels)
        yield axes
        axes.plot([0, 1], [0, 1], ":", color="grey")
        plots.append(pixels_of(figure))


def _plots(cases: Sequence[ScoredCase], classes: Classes, arms: Sequence[str]) -> list[np.ndarray]:
    """ROC curves of tiles and of patients, and the reliability diagram. Two classes give a curve per arm."""
    two, plots = len(classes) == 2, list[np.ndarray]()
    lines = [(arm, 1, ARM_TITLES[arm]) for arm in arms] if two else [("full", *pair) for pair in enumerate(classes)]
    names, rates = (
        [wrapped(title) for *_, title in lines],
        {"xlabel": "False positive rate", "ylabel": "True positive rate"},
    )
    room = 0.09 * sum(name.count("\n") + 1 for name in names)
    for level, pool in (("tiles", lambda *tiles: tiles), ("patients and labels", by_patient)):
        with _square_plot(plots, room, title=f"ROC of {level}", **rates) as axes:
            marks = []
            for arm, number, _ in lines:
                curve = ClassScores(*pool(*pooled(cases, arm))[:2]).roc(number)
                marks += axes.plot(*curve, linewidth=2.5 if two and arm == "full" else 1.2)
            axes.figure.legend(marks, names, loc="outside lower center", ncols=2, fontsize=8)
    size, confidence, hit_rate = ClassScores(*pooled(cases, "full")[:2]).reliability()
    labels = {"title": "Calibration of tiles", "xlabel": "Probability of the chosen class", "ylabel": "Share right"}
    with _square_plot(plots, 0, **labels) as axes:
        axes.scatter(confidence, hit_rate, 20 + 400 * size / size.sum())
    return plots


def _tile_lines(scored: ScoredCase, classes: Classes, features: Sequence[str]) -> Iterator[dict[str, Any]]:
    case = scored.case
    for index, tile in enumerate(case.tiles):
        own = {"id": case.row.id, **file_box(tile.cell, case.step), "tissue": round(tile.tissue, 3), "fold": case.fold}
        own |= {
            "label": classes[case.labels[index]],
            "predicted": classes[scored.probabilities["full"][index].argmax()],
        }
        for arm, chances in scored.probabilities.items():
            prefix = "" if arm == "full" else f"{arm}_"
            own |= {f"{prefix}p_{name}": p for name, p in zip(classes, chances[index].tolist(), strict=True)}
        own |= dict(zip(features, scored.features[index].tolist(), strict=True))
        yield own | carried(case.row.values, own)


def _summary(cases: Sequence[ScoredCase]) -> dict[str, Any]:
    return plain_summary(pooled(cases, "full"))


def write_class_report(
    folder: Path,
    cases: Sequence[ScoredCase],
    classes: Classes,
    features: Sequence[str],
    about: Mapping[str, Any],
    readers: Sequence[str] = (),
    by: str | None = None,
    **training: Any,
) -> dict[str, Any]:
    """As ``write_report``, with the names of the model's ``features``, and the columns of ``readers``' labels."""
    arms = arm_summaries(cases, classes)
    tiles, patients = arms["full"]["tiles"], arms["full"]["patients"]
    summary = {**about, "classes": list(classes), **tiles, "patients": patients}
    summary |= {"arms": arms, "readers": reader_agreement(cases, readers, classes) if readers else []}
    if absent := [name for name, scores in tiles["per_class"].items() if not scores["count"]]:
        summary = with_notes(summary, f"No scored tile is of the class {', '.join(absent)}; means leave it out.")
    folds = [scored for scored in cases if scored.case.fold is not None]
    summary["folds"] = broken_down(folds, lambda scored: str(scored.case.fold), _summary)
    if by:
        summary["by"] = {"column": by, "values": broken_down(cases, lambda scored: scored.row.get(by), _summary)}
    ours, theirs = (
        f"accuracy {tiles[k]['accuracy']:.3f}, auroc {tiles[k]['auroc']:.3f}" for k in ("metrics", "baseline")
    )
    summary["headline"] = f"{tiles['count']} tiles of the {about['rows']} rows: {ours} (commonest class: {theirs})"
    summary["per_field"] = [
        {"id": s.row.id, **dict.fromkeys(s.box, 0), "group": s.group, "set_apart": "", "scores": s.scores}
        for s in cases
    ]
    lines = [line for scored in cases for line in _tile_lines(scored, classes, features)]
    page: dict[str, Any] = {"template": "classes.html", "scores": _SCORES, "main": _DECIDING, "marks_of": _marks}
    page |= {"arm_titles": ARM_TITLES, "plots": _plots(cases, classes, list(arms))}
    return write_report_files(folder, summary, cases, lines, _conclusion(summary), **training, **page)
