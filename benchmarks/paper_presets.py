"""Trains each `paper` preset on real data, and prints its score beside the trivial baseline's.

    python benchmarks/paper_presets.py DATA runs/paper [BUNDLE ...] [--minutes 3] [--reduced]

DATA holds the data sets that RUNS names. Without --minutes a run has the published length, which takes days on a GPU.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

from common import table

from monai_vstain.bundle import run_bundle
from monai_vstain.models import load_tensors


class Run(NamedTuple):
    data: str
    score: str
    options: dict
    reduced: dict  # For minutes on a CPU.


PAPER = "presets::paper::"
RUNS = {
    "registain": Run(
        "dsd_paired",
        "psnr",
        {},
        {
            "patch_size": 64,
            PAPER + "generator::channels": [8, 16, 32, 64, 128],
            PAPER + "discriminator::channels": [8, 16, 32, 64, 128],
        },
    ),
    "ecut": Run(
        "dsd_unpaired",
        "patch_distance",
        {"nuclei": "dark"},
        {"patch_size": 96, PAPER + "generator::width": 16, PAPER + "discriminator::channels": [16, 32, 64, 128]},
    ),
    "nuclei": Run(
        "tnbc", "dice", {}, {"folds": 1, "batch_size": 4, "patch_size": 96, PAPER + "widths": [16, 32, 64, 128, 256]}
    ),
    "stepff": Run("glas_cancer", "auroc", {"counter": "classical"}, {"batch_size": 16, PAPER + "side": 128}),
    "msr": Run(
        "tnbc",
        "psnr_x8",
        {"perceptual": "resnet18"},
        {"patch_size": 16, PAPER + "arguments": {"width": 16, "growth": 8, "blocks": 1}}
        | {"discriminators::published::width": 16},
    ),
}


def train(bundle, data, folder, **options):
    run = RUNS[bundle]
    shared = {"manifest": data / run.data / "manifest.csv", "output_dir": folder, "preset": "paper"}
    try:
        run_bundle(bundle, "training", **shared | run.options | options)
    except SystemExit as refusal:
        if not (folder / "report/metrics.json").exists():
            raise
        print(refusal)  # A poor model still gets its row.


def row(bundle, folder):
    name, report = RUNS[bundle].score, json.loads((folder / "report/metrics.json").read_text())
    if bundle == "ecut":
        model, baseline = (report["distances"]["sets"][key][name] for key in ("model", "tone_map"))
    else:
        model, baseline = report["metrics"][name], report["baseline"][name]
    history = load_tensors(max(folder.glob("checkpoints/step_*.pt")))["best"]["history"]
    curve = ", ".join(f"{entry[name]:.4g}" for entry in history[-6:])
    return f"`{bundle}`", history[-1]["step"], name, f"{model:.4g}", f"{baseline:.4g}", curve


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("bundles", nargs="*", default=list(RUNS))
    parser.add_argument("--minutes", type=float, help="of training, for each")
    parser.add_argument(
        "--reduced", action="store_true", help="a quarter of the widths, and smaller patches, batches and folds"
    )
    parser.add_argument("--override", type=json.loads, default={}, help="more keys of train.yaml, as JSON")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    budget = {"max_minutes": given.minutes, PAPER + "validations": 6} if given.minutes else {}
    for bundle in given.bundles:
        options = budget | (RUNS[bundle].reduced if given.reduced else {}) | given.override
        train(bundle, given.data, given.folder / bundle, **options)
    header = "Bundle", "Steps", "Score", "Model", "Baseline", "The last validations"
    table(header, [row(bundle, given.folder / bundle) for bundle in given.bundles])
