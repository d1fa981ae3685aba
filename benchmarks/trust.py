"""How often ``input_fits``, the expected recall and precision, and ``p_real`` are right, on a manifest's test rows.

Each field is stained as it is, and after the simulated changes of ``damage.py``. It is harmed if its stain is then over
1 dB further from the real one, or loses 0.05 in nuclei F1. Inputs must be 8-bit, and on the model's pixel grid.

    python benchmarks/trust.py DATA/hemit_if_he/manifest.csv runs/trust --mpp 0.25

The model is trained into that folder for ten minutes, unless it is there. A manifest without test rows gives up all
but the top 512 rows of its val images for them.
"""

import argparse
from pathlib import Path

import cv2
import damage
import numpy as np
import pandas as pd
from common import table
from sklearn.metrics import roc_auc_score

from monai_vstain import load_model
from monai_vstain.analysis import NucleiAgreement
from monai_vstain.analysis.trust.real_nuclei import nucleus_features
from monai_vstain.bundle import run_bundle
from monai_vstain.data import read_manifest
from monai_vstain.metrics import compare_stains
from monai_vstain.slides import open_slide, write_png
from monai_vstain.slides.window import Window
from monai_vstain.transforms import unit_range
from monai_vstain.utils import write_csv

COLUMNS = ["input", "target"]
LISTS = {"drift": damage.DRIFT, "tuning": damage.TUNING, "held out": damage.HELD_OUT}


def with_test_rows(manifest, folder, calibrating_px=512, side_px=256):
    rows, lines = read_manifest(manifest, COLUMNS), []
    if any(row.split == "test" for row in rows):
        return manifest
    for row in rows:
        paths = {column: row.paths(column)[0].resolve() for column in COLUMNS}
        if row.split != "val":
            lines.append(row.values | paths)
            continue
        images = {column: open_slide(path).read() for column, path in paths.items()}
        whole = Window(0, 0, *images["input"].shape[1:])
        for part in [whole._replace(bottom=calibrating_px), *whole._replace(top=calibrating_px).split(side_px)]:
            name, split = f"{row.id}_{part.top}_{part.left}", "test" if part.top else "val"
            cut = {column: (folder / f"{name}_{column}.png").resolve() for column in COLUMNS}
            for column, path in cut.items():
                write_png(path, images[column][:, *part.within(whole)].transpose(1, 2, 0))
            lines.append(row.values | cut | {"id": name, "split": split, "group": "" if part.top else row.group})
    write_csv(folder / "pairs.csv", lines)
    return folder / "pairs.csv"


class Field:
    """One pair, with its real stain aligned once to the stain of its unchanged input."""

    def __init__(self, model, counter, row):
        self.model, self.counter, self.mpp = model, counter, model.facts.mpp
        self.pixels, self.real = (
            open_slide(row.paths("input")).read(),
            unit_range(open_slide(row.paths("target")).read()),
        )
        self.real = compare_stains(self.stain(self.pixels), self.real, False)[1]
        self.nuclei = counter.predict(self.real, self.mpp)

    def stain(self, pixels):
        stain = unit_range(self.model.predict(pixels, self.mpp))
        return np.stack([cv2.resize(plane, self.real.shape[:0:-1], interpolation=cv2.INTER_AREA) for plane in stain])

    def score(self, pixels):
        stain, trust = self.stain(pixels), self.model.assess(pixels, self.mpp)
        labels, probability = self.counter.segment(stain, self.mpp)
        found = NucleiAgreement.of(labels, self.nuclei)
        features = nucleus_features(found.virtual, stain, self.mpp, probability)
        return {
            "psnr": -10 * np.log10(np.square(stain - self.real).mean()),
            **found.scores(),
            "fits": trust.input_fits,
            "ok": trust.verdict == "ok",
            "reason": trust.input_reason,
            "flagged": trust.flagged_fraction,
            **trust.promise.expected.as_data(),
            "area": features[:, 0],
            "p_real": self.model.quality.real_nuclei(features, self.counter.id),
            "is_real": ~np.isin(np.arange(1, len(features) + 1), found.invented),
        }


def print_clean(clean, quality):
    print(f"Clean: {clean.fits.sum()} of {len(clean)} fit, and {clean.ok.sum()} are ok.")
    rows = []
    for name in ("recall", "precision"):
        true, expected = clean[f"nuclei_{name}"], clean[f"expected_{name}"]
        values = true.mean(), expected.mean(), (true - expected).abs().mean(), (true - quality[name]).abs().mean()
        rows.append([name, *(f"{value:.3f}" for value in values)])
    table(["", "Measured", "Expected", "Mean error of a field", "The same without adjusting"], rows)
    ok = clean[clean.ok]
    print(f"Of those that are ok, {(np.minimum(ok.nuclei_recall, ok.nuclei_precision) < 0.8).sum()} are under 0.8.")
    real, chance, area = (np.concatenate(clean[name].tolist()) for name in ("is_real", "p_real", "area"))
    print(f"p_real of {len(real)} nuclei: AUROC {roc_auc_score(real, chance):.3f}", end=" ")
    print(f"(by size {roc_auc_score(real, area):.3f}); mean {chance.mean():.3f}, with {real.mean():.3f} real.")


def print_changed(changed):
    for key in ("change", "list"):
        parts = changed.groupby(key, sort=False)
        counts = ([name, len(p), p.harmed.sum(), p.fits.sum(), (p.harmed & p.fits).sum()] for name, p in parts)
        table([key.capitalize(), "Fields", "Harmed", "Fit", "Harmed and fit"], counts)
    print(f"Harmed and said to fit: {(changed.harmed & changed.fits).mean():.1%} of {len(changed)} changed fields.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--mpp", type=float)
    parser.add_argument("--split", default="test", help="tune on val alone")
    parser.add_argument("--lists", nargs="*", choices=LISTS, default=list(LISTS))
    parser.add_argument("--each", type=int, default=10, help="the fields that get each change, taken in turn")
    parser.add_argument("--save", type=Path, help="a CSV with a line for each field and change")
    given = parser.parse_args()
    manifest = with_test_rows(given.manifest, given.model.with_name(f"{given.model.name}_fields"))
    if not given.model.exists():
        run_bundle("registain", "training", manifest=manifest, output_dir=given.model, mpp=given.mpp, max_minutes=10)
    model, counter = load_model(given.model), load_model("nuclei")
    rows = [row for row in read_manifest(manifest, COLUMNS) if row.split == given.split]
    changes = [(name, *change) for name in given.lists for change in LISTS[name].items()]
    every, lines = max(len(rows) // given.each, 1), []
    for number, row in enumerate(rows):
        field = Field(model, counter, row)
        lines.append(clean := field.score(field.pixels) | {"id": row.id, "list": "clean"})
        for kind, name, change in changes[number % every :: every]:
            found = field.score(damage.stored(change(field.pixels.astype(np.float32))))
            harmed = found["psnr"] < clean["psnr"] - 1 or found["nuclei_f1"] <= clean["nuclei_f1"] - 0.05
            lines.append(found | {"id": row.id, "list": kind, "change": name, "harmed": harmed})
    results = pd.DataFrame(lines)
    if given.save:
        results.drop(columns=["area", "p_real", "is_real"]).to_csv(given.save, index=False)
    print_clean(results[results.list == "clean"], model.facts.quality)
    if changes:
        print_changed(results[results.list != "clean"].astype({"harmed": bool}))
