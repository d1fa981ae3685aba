"""Every small super-resolution network, trained for the same CPU time on one thread and scored on the test rows.

python benchmarks/msr_baselines.py monuseg/manifest.csv runs/msr_baselines [MINUTES]
"""

import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from common import table

from monai_vstain import load_model
from monai_vstain.bundle import run_bundle
from monai_vstain.data import HeldOutRows
from monai_vstain.engines import MsrEvaluator, held_out_scans, scan_fields

PRESETS = ("compact", "espcn", "edsr", "mdsr", "rdn", "dbpn")
SCORES = [(f"{name}_x{scale}", digits) for name, digits in (("psnr", 2), ("ssim", 3)) for scale in (2, 4, 8)]


def main(manifest, folder, minutes=1.5):
    torch.set_num_threads(1)
    rows, fields = [], None
    for preset in PRESETS:
        options = {"preset": preset, "max_minutes": float(minutes), "patch_size": 24, "degradation": "bicubic"}
        options |= {"device": "cpu"}
        options |= {"manifest": Path(manifest), "output_dir": Path(folder) / preset, "presets::compact::validations": 1}
        # The trainer's clock counts CPU time here, so that other work on the machine takes nothing from a network.
        with mock.patch("monai_vstain.engines.trainer.time", SimpleNamespace(monotonic=time.process_time)):
            run_bundle("msr", "training", **options)
        model = load_model(Path(folder) / preset, "cpu")
        held_out = HeldOutRows(manifest, model.facts.trained_on, columns=["image"])
        fields = fields or scan_fields(held_out_scans(held_out, model))
        evaluator = MsrEvaluator(fields, model, baselines=not rows)
        evaluator.run()

        def scores(prefix="", means=evaluator.state.metrics):
            return [f"{means[prefix + name]:.{digits}f}" for name, digits in SCORES]

        if not rows:
            rows = [("Bilinear", "", "", *scores("baseline_bilinear_")), ("Bicubic", "", "", *scores("baseline_"))]
        weights = sum(parameter.numel() for parameter in model.network.parameters())
        rows.append((preset, f"{weights:,}", model.facts.training["steps"], *scores()))
    table(("Network", "Weights", "Steps", *(name for name, _ in SCORES)), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
