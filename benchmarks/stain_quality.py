"""Train a stain with the defaults, and score its held-out rows by the nuclei network of the first release.

    python benchmarks/stain_quality.py DATA/dsd_paired/manifest.csv runs/quality --mpp 0.5

That network and the classical counter take no part in training. ``--unpaired`` trains ecut on the pairs as two
independent lists, and ``--model`` scores a trained model instead. The last columns show a grid, and the loss at 0.55
of the exposure.
"""

import argparse
import io
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import table

from monai_vstain import load_model
from monai_vstain.bundle import run_bundle
from monai_vstain.data import read_manifest
from monai_vstain.engines import NucleiCheck
from monai_vstain.metrics import compare_stains, detail_correlation, dye_correlation
from monai_vstain.slides import open_slide
from monai_vstain.transforms import unit_range
from monai_vstain.utils import reuse_freed_memory, write_csv

FIRST_RELEASE = "c70801b"


def first_nuclei_model(folder):
    command = ["git", "-C", Path(__file__).parents[1], "archive", FIRST_RELEASE, "bundles/nuclei"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
        archive.extractall(folder, filter="data")
    return folder / "bundles/nuclei"


def without_pairs(rows, path):
    """Every other row gives its input, and the rest their stains, so that no stain shows an input's field."""
    columns = ("input", "target")
    write_csv(
        path,
        [
            {key: row.paths(key)[0].resolve() if key == columns[number % 2] else "" for key in columns}
            | {"split": row.split}
            for number, row in enumerate(row for row in rows if row.split != "test")
        ],
    )
    return path


def grid(image):
    """The highest power at a harmonic of the 4 px groups, over that of its neighbours. Noise gives about 4."""
    grey = image.mean(axis=0)[: image.shape[1] // 4 * 4, : image.shape[2] // 4 * 4]
    power = np.abs(np.fft.fft2((grey - grey.mean()) * np.outer(*map(np.hanning, grey.shape)))) ** 2
    peaks = [(row * len(power) // 4, column * power.shape[1] // 4) for row in range(4) for column in range(3)][1:]
    return max(power[y, x] / np.roll(power, (8 - y, 8 - x), (0, 1))[:17, :17].mean() for y, x in peaks)


def score(stain, pixels, real, mpp, counters):
    virtual = stain(pixels)
    scores, aligned = compare_stains(virtual, real, residual_drift=False)
    network, classical = (counter.compare(virtual, aligned, mpp).scores() for counter in counters)
    dimmed = compare_stains(stain(np.rint(pixels * 0.55).astype(pixels.dtype)), real, residual_drift=False)[0]
    return {
        "F1": network["nuclei_f1"],
        "Recall": network["nuclei_recall"],
        "Precision": network["nuclei_precision"],
        "Classical F1": classical["nuclei_f1"],
        "Dye r": dye_correlation(virtual, aligned, mpp),
        "Correlation": detail_correlation(virtual, aligned),
        "PSNR": scores["psnr"],
        "Sharpness": scores["sharpness"],
        "Grid": grid(virtual),
        "Dimmed, dB": dimmed["psnr"] - scores["psnr"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mpp", type=float, required=True)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--steps", type=int, help="in place of the minutes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unpaired", action="store_true")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--baseline", action="store_true", help="also score the linear colour map")
    given = parser.parse_args()
    reuse_freed_memory()
    rows, folder = read_manifest(given.manifest, ["input", "target"]), given.model or given.folder / "model"
    options = {"output_dir": folder, "mpp": given.mpp, "seed": given.seed}
    options |= {"max_steps": given.steps} if given.steps else {"max_minutes": given.minutes}
    if given.unpaired:
        lists = without_pairs(rows, given.folder / "lists.csv")
        run_bundle("ecut", "training", manifest=lists, nuclei="bright", target_mpp=given.mpp, **options)
    elif not given.model:
        run_bundle("registain", "training", manifest=given.manifest, **options)

    model = load_model(folder)
    matrix, facts = np.float32(model.facts.colour_map), model.facts
    mean, std = (np.float32(values)[:, None, None] for values in (facts.mean, facts.std))
    stains = {"Model": lambda pixels: unit_range(model.predict(pixels, given.mpp))}
    if given.baseline:
        offset = matrix[:, -1, None, None]
        stains["Colour map"] = lambda x: (np.tensordot(matrix[:, :-1], (x - mean) / std, 1) + offset).clip(0, 1)
    counters = [NucleiCheck([], name) for name in (first_nuclei_model(given.folder), "classical")]
    held_out = [row for row in rows if row.split == "test"] or [row for row in rows if row.split == "val"]
    pairs = [[open_slide(row.paths(key)).read() for key in ("input", "target")] for row in held_out]
    means = {
        name: pd.DataFrame([score(stain, x, unit_range(y), given.mpp, counters) for x, y in pairs]).mean()
        for name, stain in stains.items()
    }
    print(f"{len(pairs)} {held_out[0].split} rows, after {facts.training['steps']} steps")
    table(["", *means["Model"].index], [[name, *(f"{value:.3f}" for value in row)] for name, row in means.items()])
