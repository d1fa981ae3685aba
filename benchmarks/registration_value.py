"""What the registration network is worth, when the training targets are given known smooth warps.

Three arms train for equal steps without the adversary, on each seed. The val targets are never warped.

    python benchmarks/registration_value.py DATA/dsd_paired/manifest.csv runs/registration
"""

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
from common import table, vstain

from monai_vstain.data import read_manifest
from monai_vstain.registration import apply_flow
from monai_vstain.reports import to_picture
from monai_vstain.slides import open_slide, write_png
from monai_vstain.transforms import random_flow, unit_range
from monai_vstain.utils import write_csv


def warp_targets(manifest, folder, size_px):
    random, rows = np.random.default_rng(2024), []
    for number, row in enumerate(read_manifest(manifest, ["input", "target"])):
        source, target = (row.paths(column)[0].resolve() for column in ("input", "target"))
        if row.split == "train":
            real, target = unit_range(open_slide(target).read()), (folder / f"targets/{number}.png").resolve()
            write_png(target, to_picture(apply_flow(real, random_flow(real.shape[1:], size_px, random))))
        rows.append(row.values | {"input": source, "target": target})
    write_csv(folder / "warped.csv", rows)
    return folder / "warped.csv"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--warp_px", type=float, default=6.0, help="the warps' root mean square length")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given = parser.parse_args()
    warped = warp_targets(given.manifest, given.folder, given.warp_px)
    arms = {"unwarped": (given.manifest, False), "warped_without_r": (warped, False), "warped_with_r": (warped, True)}

    def train(job):
        arm, seed = job
        (manifest, registration), folder = arms[arm], given.folder / f"{arm}_{seed}"
        options = ["--registration", registration, "--adversary", False, "--seed", seed, "--max_steps", given.steps]
        vstain("train", "registain", "--manifest", manifest, "--output_dir", folder, *options, threads=1)
        scores = json.loads((folder / "report/metrics.json").read_text())["metrics"]
        return [scores[name] for name in ("psnr", "ssim", "drift_px")]

    with ThreadPoolExecutor(given.jobs) as pool:
        results = np.reshape(list(pool.map(train, product(arms, given.seeds))), (len(arms), len(given.seeds), 3))
    means, spreads = results.mean(axis=1), results.std(axis=1)
    cells = [[f"{m:.4f} ± {s:.4f}" for m, s in zip(*pair, strict=True)] for pair in zip(means, spreads, strict=True)]
    table(["Targets", "PSNR, dB", "SSIM", "Drift, px"], [[arm, *row] for arm, row in zip(arms, cells, strict=True)])
    ceiling, without, with_r = means
    print(f"R closes {(with_r[1] - without[1]) / (ceiling[1] - without[1]):.0%} of the SSIM gap.")
    print(f"G drifts {with_r[2] - ceiling[2]:+.2f} px more than with unwarped targets.")
