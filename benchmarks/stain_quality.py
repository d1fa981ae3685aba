"""Train with the defaults for ten minutes through MONAI's command, score the val fields, and stain one of them.

python benchmarks/stain_quality.py DATA/dsd_paired/manifest.csv runs/quality
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import openslide
from common import table

from monai_vstain.bundle import bundle_folder
from monai_vstain.data import read_manifest


def monai_run(run_id, config, *options):
    command = [sys.executable, "-m", "monai.bundle", "run", run_id, "--config_file", config, *options]
    subprocess.run(list(map(str, command)), check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", default=10)
    given = parser.parse_args()
    model, stained = given.folder / "model", given.folder / "stained"

    config = bundle_folder("registain") / "configs/train.yaml"
    monai_run("training", config, "--manifest", given.manifest, "--output_dir", model, "--max_minutes", given.minutes)
    field = next(row for row in read_manifest(given.manifest, ["input"]) if row.split == "val").paths("input")[0]
    monai_run("inference", model / "configs/inference.json", "--input", field, "--output_dir", stained)

    report = json.loads((model / "report/metrics.json").read_text())
    names = ["psnr", "ssim", "sharpness", "drift_px", "psnr_aligned", "ssim_aligned"]
    table(["", *names], [[who, *(f"{report[who][name]:.3f}" for name in names)] for who in ("metrics", "baseline")])
    print("Training:", json.loads((model / "configs/model.json").read_text())["training"])
    print("OpenSlide finds the levels", openslide.OpenSlide(next(stained.glob("*.ome.tif"))).level_dimensions)
    print("Now look at", model / "report/report.html")
