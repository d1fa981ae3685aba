"""The report of predicted fluorescence. ``metrics.json`` adds ``channels``, and ``cells.csv`` lists every cell."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.analysis.trust.verdict import MIN_QUALITY, shortfall
from monai_vstain.engines.registain.markers import channel_quality, channel_scores
from monai_vstain.engines.registain.measuring import MeasuredField
from monai_vstain.reports.conclusion import Mark
from monai_vstain.reports.measures import SCORES, Score
from monai_vstain.reports.plots import box_plots
from monai_vstain.reports.scores import table_of, write_report
from monai_vstain.transforms import Target
from monai_vstain.utils import write_csv

_MAIN, _MOST_PLOTS, _USELESS = ("marker_r", "marker_ssim", "marker_error", "cells_f1"), 8, 0.3


def _cell_rows(fields: Sequence[MeasuredField], target: Target) -> Iterator[dict[str, Any]]:
    for field in fields:
        if (cells := field.cells) is None:
            continue
        for number, (y, x) in enumerate(cells.centres.round(1).tolist()):
            row = {"id": field.row.id, "field": field.position + 1, "x": x, "y": y}
            for n, label in enumerate(target.labels):
                levels = {"real": cells.real[n, number], "virtual": cells.virtual[n, number]}
                row |= {f"{name}_{label}": round(float(level), 4) for name, level in levels.items()}
                shown = [name for name, level in levels.items() if level > target.positive[n]]
                row[f"positive_{label}"] = "both" if len(shown) == 2 else "".join(shown) or "neither"
            yield row


def _verdict(channels: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    good = [label for label, found in channels.items() if not found["shortfall"]]
    findings = [f"Good enough to rely on: {', '.join(good)}."] * bool(good)
    caveats = [
        f"Do not rely on {label}: {found['shortfall']}." for label, found in channels.items() if label not in good
    ]
    useless = not any(found["correlation"] >= _USELESS for found in channels.values())
    return {"findings": findings, "caveats": caveats, "failure": "no channel follows the real one" * useless}


def write_marker_report(
    folder: Path, fields: Sequence[MeasuredField], about: Mapping[str, Any], target: Target, **options: Any
) -> dict[str, Any]:
    """Write the report, with each channel beside the linear baseline. See ``write_report``."""
    table, groups = table_of(fields), [field.group for field in fields]
    labels, channels = [label for label in target.labels if f"error_{label}" in table], {}
    titles = {
        f"correlation_{label}": Score(
            f"{label} correlation", 3, "high", "Pearson's r with the real channel, on tissue."
        )
        for label in labels
    }
    for label in labels:
        lack = shortfall(channel_quality(table, label), MIN_QUALITY)
        channels[label] = channel_scores(table, label) | {
            "baseline": channel_scores(table, label, "baseline_"),
            "shortfall": lack,
        }
    pairs = {name: (table[name], table[f"baseline_{name}"]) for name in titles}
    marks = {name: mark for name in titles if (mark := Mark.of_fields(titles[name], *pairs[name], groups))}
    plots = {
        titles[name].title: dict(zip(("Model", "Baseline"), pairs[name], strict=True))
        for name in list(marks)[:_MOST_PLOTS]
    }
    sources = " or ".join(dict.fromkeys(field.cells.found_in for field in fields if field.cells))
    about = {**about, "channels": channels, "checks": [f"Cells are the {sources}.", *about["checks"]]}
    if rows := list(_cell_rows(fields, target)):
        write_csv(folder / "cells.csv", rows)
    page = {
        "template": "markers.html",
        "baseline": "linear map",
        "plots": box_plots(plots) if plots else [],
        "ranked_by": "marker_r",
    }
    verdict = _verdict(channels) | ({"remedy": about["outlook"]["advice"]} if "outlook" in about else {})
    main = [name for name in _MAIN if np.isfinite(table[name]).any()]
    return write_report(folder, fields, about, main, page, marks, verdict, scores=SCORES | titles, **options)
