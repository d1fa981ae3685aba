"""The report of a scored nuclei model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_vstain.reports.measures import SCORES
from monai_vstain.reports.plots import box_plots
from monai_vstain.reports.scores import ScoredField, table_of, with_notes, write_report

_MAIN = ("dice", "aji", "pq", "f1")
_RELIABLE_F1 = 0.7


def write_nuclei_report(
    folder: Path, fields: Sequence[ScoredField], about: Mapping[str, Any], **options: Any
) -> dict[str, Any]:
    """Write a nuclei model's report. See ``write_report``."""
    table = table_of(fields)
    empty = int(table["aji"].isna().sum())
    note = f"Without nuclei, labelled or found, and so without a score: {empty} of the fields." * bool(empty)
    panels = {SCORES[name].title: {"Model": table[name], "Classical": table[f"baseline_{name}"]} for name in _MAIN}
    page = {"template": "nuclei.html", "baseline": "classical counter", "plots": box_plots(panels), "ranked_by": "aji"}
    about = with_notes(about, note) | {"empty_fields": empty}
    f1 = table["f1"].mean()
    caveats = [f"Its detection F1 is {f1:.2f}, so many nuclei are missed or false."] * bool(f1 < _RELIABLE_F1)
    return write_report(folder, fields, about, _MAIN, page, ("aji", "pq", "f1"), {"caveats": caveats}, **options)
