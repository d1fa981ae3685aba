"""The report of a scored nuclei model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_vstain.reports.plots import box_plots
from monai_vstain.reports.scores import TITLES, ScoredField, table_of, write_report

_MAIN = ("dice", "aji", "pq", "f1")


def write_nuclei_report(
    folder: Path, fields: Sequence[ScoredField], about: Mapping[str, Any], **options: Any
) -> dict[str, Any]:
    """Write a nuclei model's report. See ``write_report``."""
    table = table_of(fields)
    empty = int(table["aji"].isna().sum())
    notes = [f"Without nuclei, labelled or found, and so without a score: {empty} of the fields."] if empty else []
    panels = {TITLES[name][0]: {"Model": table[name], "Classical": table[f"baseline_{name}"]} for name in _MAIN}
    page = {"template": "nuclei.html", "baseline": "classical counter", "boxes": box_plots(panels)}
    about = {**about, "notes": [*about["notes"], *notes], "empty_fields": empty}
    return write_report(folder, fields, about, _MAIN, page, **options)
