"""What the registration network is worth, when the training targets are given known smooth warps.

Each arm trains for equal steps without the adversary. The val targets are never warped, but are aligned for scoring.

    python benchmarks/registration_value.py DATA/dsd_paired/manifest.csv runs/registration
"""

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import table, vstain

from monai_vstain.data import read_manifest
from monai_vstain.registration import apply_flow
from monai_vstain.reports import to_picture
from monai_vstain.slides import open_slide, write_png
from monai_vstain.transforms import random_flow, unit_range
from monai_vstain.utils import write_csv

WARPS = [(3, 48), (6, 96), (12, 256)]
"""Root mean square length and the distance between knots, in pixels."""


def warp_targets(manifest, folder, size_px, spacing_px):
    random, rows = np.random.default_rng(2024), []
    for number, row in enumerate(read_manifest(manifest, ["input", "target"])):
        source, target = (row.paths(column)[0].resolve() for column in ("input", "target"))
        if row.split == "train":
            real, target = unit_range(open_slide(target).read()), (folder / f"targets/{number}.png").resolve()
            write_png(target, to_picture(apply_flow(real, random_flow(real.shape[1:], size_px, random, spacing_px))))
        rows.append(row.values | {"input": source, "target": target})
    write_csv(folder / "warped.csv", rows)
    return folder / "warped.csv"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=900)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given = parser.parse_args()
    warped = [warp_targets(given.manifest, given.folder / f"warp_{warp[0]}", *warp) for warp in WARPS]
    arms = [(given.manifest, False), *((manifest, with_r) for manifest in warped for with_r in (False, True))]

    def train(number):
        (manifest, registration), folder = arms[number], given.folder / f"arm_{number}"
        options = ["--registration", registration, "--adversary", False, "--counter", "classical"]
        options += ["--seed", given.seed, "--max_steps", given.steps]
        vstain("train", "registain", "--manifest", manifest, "--output_dir", folder, *options, threads=1)
        return json.loads((folder / "report/metrics.json").read_text())["metrics"]

    with ThreadPoolExecutor(given.jobs) as pool:
        unwarped, *others = pool.map(train, range(len(arms)))
    lines = []
    for warp, without, with_r in zip(WARPS, others[::2], others[1::2], strict=True):
        cells = []
        for name in ("ssim_aligned", "psnr_aligned"):
            best, worst, found = (scores[name] for scores in (unwarped, without, with_r))
            cells += [f"{best:.3f}, {worst:.3f}, {found:.3f}", f"{(found - worst) / (best - worst):.0%}"]
        lines.append([*warp, *cells, f"{with_r['drift_px'] - unwarped['drift_px']:+.2f}"])
    table(
        [
            "Warp, px",
            "Knots, px",
            "Aligned SSIM: unwarped, without R, with R",
            "Closed",
            "PSNR",
            "Closed",
            "More drift, px",
        ],
        lines,
    )
