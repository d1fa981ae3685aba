"""How many planted faults ``vstain pair`` finds in real H&E, and how many clean fields it drops.

    python benchmarks/screening.py DATA FOLDER

Each of MoNuSeg's 14 test images is a slide of 16 fields, six of which get one simulated fault each. The label-free
scan is simulated from the unspoilt image, and the stain is bent by a smooth warp of 2 px.
"""

from __future__ import annotations

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage

from monai_vstain.analysis import glass_colour
from monai_vstain.data import read_manifest
from monai_vstain.pairing import FieldOptions, PairingRun
from monai_vstain.registration import apply_flow
from monai_vstain.reports import to_picture
from monai_vstain.slides import open_slide, write_png
from monai_vstain.transforms import unit_range
from monai_vstain.transforms.simulation import random_flow, simulate_label_free
from monai_vstain.utils import write_csv, write_json

SIDE = 250
FAULTS = ("out of focus", "saturated", "fold", "lost tissue", "not aligned", "poorly stained")


def spoil(fault: str, scan: np.ndarray, stain: np.ndarray, white: np.ndarray) -> None:
    """Change one field's two views in place."""
    turned = stain[:, ::-1, ::-1].copy()
    if fault == "out of focus":
        stain[:] = ndimage.gaussian_filter(stain, (0, 3, 3))
    elif fault == "saturated":
        scan[0, 80:170, 80:170] = 65535
    elif fault == "fold":
        stain[:, 80:160] *= (turned[:, :80] / white).clip(0, 1)
    elif fault == "lost tissue":
        stain[:, 70:180, 70:180] = white
    elif fault == "not aligned":
        stain[:] = turned
    else:
        stain[:] = white * (stain / white).clip(0, 1) ** 0.25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    options, random, planted, rows = parser.parse_args(), np.random.default_rng(2), {}, []
    folder = options.folder
    write_json(folder / "identity.json", {"moving_to_fixed": [[1, 0, 0], [0, 1, 0]]})
    for row in read_manifest(options.data / "monuseg/manifest.csv", ("image",)):
        if row.split != "test":
            continue
        stain = unit_range(open_slide(row.paths("image")).read())
        scan, white = simulate_label_free(stain, random), glass_colour(stain)[:, None, None]
        for fault, index in zip(FAULTS, random.permutation(16), strict=False):
            y, x = SIDE * (index // 4), SIDE * (index % 4)
            spoil(fault, scan[:, y : y + SIDE, x : x + SIDE], stain[:, y : y + SIDE, x : x + SIDE], white)
            planted[f"{row.id}_x{x}_y{y}_w{SIDE}"] = fault
        tifffile.imwrite(folder / f"{row.id}.tif", scan, photometric="minisblack")
        write_png(folder / f"{row.id}.png", to_picture(apply_flow(stain, random_flow(stain.shape[1:], 2, random))))
        files = {"input": f"{row.id}.tif", "target": f"{row.id}.png", "transform": "identity.json"}
        rows.append({"id": row.id, **files, "mpp": row.mpp})
    write_csv(folder / "pairs.csv", rows)
    PairingRun(
        folder / "pairs.csv", folder / "paired", FieldOptions(SIDE, mutual_information=False), jobs=1, overwrite=True
    ).run()

    table = read_manifest(folder / "paired/fields.csv", ("id", "status", "reason"))
    for fault in (*FAULTS, None):
        reasons = [line.get("reason") for line in table if planted.get(line.id) == fault]
        named = (
            f"{sum(fault in reason for reason in reasons)} for that reason"
            if fault
            else dict(Counter(filter(None, reasons)))
        )
        print(f"{fault or 'clean'}: {sum(map(bool, reasons))} of {len(reasons)} dropped, {named}")


if __name__ == "__main__":
    main()
