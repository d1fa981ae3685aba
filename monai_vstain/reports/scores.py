"""Scored fields, and the tables that every evaluation writes.

``metrics.csv`` has a row per field, with the manifest's columns. ``metrics.json`` has ``conclusion`` (its ``level`` is
``good``, ``doubtful`` or ``bad``), ``against_baseline``, ``metrics``, ``intervals``, ``baseline``, ``set_apart``,
``by`` and ``per_field``, and for a stain the tests of its ``nuclei``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from monai_vstain.analysis import group_interval
from monai_vstain.data import Row, carried
from monai_vstain.reports.conclusion import Conclusion, Mark, conclude_on_model
from monai_vstain.reports.measures import SCORES, Score
from monai_vstain.reports.pages import number, write_page
from monai_vstain.reports.pictures import FieldPictures
from monai_vstain.reports.plots import curves
from monai_vstain.utils import count_of, write_csv, write_json

FORMAT_VERSION = 1
REPORT_FILES = ("metrics.csv", "report.html", "metrics.json")
_F = TypeVar("_F")


@dataclass
class ScoredField:
    """One field's result.

    Attributes:
        position: its place in the run, from 0.
        row: where it comes from.
        box: its place on that slide.
        scores: by name; the trivial baseline's start with ``baseline_``.
        sort_score: fields are shown from the lowest.
        pictures: if they were kept.
        set_apart: why it does not count in the main scores, if it does not.
        target: the name of the stain that it was scored on, of a model whose stains have names.
    """

    position: int
    row: Row
    box: dict[str, int]
    scores: dict[str, float]
    sort_score: float
    pictures: FieldPictures | None = None
    set_apart: str = ""
    target: str = ""

    @property
    def group(self) -> str:
        """What is resampled as one: its patient, else its slide, else its row."""
        return self.row.group.casefold() or self.row.slide or self.row.id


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


def with_notes(about: Mapping[str, Any], *notes: str | None) -> dict[str, Any]:
    """A report's ``about``, with those further notes that are not empty."""
    return {**about, "notes": [*about["notes"], *filter(None, notes)]}


def broken_down(fields: Iterable[_F], key: Callable[[_F], str], summarise: Callable[[list[_F]], Any]) -> dict[str, Any]:
    """The summary of the fields of each ``key``, in order."""
    return {value: summarise(list(part)) for value, part in groupby(sorted(fields, key=key), key)}


def write_report_files(
    folder: Path,
    summary: dict[str, Any],
    fields: Sequence[ScoredField],
    lines: Sequence[Mapping[str, Any]],
    conclusion: Conclusion,
    history: Sequence[Mapping[str, float]] = (),
    chosen_step: float = 0,
    **page: Any,
) -> dict[str, Any]:
    """Write ``lines`` as ``metrics.csv``, ``page`` as ``report.html`` and, last, the summary, which is returned."""
    summary = {"format_version": FORMAT_VERSION, **summary, "conclusion": conclusion._asdict()}
    write_csv(folder / "metrics.csv", lines)
    write_page(
        folder / "report.html",
        **page,
        conclusion=conclusion,
        sources=summary.get("sources", {}),
        summary=summary,
        shown=sorted((f for f in fields if f.pictures), key=lambda f: (bool(f.set_apart), f.sort_score)),
        curves=curves(history, {name: page["scores"][name].title for name in page["main"]}, chosen_step),
    )
    write_json(folder / "metrics.json", summary)
    return summary


def write_report(
    folder: Path,
    fields: Sequence[ScoredField],
    about: Mapping[str, Any],
    main: Sequence[str],
    page: Mapping[str, Any],
    deciding: Sequence[str] | Mapping[str, Mark],
    verdict: Mapping[str, Any] | None = None,
    by: str | None = None,
    scores: Mapping[str, Score] = SCORES,
    **training: Any,
) -> dict[str, Any]:
    """Write ``metrics.csv``, ``report.html`` and, last, ``metrics.json``, whose content is returned.

    Args:
        folder: for the three files.
        fields: all that were scored.
        about: for the summary; at least ``model``, ``rows`` (which were scored) and ``notes``; perhaps ``sources``.
        main: the scores of the headline, the breakdown and the curves.
        page: ``template``, ``baseline`` (its name), ``plots``, the score that fields are ``ranked_by``, and whatever
            else the template takes.
        deciding: the scores in which a usable model beats the baseline, or their marks.
        verdict: further arguments of :func:`conclude_on_model`.
        by: a manifest column to break the scores down by.
        scores: what each is called, and means.
        training: a run's ``history`` of validation scores, to plot, and the ``chosen_step`` to mark in that plot.
    """
    counted = [field for field in fields if not field.set_apart]
    summary = {**about, **summary_of(counted)}
    if len(counted) < len(fields):
        summary["set_apart"] = summary_of([field for field in fields if field.set_apart])
    if by:
        summary["by"] = {"column": by, "values": broken_down(counted, lambda field: field.row.get(by), summary_of)}
    ours, theirs = (
        ", ".join(f"{n} {number(summary[who][n], scores[n].digits)}" for n in main) for who in ("metrics", "baseline")
    )
    count = count_of(len(counted), "field")
    summary["headline"] = f"{count} of the {about['rows']} rows: {ours} ({page['baseline']}: {theirs})"
    table, groups = table_of(counted), [field.group for field in counted]
    marks = {
        name: mark
        for name, score in scores.items()
        if f"baseline_{name}" in table
        and (mark := Mark.of_fields(score, table[name], table[f"baseline_{name}"], groups))
    }
    decisive = deciding if isinstance(deciding, Mapping) else {name: marks[name] for name in deciding if name in marks}
    conclusion = conclude_on_model(
        decisive, page["baseline"], about["rows"], summary["groups"], **verdict or {}, scores=scores
    )
    summary["against_baseline"] = {name: mark.words for name, mark in marks.items()}
    summary["per_field"] = [
        {"id": f.row.id, **f.box, "group": f.group, "set_apart": f.set_apart, "scores": f.scores} for f in fields
    ]

    def line(field: ScoredField) -> dict[str, Any]:
        own = {"field": field.position + 1, **field.box, **field.scores, "set_apart": field.set_apart}
        return {"id": field.row.id} | carried(field.row.values, own) | own

    page = {"marks": marks, **page, "scores": scores, "main": main}
    return write_report_files(folder, summary, fields, [line(f) for f in fields], conclusion, **training, **page)
