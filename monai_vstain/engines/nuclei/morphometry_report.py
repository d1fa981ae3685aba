"""A cohort's nuclei, by class and by kind of image."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from monai_vstain.reports.pages import write_page
from monai_vstain.reports.plots import box_plots, scatter_3d

_MIN_TISSUE = 0.2
_TITLES = {
    "count": "Nuclei a tile",
    "density_per_mm2": "Nuclei per mm²",
    "mean_area_um2": "Mean area, µm²",
    "mean_neighbour_um": "Nearest neighbour, µm",
    "density_per_mpx": "Nuclei per megapixel",
    "mean_area_px2": "Mean area, px²",
    "mean_neighbour_px": "Nearest neighbour, px",
}


def write_morphometry_report(page: Path, slides: Sequence[tuple[Mapping[str, Any], Mapping[str, Path]]]) -> None:
    """Write ``page``, from each slide's row in the cohort's table and its result files. The class is its ``label``."""
    rows, tiles = [], []
    for row, paths in slides:
        if row["failed"] or not paths["summary"].exists():
            continue
        summary = json.loads(paths["summary"].read_bytes())
        kind, label = row["kind"], str(row.get("label", "")).casefold()
        rows.append({**row, **summary["morphometry"]})
        if summary["tiles"]:
            table = pd.read_csv(paths["tiles"])
            tiles.append(table[table["tissue"] > _MIN_TISSUE].assign(group=f"{label}, {kind}" if label else kind))
    pooled = pd.concat(tiles) if tiles else pd.DataFrame({"group": []})
    names, groups = [name for name in _TITLES if name in pooled], dict(list(pooled.groupby("group")))
    plots = []
    if groups:
        plots.append(box_plots({_TITLES[name]: {key: part[name] for key, part in groups.items()} for name in names}))
        features = [names[0], *names[2:4]]
        points = {key: part[features].dropna().to_numpy() for key, part in groups.items()}
        plots.append(scatter_3d(points, [_TITLES[name] for name in features]))
    titles = {name: title for name, title in (_TITLES | {"count": "Nuclei"}).items() if any(name in r for r in rows)}
    failures = [row["failed"] for row, _ in slides if row["failed"]]
    write_page(page, "morphometry.html", rows=rows, titles=titles, plots=plots, failures=failures)
