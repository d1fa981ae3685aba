"""The four unpaired methods at equal steps on two independent lists, and E-CUT against the truth that it never saw.

python benchmarks/ecut_methods.py methods DATA/dsd_unpaired/manifest.csv runs/methods
python benchmarks/ecut_methods.py hidden DATA/dsd_paired/manifest.csv runs/hidden --steps 2000 \\
    --paired_model runs/compare/with_r
"""

import argparse
import json
import time
from pathlib import Path

from common import table

from monai_vstain.bundle import run_bundle, run_model


def train(manifest, folder, **options):
    """The CPU seconds that it took."""
    start = time.process_time()
    run_bundle("ecut", "training", manifest=manifest, output_dir=folder, **options)
    return time.process_time() - start


def scores(model, manifest, folder, **options):
    run_model(model, "evaluation", manifest=manifest, output_dir=folder, **options)
    return json.loads((folder / "metrics.json").read_text())


def methods(manifest, folder, steps):
    rows = []
    for method in ("ecut", "cut", "ecyclegan", "cyclegan"):
        seconds = train(manifest, folder / method, nuclei="dark", method=method, max_steps=steps)
        report = scores(folder / method, manifest, folder / f"{method}_scores")
        sets = report["distances"]["sets"]
        rows.append((method, sets["model"] | report["metrics"] | {"cpu_seconds": seconds}))
    rows += [("colour map", sets["tone_map"] | report["baseline"]), ("grey", sets["grey"])]
    rows += [("real", sets["real"] | {"nuclei_density": report["real_nuclei_density"]})]
    return rows, ["fid", "kid", "structure", "nuclei_kept", "glass_kept", "nuclei_density", "cpu_seconds"]


def hidden(manifest, folder, steps, paired_model):
    """Training draws inputs and stains independently, so it cannot use the pairing."""
    rows = []
    for method, seed in (("ecut", 0), ("ecut", 1), ("ecut", 2), ("cyclegan", 0)):
        model = folder / f"{method}_{seed}"
        train(manifest, model, nuclei="bright", method=method, seed=seed, max_steps=steps)
        report = scores(model, manifest, folder / f"{model.name}_scores", paired=True)
        rows.append((model.name, report["metrics"]))
    if paired_model:
        rows.append(("registain", scores(paired_model, manifest, folder / "registain_scores")["metrics"]))
    return [*rows, ("colour map", report["baseline"])], ["correlation", "psnr", "ssim", "sharpness", "nuclei_f1"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("methods", "hidden"))
    parser.add_argument("manifest", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--paired_model", type=Path, help="a registain run on the same manifest")
    given = parser.parse_args()
    shared = given.manifest, given.folder, given.steps
    rows, names = methods(*shared) if given.part == "methods" else hidden(*shared, given.paired_model)
    table(["", *names], [[arm, *(f"{row[n]:.4g}" if row.get(n) else "" for n in names)] for arm, row in rows])
