"""Several models' reports side by side."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from monai_vstain.analysis import paired_test
from monai_vstain.reports.conclusion import Conclusion, Mark, listed_marks
from monai_vstain.reports.measures import SCORES
from monai_vstain.reports.pages import write_page
from monai_vstain.reports.plots import box_plots
from monai_vstain.reports.scores import FORMAT_VERSION, REPORT_FILES
from monai_vstain.utils import InputError, Result, stored_value, write_csv, write_json

_PLACE = ["id", "x", "y", "width", "height", "group"]


def _fields(summary: dict[str, Any]) -> pd.DataFrame:
    counted = [field | field["scores"] for field in summary["per_field"] if not field["set_apart"]]
    table = pd.DataFrame(counted).drop(columns=["scores", "set_apart"])
    return table.set_index([*_PLACE, table.groupby(_PLACE).cumcount()]).astype(float)


def _notes(names: Sequence[str], summaries: Sequence[dict[str, Any]]) -> list[str]:
    """Each note once; one that does not hold for all models starts with the names of those that it holds for."""
    owners: dict[str, list[str]] = {}
    for name, summary in zip(names, summaries, strict=True):
        for note in dict.fromkeys(summary["notes"] + summary.get("checks", [])):
            owners.setdefault(note, []).append(name)
    return [note if len(some) == len(names) else f"{', '.join(some)}: {note}" for note, some in owners.items()]


def _conclusion(summaries: Mapping[str, dict[str, Any]], marks: Mapping[str, Mapping[str, Mark]]) -> Conclusion:
    """From each model's own conclusion, and the ``marks`` of the others' leading scores against the first's."""
    first, own = next(iter(summaries)), {name: summary.get("conclusion") for name, summary in summaries.items()}
    findings = [f"{name} against {first}: {listed_marks(theirs)}." for name, theirs in marks.items()]
    findings += [f"{name}: {conclusion['headline']}" for name, conclusion in own.items() if conclusion]
    usable = [name for name, conclusion in own.items() if not conclusion or conclusion["level"] != "bad"]
    levels = {name: {mark.level for mark in theirs.values()} - {"doubtful"} for name, theirs in marks.items()}
    if not usable:
        return Conclusion("bad", "None of these models is usable.", findings, "see each model's own report for why.")
    step = "read that model's own report before you use it."
    if better := [name for name in usable if levels.get(name) == {"good"}]:
        return Conclusion("good", f"Better than {first}: {', '.join(better)}.", findings, step)
    if first in usable and all(found == {"bad"} for found in levels.values()):
        return Conclusion("good", f"{first} is the best of these.", findings, step)
    step = "choose by the score that matters to you, or compare them on more patients."
    return Conclusion("doubtful", "No model is clearly the best.", findings, step)


def write_comparison(folder: Path, names: Sequence[str], overwrite: bool = False) -> list[str]:
    """Compare the reports in the subfolders ``names`` with the first, on the fields that all share.

    Writes ``metrics.csv``, ``report.html`` and ``metrics.json`` in ``folder``, and returns the table as lines.
    """
    summaries = [json.loads((folder / name / "metrics.json").read_bytes()) for name in names]
    tables = [_fields(summary) for summary in summaries]
    shared = pd.concat(tables, axis=1, join="inner").index
    if not len(shared):
        raise InputError(f"{folder}: the models share no scored field; compare models of one pixel size on test rows.")
    tables, groups = [table.loc[shared] for table in tables], list(shared.get_level_values("group"))
    scores = [score for score in SCORES if all(score in table for table in tables)]
    rows = [
        {"model": name, "score": score, "mean": table[score].mean()}
        | (paired_test(table[score], tables[0][score], groups) if name != names[0] else {})
        for name, table in zip(names, tables, strict=True)
        for score in scores
    ]
    baseline = {score: tables[0][f"baseline_{score}"].mean() for score in scores if f"baseline_{score}" in tables[0]}
    models = {name: summary["fingerprint"] for name, summary in zip(names, summaries, strict=True)}
    content = {"format_version": FORMAT_VERSION, "models": models, "fields": len(shared), "groups": len(set(groups))}
    content |= {"notes": _notes(names, summaries), "baseline": baseline, "comparison": rows}

    marks = {
        name: {s: mark for s in scores if (mark := Mark.of_fields(SCORES[s], table[s], tables[0][s], groups))}
        for name, table in zip(names[1:], tables[1:], strict=True)
    }
    leading = {name: {s: own[s] for s in scores[:4] if s in own} for name, own in marks.items()}
    named = dict(zip(names, summaries, strict=True))
    sources = {f"Model {name}": summary.get("sources", {}).get("Model") for name, summary in named.items()}
    sources["Manifest"] = summaries[0].get("sources", {}).get("Manifest")
    page = {"conclusion": _conclusion(named, leading), "marks": marks, "sources": sources, "shown": scores}
    panels = {SCORES[s].title: {name: table[s] for name, table in zip(names, tables, strict=True)} for s in scores[:4]}
    stored = partial(stored_value, folder / "metrics.json", "models")
    with Result((folder / name for name in REPORT_FILES), models, overwrite, stored=stored):
        write_csv(folder / "metrics.csv", rows)
        write_page(folder / "report.html", "comparison.html", **content, **page, scores=SCORES, plots=box_plots(panels))
        write_json(folder / "metrics.json", content)
    means = pd.DataFrame(rows).pivot(index="score", columns="model", values="mean").loc[scores, list(names)]
    return [*means.to_string(float_format="%.3f").splitlines(), f"Wrote {folder / 'report.html'}"]
