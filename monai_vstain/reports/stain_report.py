"""The tables and page of a scored stain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from monai_vstain.data import Row
from monai_vstain.reports.pages import write_page
from monai_vstain.reports.pictures import FieldPictures
from monai_vstain.utils import write_csv, write_json

FORMAT_VERSION = 1
REPORT_FILES = ("metrics.csv", "report.html", "metrics.json")
_SCORES = {"psnr": ("PSNR, dB", 2), "ssim": ("SSIM", 3), "sharpness": ("Sharpness", 2), "drift_px": ("Drift, px", 2)}


class ScoredField(NamedTuple):
    """A field's place in the run and on its slide, its scores, and its pictures if they were kept."""

    position: int
    row: Row
    box: dict[str, int]
    scores: dict[str, float]
    pictures: FieldPictures | None


def mean_scores(fields: Sequence[ScoredField]) -> dict[str, float]:
    """Each score's mean over the fields that have it."""
    return pd.DataFrame([field.scores for field in fields]).mean().to_dict()


def _summary(fields: Sequence[ScoredField]) -> dict[str, Any]:
    means = mean_scores(fields)
    return {
        "fields": len(fields),
        "metrics": {name: value for name, value in means.items() if not name.startswith("baseline_")},
        "baseline": {k.removeprefix("baseline_"): value for k, value in means.items() if k.startswith("baseline_")},
    }


def _curves(history: Sequence[Mapping[str, float]], chosen_step: float) -> np.ndarray:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 2.6), layout="constrained")
    for axes, (name, (title, _)) in zip(figure.subplots(1, len(_SCORES)), _SCORES.items(), strict=True):
        axes.plot([entry["step"] for entry in history], [entry[name] for entry in history], marker="o")
        axes.axvline(chosen_step, color="grey", linestyle=":")
        axes.set(title=title, xlabel="step")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def write_stain_report(
    folder: Path,
    fields: Sequence[ScoredField],
    about: Mapping[str, Any],
    by: str | None = None,
    history: Sequence[Mapping[str, float]] = (),
    chosen_step: float = 0,
) -> dict[str, Any]:
    """Write ``metrics.csv``, ``report.html`` and, last, ``metrics.json``, whose content is returned.

    Args:
        folder: for the three files.
        fields: scored thoroughly.
        about: at least ``model``, ``rows`` (which were scored) and ``notes``.
        by: a manifest column to break the scores down by.
        history: a training run's validation scores, to plot.
        chosen_step: the step to mark in that plot.
    """
    summary = {"format_version": FORMAT_VERSION, **about, **_summary(fields)}
    if by:
        parts = defaultdict(list)
        for field in fields:
            parts[field.row.get(by)].append(field)
        summary["by"] = {"column": by, "values": {value: _summary(part) for value, part in sorted(parts.items())}}

    def line(field: ScoredField) -> dict[str, Any]:
        ours = field.box | field.scores
        return (
            {"id": field.row.id} | {f"manifest_{k}" if k in ours else k: v for k, v in field.row.values.items()} | ours
        )

    write_csv(folder / "metrics.csv", [line(field) for field in fields])
    write_page(
        folder / "report.html",
        "stain.html",
        summary=summary,
        scores=_SCORES,
        shown=sorted((field for field in fields if field.pictures), key=lambda field: field.scores["ssim_aligned"]),
        curves=_curves(history, chosen_step) if history else None,
    )
    write_json(folder / "metrics.json", summary)
    return summary


def headline(summary: Mapping[str, Any]) -> str:
    """A report's main scores in one line."""

    def of(scores: Mapping[str, float]) -> str:
        return ", ".join(f"{name} {scores[name]:.{digits}f}" for name, (_, digits) in _SCORES.items())

    scored = f"{summary['fields']} fields of the {summary['rows']} rows"
    return f"{scored}: {of(summary['metrics'])} (linear baseline: {of(summary['baseline'])})"
