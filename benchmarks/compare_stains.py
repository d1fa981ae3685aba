"""RegiStain with R, without R, and the TransUNet baseline, trained for equal steps and compared field by field.

python benchmarks/compare_stains.py DATA/dsd_paired/manifest.csv runs/compare
"""

import argparse
import json
from pathlib import Path

from common import table, vstain

ARMS = {"with_r": [], "without_r": ["--registration", "false"], "transunet": ["--preset", "transunet"]}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    given = parser.parse_args()
    for arm, options in ARMS.items():
        budget = ["--max_steps", given.steps, "--output_dir", given.folder / arm]
        vstain("train", "registain", "--manifest", given.manifest, *budget, *options)
    scores = given.folder / "scores"
    vstain("evaluate", *(given.folder / arm for arm in ARMS), "--manifest", given.manifest, "--output_dir", scores)

    reports = {arm: json.loads((scores / arm / "metrics.json").read_text()) for arm in ARMS}
    rows = {arm: report["metrics"] for arm, report in reports.items()} | {"linear": reports["with_r"]["baseline"]}
    names = ["psnr", "ssim", "sharpness", "psnr_aligned", "ssim_aligned", "delta_e"]
    names += ["nuclei_real", "nuclei_virtual", "nuclei_invented", "nuclei_missing", "nuclei_f1"]
    table(["", *names], [[arm, *(f"{row[n]:.4g}" if n in row else "" for n in names)] for arm, row in rows.items()])
    print(*reports["with_r"]["checks"], f"The paired tests are in {scores / 'report.html'}", sep="\n")
