"""The report of a scored classifier."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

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
from monai_vstain.reports.pages import write_page
from monai_vstain.reports.plots import curves, new_figure, pixels_of
from monai_vstain.reports.scores import FORMAT_VERSION
from monai_vstain.utils import write_csv, write_json

ARM_TITLES = {
    "full": "Full model",
    "label_free": "Label-free alone",
    "virtual": "Virtual H&E alone",
    "real": "Real H&E alone",
    "both": "Both images",
    "features": "Nuclei features alone",
}
_SCORE_TITLES = {
    "accuracy": "Accuracy",
    "f1": "F1",
    "precision": "Precision",
    "recall": "Recall",
    "auroc": "AUROC",
    "brier": "Brier score",
    "ece": "Calibration error",
}


def _plots(cases: Sequence[ScoredCase], classes: Classes, arms: Sequence[str]) -> np.ndarray:
    """ROC curves of tiles and of patients, and the reliability diagram. Two classes give a curve per arm."""
    two = len(classes) == 2
    lines = [(arm, 1, ARM_TITLES[arm]) for arm in arms] if two else [("full", *pair) for pair in enumerate(classes)]
    with new_figure(12, 4) as figure:
        panels, marks = figure.subplots(1, 3), []
        for arm, number, _ in lines:
            tiles, style = pooled(cases, arm), {"linewidth": 2.5 if two and arm == "full" else 1.2}
            marks += panels[0].plot(*ClassScores(*tiles[:2]).roc(number), **style)
            panels[1].plot(*ClassScores(*by_patient(*tiles)[:2]).roc(number), **style)
        for axes, level in zip(panels, ("tiles", "patients and labels"), strict=False):
            axes.set(
                title=f"ROC of {level}" + f": {classes[1][:20]}" * two,
                xlabel="False positive rate",
                ylabel="True positive rate",
            )
        panels[0].legend(marks, [title[:30] for *_, title in lines], loc="lower right", fontsize=8)
        size, confidence, hit_rate = ClassScores(*pooled(cases, "full")[:2]).reliability()
        panels[2].scatter(confidence, hit_rate, 20 + 400 * size / size.sum())
        panels[2].set(title="Calibration of tiles", xlabel="Probability of the chosen class", ylabel="Share right")
        for axes in panels:
            axes.plot([0, 1], [0, 1], ":", color="grey")
        return pixels_of(figure)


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


def _breakdown(cases: Sequence[ScoredCase], keys: Sequence[str]) -> dict[str, Any]:
    parts: dict[str, list[ScoredCase]] = {}
    for key, scored in zip(keys, cases, strict=True):
        parts.setdefault(key, []).append(scored)
    return {key: plain_summary(pooled(parts[key], "full")) for key in sorted(parts)}


def write_class_report(
    folder: Path,
    cases: Sequence[ScoredCase],
    classes: Classes,
    features: Sequence[str],
    about: Mapping[str, Any],
    readers: Sequence[str] = (),
    by: str | None = None,
    history: Sequence[Mapping[str, float]] = (),
    chosen_step: float = 0,
) -> dict[str, Any]:
    """Write ``metrics.csv``, ``report.html`` and, last, ``metrics.json``, whose content is returned.

    Args:
        folder: for the three files.
        cases: all that were scored.
        classes: the model's.
        features: the names of its nuclei features.
        about: for the summary; at least ``model``, ``rows`` (which were scored) and ``notes``.
        readers: the manifest's columns that hold readers' labels.
        by: a manifest column to break the scores down by.
        history: a training run's validation scores, to plot.
        chosen_step: the step to mark in that plot.
    """
    arms = arm_summaries(cases, classes)
    tiles, patients = arms["full"]["tiles"], arms["full"]["patients"]
    summary = {"format_version": FORMAT_VERSION, **about, "classes": list(classes), **tiles, "patients": patients}
    summary |= {"arms": arms, "readers": reader_agreement(cases, readers, classes) if readers else []}
    if absent := [name for name, scores in tiles["per_class"].items() if not scores["count"]]:
        summary["notes"] = [*about["notes"], f"No scored tile is of the class {', '.join(absent)}; means leave it out."]
    folds = [scored for scored in cases if scored.case.fold is not None]
    summary["folds"] = _breakdown(folds, [str(scored.case.fold) for scored in folds])
    if by:
        summary["by"] = {"column": by, "values": _breakdown(cases, [scored.row.get(by) for scored in cases])}
    ours, theirs = (
        f"accuracy {tiles[k]['accuracy']:.3f}, auroc {tiles[k]['auroc']:.3f}" for k in ("metrics", "baseline")
    )
    summary["headline"] = f"{tiles['count']} tiles of the {about['rows']} rows: {ours} (commonest class: {theirs})"
    summary["per_field"] = [
        {"id": s.row.id, **dict.fromkeys(s.box, 0), "group": s.group, "set_apart": "", "scores": s.scores}
        for s in cases
    ]
    write_csv(folder / "metrics.csv", [line for scored in cases for line in _tile_lines(scored, classes, features)])
    write_page(
        folder / "report.html",
        "classes.html",
        summary=summary,
        titles=_SCORE_TITLES,
        arm_titles=ARM_TITLES,
        plots=_plots(cases, classes, list(arms)),
        shown=sorted((scored for scored in cases if scored.pictures), key=lambda scored: scored.standing),
        curves=curves(history, {k: _SCORE_TITLES[k] for k in ("accuracy", "auroc")}, chosen_step) if history else None,
    )
    write_json(folder / "metrics.json", summary)
    return summary
