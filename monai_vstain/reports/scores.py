"""Scored fields, and the tables that every evaluation writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from monai_vstain.analysis import group_interval
from monai_vstain.data import Row, carried
from monai_vstain.reports.pages import number, write_page
from monai_vstain.reports.pictures import FieldPictures
from monai_vstain.reports.plots import curves
from monai_vstain.utils import count_of, write_csv, write_json

FORMAT_VERSION = 1
REPORT_FILES = ("metrics.csv", "report.html", "metrics.json")
TITLES = {
    "nuclei_recall": ("Nuclei recall", 2),
    "nuclei_precision": ("Nuclei precision", 2),
    "dye_r": ("Dye r", 3),
    "nuclei_f1": ("Nuclei matched, F1", 3),
    "nuclei_ceiling": ("Ceiling of that F1", 3),
    **{f"psnr_x{scale}": (f"PSNR at x{scale}, dB", 2) for scale in (2, 4, 8)},
    **{f"ssim_x{scale}": (f"SSIM at x{scale}", 3) for scale in (2, 4, 8)},
    "psnr": ("PSNR, dB", 2),
    "ssim": ("SSIM", 3),
    "sharpness": ("Sharpness", 2),
    "drift_px": ("Drift, px", 2),
    "psnr_aligned": ("Aligned PSNR, dB", 2),
    "ssim_aligned": ("Aligned SSIM", 3),
    "sharpness_aligned": ("Aligned sharpness", 2),
    "drift_px_aligned": ("Drift left, px", 2),
    "psnr_paper": ("Paper's PSNR, dB", 2),
    "ssim_paper": ("Paper's SSIM", 3),
    "delta_e": ("Colour difference, ΔE", 2),
    "nuclei_invented": ("Invented nuclei a field", 1),
    "nuclei_missing": ("Missing nuclei a field", 1),
    "dice": ("Dice", 3),
    "aji": ("AJI", 3),
    "pq": ("PQ", 3),
    "f1": ("Detection F1", 3),
    "structure": ("Structure kept, r", 3),
    "nuclei_kept": ("Nuclei kept, Dice", 3),
    "glass_kept": ("Glass kept", 3),
    "nuclei_density": ("Nuclei a megapixel", 0),
    "accuracy": ("Accuracy", 3),
    "auroc": ("AUROC", 3),
    "brier": ("Brier score", 3),
    "tint": ("Tint, grey levels", 2),
    "input_error": ("Reduced output against input, grey levels", 2),
}
"""The scores that pages show, each with its title and decimals."""


@dataclass
class ScoredField:
    """One field's result.

    Attributes:
        position: its place in the run, from 0.
        row: where it comes from.
        box: its place on that slide.
        scores: by name; the trivial baseline's start with ``baseline_``.
        standing: fields are shown from the lowest.
        pictures: if they were kept.
        set_apart: why it does not count in the main scores, if it does not.
    """

    position: int
    row: Row
    box: dict[str, int]
    scores: dict[str, float]
    standing: float
    pictures: FieldPictures | None = None
    set_apart: str = ""

    @property
    def group(self) -> str:
        """What is resampled as one: its patient, else its slide, else its row."""
        return self.row.group.casefold() or self.row.get("slide") or self.row.id


def table_of(fields: Sequence[ScoredField]) -> pd.DataFrame:
    return pd.DataFrame([field.scores for field in fields])


def mean_scores(fields: Sequence[ScoredField]) -> dict[str, float]:
    """Each score's mean over the fields that have it."""
    return table_of(fields).mean().to_dict()


def summary_of(fields: Sequence[ScoredField]) -> dict[str, Any]:
    """The model's means with their intervals, and the baseline's."""
    table, groups = table_of(fields), [field.group for field in fields]
    ours = [name for name in table if not name.startswith("baseline_")]
    return {
        "fields": len(fields),
        "groups": len(set(groups)),
        "metrics": table[ours].mean().to_dict(),
        "intervals": {name: group_interval(table[name], groups) for name in ours},
        "baseline": {name.removeprefix("baseline_"): table[name].mean() for name in table if name not in ours},
    }


def write_report(
    folder: Path,
    fields: Sequence[ScoredField],
    about: Mapping[str, Any],
    main: Sequence[str],
    page: Mapping[str, Any],
    by: str | None = None,
    history: Sequence[Mapping[str, float]] = (),
    chosen_step: float = 0,
) -> dict[str, Any]:
    """Write ``metrics.csv``, ``report.html`` and, last, ``metrics.json``, whose content is returned.

    Args:
        folder: for the three files.
        fields: all that were scored.
        about: for the summary; at least ``model``, ``rows`` (which were scored) and ``notes``.
        main: the scores of the headline, the breakdown and the curves.
        page: ``template`` and ``baseline`` (its name), and whatever else the template takes.
        by: a manifest column to break the scores down by.
        history: a training run's validation scores, to plot.
        chosen_step: the step to mark in that plot.
    """
    counted = [field for field in fields if not field.set_apart]
    summary = {"format_version": FORMAT_VERSION, **about, **summary_of(counted)}
    if len(counted) < len(fields):
        summary["set_apart"] = summary_of([field for field in fields if field.set_apart])
    if by:
        parts = defaultdict(list)
        for field in counted:
            parts[field.row.get(by)].append(field)
        summary["by"] = {"column": by, "values": {value: summary_of(part) for value, part in sorted(parts.items())}}
    ours, theirs = (
        ", ".join(f"{n} {number(summary[who][n], TITLES[n][1])}" for n in main) for who in ("metrics", "baseline")
    )
    count = count_of(len(counted), "field")
    summary["headline"] = f"{count} of the {about['rows']} rows: {ours} ({page['baseline']}: {theirs})"
    summary["per_field"] = [
        {"id": f.row.id, **f.box, "group": f.group, "set_apart": f.set_apart, "scores": f.scores} for f in fields
    ]

    def line(field: ScoredField) -> dict[str, Any]:
        own = {"field": field.position + 1, **field.box, **field.scores, "set_apart": field.set_apart}
        return {"id": field.row.id} | carried(field.row.values, own) | own

    write_csv(folder / "metrics.csv", [line(field) for field in fields])
    write_page(
        folder / "report.html",
        **page,
        summary=summary,
        titles=TITLES,
        main=main,
        shown=sorted((f for f in fields if f.pictures), key=lambda f: (bool(f.set_apart), f.standing)),
        curves=curves(history, {name: TITLES[name][0] for name in main}, chosen_step) if history else None,
    )
    write_json(folder / "metrics.json", summary)
    return summary
