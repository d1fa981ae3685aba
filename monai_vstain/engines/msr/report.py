"""The report of a scored super-resolution model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_vstain.analysis import paired_test
from monai_vstain.reports.measures import SCORES
from monai_vstain.reports.plots import box_plots
from monai_vstain.reports.scores import ScoredField, table_of, with_notes, write_report

_BASELINES = {"bicubic": "baseline_", "bilinear": "baseline_bilinear_"}


def write_msr_report(
    folder: Path, fields: Sequence[ScoredField], about: Mapping[str, Any], **options: Any
) -> dict[str, Any]:
    """Write an enlarger's report, with its paired tests against both baselines. See ``write_report``."""
    table, groups = table_of(fields), [field.group for field in fields]
    psnr, ssim = ([name for name in table if name.startswith(f"{kind}_x")] for kind in ("psnr", "ssim"))
    tests = [
        {"score": name, "against": label, "model": table[name].mean(), "baseline": table[prefix + name].mean()}
        | paired_test(table[name], table[prefix + name], groups)
        for name in (*psnr, *ssim, "nuclei_f1")
        for label, prefix in _BASELINES.items()
        if prefix + name in table
    ]
    stored = {name: int(table[f"bytes_{name}"].sum()) for name in ("input", "real")}
    short = int(table[psnr[-1]].isna().sum())
    about = with_notes(about, f"Too coarse to score at {psnr[-1][-2:]}: {short} of the fields." * bool(short))
    about |= {"tests": tests, "bytes": stored | {"saved": 1 - stored["input"] / stored["real"]}}
    methods = {"Model": "", **{label.capitalize(): prefix for label, prefix in _BASELINES.items()}}
    panels = {SCORES[n].title: {label: table[prefix + n] for label, prefix in methods.items()} for n in (*psnr, *ssim)}
    page = {"template": "msr.html", "baseline": "bicubic zoom", "plots": box_plots(panels), "ranked_by": "psnr_x2"}
    deciding, findings = (psnr[-1], ssim[-1], "nuclei_f1"), ["The detail that it adds is a guess."]
    if "baseline_nuclei_invented" in table:
        n = table.filter(regex="nuclei_(real|missing|invented)").sum().astype(int)
        findings.append(
            f"Of {n.nuclei_real} real nuclei it misses {n.nuclei_missing}, and it invents {n.nuclei_invented}; "
            f"the bicubic zoom misses {n.baseline_nuclei_missing}, and invents {n.baseline_nuclei_invented}."
        )
    verdict = {"findings": findings, "remedy": "train or fine-tune it on scans from this scanner, or zoom without it."}
    return write_report(folder, fields, about, psnr, page, deciding, verdict, **options)
