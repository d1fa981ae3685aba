"""Every small super-resolution network, trained for the same CPU time on one thread and scored on the val rows.

python benchmarks/msr_baselines.py DATA/monuseg/manifest.csv runs/msr_baselines [MINUTES]

Each is validated once, at its end, so those rows choose no weights.
"""

import json
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import fire
import torch
from common import table

from monai_vstain.bundle import run_bundle
from monai_vstain.models import read_facts

PRESETS = ("compact", "espcn", "edsr", "mdsr", "rdn", "dbpn")
SCORES = [(f"{name}_x{scale}", digits) for name, digits in (("psnr", 2), ("ssim", 3)) for scale in (2, 4, 8)]
OPTIONS = {"patch_size": 24, "degradation": "bicubic", "device": "cpu", "presets::compact::validations": 1}


def cells(means, prefix=""):
    return [f"{means[prefix + name]:.{digits}f}" for name, digits in SCORES]


def main(manifest, folder, minutes=1.5):
    torch.set_num_threads(1)
    rows = []
    for preset in PRESETS:
        run = Path(folder) / preset
        # The trainer's clock counts CPU time here, so that other work on the machine takes nothing from a network.
        with mock.patch("monai_vstain.engines.trainer.time", SimpleNamespace(monotonic=time.process_time)):
            options = {"manifest": Path(manifest), "output_dir": run, "preset": preset, "max_minutes": float(minutes)}
            run_bundle("msr", "training", **options, **OPTIONS)
        report = json.loads((run / "report/metrics.json").read_text())
        rows.append((preset, read_facts(run).training["steps"], *cells(report["metrics"])))
    plain = [("Bilinear", "", *cells(report["baseline"], "bilinear_")), ("Bicubic", "", *cells(report["baseline"]))]
    table(("Network", "Steps", *(name for name, _ in SCORES)), plain + rows)


if __name__ == "__main__":
    fire.Fire(main)
