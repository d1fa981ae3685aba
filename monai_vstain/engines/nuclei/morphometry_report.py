"""A cohort's nuclei, by class and by kind of image."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from monai_vstain.reports.conclusion import Conclusion
from monai_vstain.reports.pages import write_page
from monai_vstain.reports.plots import box_plots, scatter_3d
from monai_vstain.utils import count_of

_MIN_TISSUE = 0.2
_COUNTS = {
    "count": "Nuclei",
    "corrected_count": "Corrected count",
    "corrected_count_low": "From",
    "corrected_count_high": "To",
}
_TITLES = {
    "density_per_mm2": "Nuclei per mm²",
    "mean_area_um2": "Mean area, µm²",
    "mean_neighbour_um": "Nearest neighbour, µm",
    "density_per_mpx": "Nuclei per megapixel",
    "mean_area_px2": "Mean area, px²",
    "mean_neighbour_px": "Nearest neighbour, px",
}


def _conclusion(rows: Sequence[Mapping[str, Any]], failures: Mapping[str, str]) -> Conclusion:
    caveats = {
        "Left out, because they failed": list(failures),
        "No nuclei were found on": [row["name"] for row in rows if not row["count"]],
        "Not what the nuclei model learned from": [row["name"] for row in rows if row["input_fits"] is False],
    }
    findings = [f"{title}: {', '.join(names)}." for title, names in caveats.items() if names]
    headline = f"Nuclei were measured on {len(rows)} of {count_of(len(rows) + len(failures), 'slide')}."
    if findings:
        return Conclusion("doubtful" if rows else "bad", headline, findings, "look at those slides before comparing.")
    return Conclusion("good", headline, [], "compare classes by slide or patient, from the table beside this page.")


def write_morphometry_report(
    page: Path, slides: Sequence[tuple[Mapping[str, Any], Mapping[str, Path]]], sources: Mapping[str, Any]
) -> None:
    """Write ``page``, from each slide's row in the cohort's table and its result files. The class is its ``label``."""
    rows, tiles, failures = [], [], {}
    for row, paths in slides:
        if row["failed"] or not paths["summary"].exists():
            failures[row.get("id") or row["name"]] = row["failed"] or f"{paths['summary'].name} is missing."
            continue
        summary = json.loads(paths["summary"].read_bytes())
        kind, label = row["kind"], str(row.get("label", "")).casefold()
        carried = {name: value for name, value in row.items() if name not in _COUNTS | _TITLES}  # Its cells are text.
        rows.append({**carried, **summary["morphometry"], "input_fits": summary.get("input_fits")})
        if summary["tiles"]:
            table = pd.read_csv(paths["tiles"])
            tiles.append(table[table["tissue"] > _MIN_TISSUE].assign(group=f"{label}, {kind}" if label else kind))
    pooled = pd.concat(tiles) if tiles else pd.DataFrame({"group": []})
    names, groups = [name for name in _TITLES if name in pooled], dict(list(pooled.groupby("group")))
    plots = []
    if groups:
        plots += box_plots({_TITLES[name]: {key: part[name] for key, part in groups.items()} for name in names})
        points = {key: part[names[:3]].dropna().to_numpy() for key, part in groups.items()}
        plots.append(scatter_3d(points, [_TITLES[name] for name in names[:3]]))
    titles = {name: title for name, title in (_COUNTS | _TITLES).items() if any(name in r for r in rows)}
    content = {"rows": rows, "titles": titles, "plots": plots, "failures": failures, "sources": sources}
    write_page(page, "morphometry.html", conclusion=_conclusion(rows, failures), **content)
