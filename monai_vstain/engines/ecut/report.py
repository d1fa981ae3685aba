"""The report of a stain that has no real counterpart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.engines.ecut.explanation import PANELS
from monai_vstain.reports.conclusion import Mark
from monai_vstain.reports.measures import SCORES
from monai_vstain.reports.plots import box_plots
from monai_vstain.reports.scores import ScoredField, table_of, with_notes, write_report

_MAIN = ("structure", "nuclei_kept", "glass_kept")
_CLEAR = 0.1  # A distance has no interval, so it has to differ by this share.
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
    real_stains: Sequence[np.ndarray],
    **options: Any,
) -> dict[str, Any]:
    """Write it, with explanations by step. An inverted or collapsed stain gets a ``failure``. See ``write_report``."""
    table, sets = table_of(fields), about["distances"]["sets"]
    name, title = ("kid", "KID") if "kid" in sets["model"] else ("patch_distance", "Patch distance")
    found = "; ".join(f"{_SETS[key].lower()} {scores[name]:.3g}" for key, scores in sets.items() if name in scores)
    about = with_notes(about, f"{title} to real stains, lower being nearer: {found}.")
    distance, failure = sets["model"]["patch_distance"], ""
    remedy = "have a pathologist compare it with real stains, and score it on a few pairs by --paired."
    if about["inverted"]:
        failure = f"the stain is INVERTED: {about['inverted']}"
        remedy = "check --nuclei and the masks in the report, then train again with --method ecut or another --seed."
    elif distance > 2 * sets["grey"]["patch_distance"]:
        failure = "training has collapsed, for the stain is far less like real ones than its input is"
        remedy = "train again with a lower --learning_rate or another --seed."
    if failure:
        about["failure"] = (
            f"{folder / 'report.html'}: {failure}; do not use this model. {remedy[0].upper()}{remedy[1:]}"
        )
    gain = sets["tone_map"]["patch_distance"] - distance
    deciding = {"patch_distance": Mark.of_gain(gain, gain - _CLEAR * distance, gain + _CLEAR * distance)}
    caveats = ["It was scored without pairs, so nothing shows whether its nuclei are the real ones."]
    panels = {SCORES[n].title: {"Model": table[n], "Baseline": table[f"baseline_{n}"]} for n in _MAIN}
    page: dict[str, Any] = {"template": "unpaired.html", "baseline": "histogram-matched colour map"}
    page |= {"ranked_by": "structure", "marks": deciding, "sets": _SETS, "panels": PANELS}
    page |= {"strips": strips, "real_stains": real_stains, "plots": box_plots(panels)}
    verdict = {"caveats": caveats, "failure": failure, "remedy": remedy}
    return write_report(folder, fields, about, _MAIN, page, deciding, verdict, **options)
