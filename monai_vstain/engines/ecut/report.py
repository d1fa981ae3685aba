"""The report of a stain that has no real counterpart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.engines.ecut.explanation import PANELS
from monai_vstain.reports.plots import box_plots
from monai_vstain.reports.scores import TITLES, ScoredField, table_of, write_report

_MAIN = ("structure", "nuclei_kept", "glass_kept")
_SETS = {
    "model": "Virtual stain",
    "tone_map": "Histogram-matched colour map",
    "grey": "The input's grey",
    "real": "Real against real",
}


def write_unpaired_report(
    folder: Path,
    fields: Sequence[ScoredField],
    about: Mapping[str, Any],
    strips: Mapping[int, np.ndarray],
    **options: Any,
) -> dict[str, Any]:
    """Write it, with explanations by training step. An inverted stain gets a ``failure``. See ``write_report``."""
    about, table, sets = dict(about), table_of(fields), about["distances"]["sets"]
    name, title = ("kid", "KID") if "kid" in sets["model"] else ("patch_distance", "Patch distance")
    found = "; ".join(f"{_SETS[key].lower()} {scores[name]:.3g}" for key, scores in sets.items() if name in scores)
    about["notes"] = [*about["notes"], f"{title} to real stains, lower being nearer: {found}."]
    if about["inverted"]:
        about["failure"] = (
            f"{folder / 'report.html'}: the stain is INVERTED: {about['inverted']}; do not use this model. "
            "Check --nuclei and the masks in the report, then train again with --method ecut or another --seed."
        )
    elif sets["model"]["patch_distance"] > 2 * sets["grey"]["patch_distance"]:
        about["failure"] = (
            f"{folder / 'report.html'}: training has collapsed, for the stain is far less like real ones than its "
            "input is; do not use this model. Train again with a lower --learning_rate or another --seed."
        )
    panels = {TITLES[n][0]: {"Model": table[n], "Baseline": table[f"baseline_{n}"]} for n in _MAIN}
    page = {"template": "unpaired.html", "baseline": "histogram-matched colour map", "boxes": box_plots(panels)}
    return write_report(
        folder, fields, about, _MAIN, page | {"sets": _SETS, "strips": strips, "panels": PANELS}, **options
    )
