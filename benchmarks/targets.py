"""H&E to fluorescence on ``hemit_if_he``, and one model of two stains against two models of one.

    python benchmarks/targets.py DATA runs/targets markers [--steps N]
    python benchmarks/targets.py DATA runs/targets several [--steps N]

``several`` learns DAPI and panCK; ``brightfield`` learns H&E and a second stain, simulated from it, from the
fluorescence. The joint model gets the budget, ten minutes by default, and each single one half of it.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import tifffile
from common import table

from monai_vstain import load_model
from monai_vstain.bundle import run_bundle, run_model
from monai_vstain.data import read_manifest
from monai_vstain.registration import apply_flow, estimate_flow
from monai_vstain.slides import open_slide, write_png
from monai_vstain.transforms import unit_range
from monai_vstain.utils import write_csv

NAMES, MPP = ["DAPI", "CD3", "panCK"], 0.25


def simulated_ihc(he, markers):
    """Brown where panCK is, on a pale haematoxylin."""
    density = -np.log(unit_range(he).clip(0.02, 1)) * [[[0.6]], [[0.35]], [[0.2]]]
    density = density + unit_range(markers[2]) * np.reshape([0.5, 1.0, 1.5], (3, 1, 1))
    return np.rint(np.exp(-density) * 255).astype(np.uint8).transpose(1, 2, 0)


def write_manifest(data, folder, job):
    folder.mkdir(parents=True, exist_ok=True)

    def saved(row, pixels, names):
        path = folder / f"{row.id}.{'_'.join(names)}.ome.tif"
        tifffile.imwrite(path, pixels, photometric="minisblack", metadata={"axes": "CYX", "Channel": {"Name": names}})
        return path.name

    lines = []
    for row in read_manifest(data / "hemit_if_he/manifest.csv", ("input", "target")):
        (scan,), (he,) = (row.paths(column) for column in ("input", "target"))
        markers, cells = open_slide(scan).read(), {"input": he.resolve()}
        if job == "markers":
            cells["target"] = saved(row, markers, NAMES)
        elif job == "several":
            cells |= {f"target_{NAMES[n]}": saved(row, markers[[n]], [NAMES[n]]) for n in (0, 2)}
        else:
            write_png(folder / f"{row.id}.ihc.png", simulated_ihc(open_slide(he).read(), markers))
            cells = {"input": scan.resolve(), "target_he": he.resolve(), "target_ihc": f"{row.id}.ihc.png"}
        lines.append({"id": row.id, **cells, "group": row.group, "split": row.split})
    write_csv(folder / "pairs.csv", lines)
    return folder / "pairs.csv"


def train(manifest, folder, given, share=1.0, **options):
    options |= {"max_steps": round(given.steps * share)} if given.steps else {"max_minutes": 10 * share}
    options |= {"target_kind": "fluorescence"} if given.job != "brightfield" else {}
    run_bundle("registain", "training", manifest=manifest, output_dir=folder, mpp=MPP, counter=given.counter, **options)
    return load_model(folder)


def psnr(model, rows):
    """The mean over the test rows, after block matching."""
    values = []
    for row in rows:
        made = unit_range(model.predict(open_slide(row.paths("input")).read(), MPP))
        real = unit_range(open_slide(row.paths(model.target.column)).read())
        values.append(-10 * np.log10(np.square(made - apply_flow(real, estimate_flow(made, real))).mean()))
    return np.mean(values)


def markers(manifest, folder, given):
    steps = train(manifest, folder / "model", given).facts.training["steps"]
    run_model(
        folder / "model", "evaluation", manifest=manifest, output_dir=folder / "test", mpp=MPP, counter=given.counter
    )
    channels = json.loads((folder / "test/metrics.json").read_bytes())["channels"]
    keys = "correlation", "ssim", "error", "cells_recall", "cells_precision"
    print(f"After {steps} steps; the linear baseline is in brackets.")
    table(
        ["Channel", *keys],
        [
            [name, *(f"{own[k] or 0:.3f} ({own['baseline'][k] or 0:.3f})" for k in keys)]
            for name, own in channels.items()
        ],
    )


def several(manifest, folder, given):
    rows, lines = [row for row in read_manifest(manifest, ["input"]) if row.split == "test"], []
    joint = train(manifest, folder / "joint", given)
    for name in (target.name for target in joint.targets):
        models = joint.only(name), train(manifest, folder / name, given, 0.5, targets=name)
        lines.append([name, *(f"{psnr(m, rows):.2f} after {m.facts.training['steps']} steps" for m in models)])
    table(["Target", "Aligned PSNR of the joint model", "Of its own model"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("job", choices=["markers", "several", "brightfield"])
    parser.add_argument("--steps", type=int, help="in place of ten minutes")
    parser.add_argument("--counter", default="auto")
    given = parser.parse_args()
    folder = given.folder / given.job
    (markers if given.job == "markers" else several)(
        write_manifest(given.data, folder / "data", given.job), folder, given
    )
