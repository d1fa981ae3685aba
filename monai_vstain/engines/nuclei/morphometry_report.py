"""A cohort's nuclei, by class and by kind of image."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from monai_vstain.data import CohortItem
from monai_vstain.reports.pages import write_page
from monai_vstain.reports.plots import box_plots, scatter_3d
from monai_vstain.utils import all_or_nothing, write_csv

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


def write_morphometry_report(page: Path, slides: Sequence[tuple[CohortItem, Mapping[str, Path]]]) -> None:
    """Write ``page``, and a CSV beside it with a row per slide, from each slide's result files.

    The class is a manifest's ``label``. The kind is its ``kind``, else what the file shows itself to be.
    """
    rows, tiles = [], []
    for item, paths in slides:
        summary = json.loads(paths["summary"].read_bytes())
        kind, label = item.row.get("kind").casefold() or summary["kind"], item.row.get("label").casefold()
        rows.append({"name": item.name, **item.row.values, "kind": kind, **summary["morphometry"]})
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
    with all_or_nothing():
        write_csv(page.with_suffix(".csv"), rows)
        titles = {
            name: title for name, title in (_TITLES | {"count": "Nuclei"}).items() if any(name in r for r in rows)
        }
        write_page(page, "morphometry.html", rows=rows, titles=titles, plots=plots)
