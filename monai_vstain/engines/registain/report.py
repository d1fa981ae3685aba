"""The report of a scored stain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monai_vstain.analysis import paired_test
from monai_vstain.reports.conclusion import Conclusion
from monai_vstain.reports.measures import SCORES
from monai_vstain.reports.pages import write_page
from monai_vstain.reports.plots import box_plots, calibration_curve
from monai_vstain.reports.scores import FORMAT_VERSION, ScoredField, table_of, with_notes, write_report
from monai_vstain.utils import write_csv, write_json

_CHANCE = 0.3  # Block matching brings two unrelated fields up to about this correlation.
_MAIN = ("psnr", "ssim", "sharpness", "drift_px")
_MAIN_WITH_NUCLEI = ("nuclei_recall", "nuclei_precision", "dye_r", "psnr", "sharpness")
_DECIDING = {_MAIN: ("psnr_aligned", "ssim_aligned", "delta_e"), _MAIN_WITH_NUCLEI: ("nuclei_f1", "dye_r", "delta_e")}
_DETAIL = ("per_field", "quality", "sources")
_RELIABLE, _USELESS = 0.8, 0.5
_NUCLEI = {"count": ("Nuclei a field", "nuclei"), "area": ("Mean area of a nucleus", "nuclei_area")}


def _verdict(table: pd.DataFrame, main: Sequence[str]) -> dict[str, Any]:
    """A stain can be relied on if it shows most real nuclei, and few others."""
    if "nuclei_recall" not in main:
        return {"caveats": ["No nuclei were counted, so nothing shows whether it invents or drops them."]}
    recall, precision = table["nuclei_recall"].mean(), np.nan_to_num(table["nuclei_precision"].mean())
    found = f"It shows {recall:.0%} of the real nuclei, and {precision:.0%} of its nuclei are real"
    if min(recall, precision) >= _RELIABLE:
        return {"findings": [f"{found}."]}
    failure = "most real nuclei are missing from it" if recall < _USELESS else "most of its nuclei are invented"
    caveat = f"{found}; {_RELIABLE:.0%} of each is the least to rely on."
    return {"caveats": [caveat], "failure": failure * bool(min(recall, precision) < _USELESS)}


def write_stain_report(
    folder: Path, fields: Sequence[ScoredField], about: Mapping[str, Any], **options: Any
) -> dict[str, Any]:
    """Write a stain's report, with the tests of its nuclei where those were counted. See ``write_report``."""
    about = dict(about)
    if all(field.set_apart for field in fields):
        about = with_notes(about, "Every real stain fails QC, so all count. For other stains, pass --stain other.")
        fields = [replace(field, set_apart="") for field in fields]
    elif apart := sum(bool(field.set_apart) for field in fields):
        about = with_notes(about, f"Scored apart, as the real stain fails QC: {apart} of the fields.")
    counted = [field for field in fields if not field.set_apart]
    table, groups = table_of(counted), [field.group for field in counted]
    if astray := [f for f in counted if max(f.scores["correlation"], f.scores["baseline_correlation"]) < _CHANCE]:
        note = f"Fields that do not line up with their real stain: {len(astray)}, such as {astray[0].row.id}."
        advice = "Their scores mean little. Check the manifest, or align them by 'vstain pair'."
        about = with_notes(about, f"{note} {advice}")
    main = _MAIN_WITH_NUCLEI if "nuclei_real" in table and table["nuclei_real"].any() else _MAIN
    panels = {SCORES[name].title: {"Model": table[name], "Baseline": table[f"baseline_{name}"]} for name in main}
    if "nuclei_real" in table:
        about["nuclei"] = {}
        for name, (title, column) in _NUCLEI.items():
            virtual, real = table[f"{column}_virtual"], table[f"{column}_real"]
            about["nuclei"][name] = {
                "virtual": virtual.mean(),
                "real": real.mean(),
                **paired_test(virtual, real, groups),
            }
            panels[title] = {"Virtual": virtual, "Real": real}
        missing, real, invented = (table[f"nuclei_{name}"].sum() for name in ("missing", "real", "invented"))
        about = with_notes(about, f"Of {real} real nuclei {missing} are missing; {invented} are invented.")
    page: dict[str, Any] = {
        "template": "stain.html",
        "baseline": "linear colour map",
        "plots": box_plots(panels),
        "ranked_by": "dye_r",
    }
    if p_real := (about.get("quality") or {}).get("p_real"):
        page["p_real_plot"] = calibration_curve(p_real["curve"], "p_real", "Share that is real")
    verdict = _verdict(table, main) | ({"remedy": about["outlook"]["advice"]} if "outlook" in about else {})
    return write_report(folder, fields, about, main, page, _DECIDING[main], verdict, **options)


def write_overview(folder: Path, summaries: Mapping[str, dict[str, Any]], about: Mapping[str, Any]) -> dict[str, Any]:
    """Write the three files that lead to the reports of several targets, which lie in folders of their names."""
    conclusions = {name: Conclusion(**summary["conclusion"]) for name, summary in summaries.items()}
    worst = max(conclusions.values(), key=lambda own: ("good", "doubtful", "bad").index(own.level))
    findings = [f"{other}: {conclusion.headline}" for other, conclusion in conclusions.items()]
    alike = [f"For {other}: {own.headline}" for other, own in conclusions.items() if own.level == worst.level]
    headline = worst.headline if worst.level == "good" else " ".join(alike)
    conclusion = Conclusion(worst.level, headline, findings, worst.next_step)
    summary = {
        "format_version": FORMAT_VERSION,
        **about,
        "fields": max(own["fields"] for own in summaries.values()),
        "headline": "\n".join(f"{name}: {own['headline']}" for name, own in summaries.items()),
        "conclusion": conclusion._asdict(),
        "targets": {name: {k: v for k, v in own.items() if k not in _DETAIL} for name, own in summaries.items()},
    }
    rows = [
        {"target": name, "score": score, "mean": mean, "baseline": own["baseline"].get(score)}
        for name, own in summaries.items()
        for score, mean in own["metrics"].items()
    ]
    write_csv(folder / "metrics.csv", rows)
    write_page(
        folder / "report.html", "targets.html", conclusion=conclusion, sources=about.get("sources", {}), summary=summary
    )
    write_json(folder / "metrics.json", summary)
    return summary
