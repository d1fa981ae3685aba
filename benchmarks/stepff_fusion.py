"""A made-up task whose label needs both images and the nuclei features, to show that the full model uses all three.

    python benchmarks/stepff_fusion.py runs/fusion

Each simulated tile has three independent cues, and its label is their majority: fibres in the label-free image only,
fibres in the H&E's stroma only, and whether its two nuclei lie far apart. A model that sees one or two cues can reach
an accuracy of 0.75. The nuclei show in the images too, but further apart than the compact encoder sees in the
small crops that it learns from here.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from common import table, vstain
from PIL import Image
from scipy import ndimage

SIDE, PATIENTS, TILES = 128, 20, 8
NUCLEUS, STROMA = np.array([0.35, 0.2, 0.55]), np.array([0.92, 0.65, 0.8])


def noise(random, sigma):
    values = ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), sigma, mode="wrap")
    return values / values.std()


def tile(random, in_scan, in_stain, far):
    """A label-free image and an H&E."""
    angle = random.uniform(0, 2 * np.pi)
    half = np.array([np.cos(angle), np.sin(angle)]) * (random.uniform(90, 104) if far else random.uniform(64, 78)) / 2
    centres = random.uniform(10 + abs(half), SIDE - 10 - abs(half)) + np.array([half, -half])
    distance = np.linalg.norm(np.indices((SIDE, SIDE))[..., None] - centres.T[:, None, None], axis=0).min(axis=-1)
    nuclei = (random.uniform(7, 8) - distance).clip(0, 1)
    scan = 2000 + 6000 * nuclei + 500 * noise(random, (0.6, 4) if in_scan else 1.2) * (1 - nuclei)
    stroma = STROMA + 0.04 * noise(random, (0.6, 4) if in_stain else 1.2)[..., None]
    stain = stroma + (NUCLEUS - stroma) * nuclei[..., None]
    return scan.clip(0).astype(np.uint16), np.rint(stain.clip(0, 1) * 255).astype(np.uint8)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--paper", action="store_true", help="the published network alone, from random weights")
    given = parser.parse_args()
    (out := given.folder.resolve()).mkdir(parents=True, exist_ok=True)
    random, rows = np.random.default_rng(0), []
    for n in range(PATIENTS * TILES):
        cues = [bool(n >> bit & 1) for bit in range(3)]
        scan, stain = tile(random, *cues)
        tifffile.imwrite(out / f"{n}.tif", scan)
        Image.fromarray(stain).save(out / f"{n}.png")
        rows.append({"input": f"{n}.tif", "image": f"{n}.png", "label": int(sum(cues) > 1), "group": n // TILES})
    pd.DataFrame(rows).to_csv(out / "manifest.csv", index=False)
    recipe = ("--preset", "paper", "--folds", 2) if given.paper else ("--arms", "all", "--patch_size", 32)
    options = "--mpp", 0.5, *recipe, "--max_steps", 100, "--output_dir", out / "run"
    vstain("train", "stepff", "--manifest", out / "manifest.csv", *options)
    report, lines = json.loads((out / "run/report/metrics.json").read_text()), []
    for name, arm in report["arms"].items():
        gain = "{:+.3f} ({:+.2f} to {:+.2f})".format(*arm["gain"]["accuracy"]) if "gain" in arm else ""
        lines.append((name, *(f"{arm['tiles']['metrics'][score]:.3f}" for score in ("auroc", "accuracy")), gain))
    table(("Arm", "AUROC", "Accuracy", "Full model's gain in accuracy"), lines)
