"""StepFF on GlaS: out-of-fold scores, the ablations, shuffled labels, and the map of a stitched slide.

    python benchmarks/stepff_glas.py DATA runs/glas [default] [ablations] [shuffled] [map]

DATA holds glas_cancer/manifest.csv (image, diagnosis, group, fold, mpp) and, for the ablations' stainer,
monuseg/manifest.csv. The label-free images of the ablations are simulated from the H&E.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from common import table, vstain
from PIL import Image

from monai_vstain.data import read_manifest
from monai_vstain.slides import at_pixel_size, open_slide
from monai_vstain.transforms import simulate_label_free, unit_range

MPP, FIELD, SHUFFLES = 0.62, 512, 1


def train(rows, folder, *options):
    """Returns the report and the seconds."""
    rows.to_csv(manifest := folder.with_suffix(".csv"), index=False)
    shared = "--manifest", manifest, "--output_dir", folder, "--cache_dir", folder.parent / "tiles"
    seconds, _ = vstain("train", "stepff", *shared, *options)
    return json.loads((folder / "report/metrics.json").read_text()), seconds


def ranged(part, name):
    return "{:.3f} ({:.2f} to {:.2f})".format(part["metrics"][name], *part["intervals"][name])


def scores(title, part):
    plain = (f"{part['metrics'][name]:.3f}" for name in ("f1", "precision", "recall", "ece"))
    return title, part["count"], ranged(part, "auroc"), ranged(part, "accuracy"), *plain


HEADER = "", "Count", "AUROC", "Accuracy", "F1", "Precision", "Recall", "Calibration error"


def default(rows, data, out):
    report, seconds = train(rows, out / "default")
    table(HEADER, [scores("Tiles", report), scores("Patients and labels", report["patients"])])
    print(f"Commonest class: accuracy {report['baseline']['accuracy']:.3f}. {seconds:.0f} s.")


def simulated(stain, path, seed):
    scan = simulate_label_free(unit_range(stain), np.random.default_rng(seed))
    tifffile.imwrite(path, scan, ome=True, metadata={"axes": "CYX"})
    return path


def ablations(rows, data, out):
    """The stainer learns from MoNuSeg, so it has seen no scored patient. The classical counter saves time."""
    (folder := out / "simulated").mkdir(exist_ok=True)
    pairs = []
    for n, row in enumerate(read_manifest(data / "monuseg/manifest.csv", ["image"])):
        stain = at_pixel_size(open_slide(row.paths("image"), row.mpp), MPP).read()
        Image.fromarray(stain.transpose(1, 2, 0)).save(target := folder / f"{row.id}.png")
        pairs.append({"input": simulated(stain, folder / f"{row.id}.ome.tif", n), "target": target, "group": row.group})
    if not (out / "stainer/configs/model.json").exists():
        pd.DataFrame(pairs).to_csv(out / "pairs.csv", index=False)
        options = "--mpp", MPP, "--max_steps", 400, "--registration", "false", "--output_dir", out / "stainer"
        vstain("train", "registain", "--manifest", out / "pairs.csv", *options)
    stains = enumerate(zip(rows.id, rows.image, strict=True))
    scans = [simulated(open_slide(path).read(), folder / f"{name}.ome.tif", n) for n, (name, path) in stains]
    options = "--stainer", out / "stainer", "--arms", "all", "--nuclei", "dark", "--counter", "classical"
    report, seconds = train(rows.assign(input=scans), out / "ablations", *options)
    gains = {
        k: "{:+.3f} ({:+.2f} to {:+.2f})".format(*a["gain"]["auroc"]) for k, a in report["arms"].items() if "gain" in a
    }
    lines = [(*scores(name, arm["tiles"]), gains.get(name, "")) for name, arm in report["arms"].items()]
    table((*HEADER, "Full model's gain in AUROC"), lines)
    print(f"{seconds:.0f} s.")


def shuffled(rows, data, out):
    """The labels are dealt out anew among the (patient, label) groups."""
    groups, lines = rows.groupby(["group", "label"]), []
    for seed in range(SHUFFLES):
        labels = np.random.default_rng(seed).permutation(groups.label.first().to_numpy())[groups.ngroup()]
        report, _ = train(rows.assign(label=labels), out / f"shuffled{seed}")
        lines.append((*scores(f"Shuffle {seed}", report)[:4], f"{report['baseline']['accuracy']:.3f}"))
    table((*HEADER[:4], "Commonest class"), lines)


def stitched(rows, data, out):
    """Fold 4 is held out: both its patients have both labels, so their stain cannot give the answer away."""
    train(rows.assign(split=np.where(rows.fold == 4, "test", "train")), out / "without4")
    held = rows[rows.fold == 4].sort_values("label", kind="stable")
    fields = [(open_slide(row.image).read()[:, :FIELD, :FIELD], row.label) for row in held.itertuples()]
    fields = [(pixels, label) for pixels, label in fields if pixels.shape[1:] == (FIELD, FIELD)]
    slide, truth = np.full((3, 5 * FIELD, 8 * FIELD), 245, np.uint8), {}
    for n, (pixels, label) in enumerate(fields):
        top, left = n % 5 * FIELD, n // 5 * FIELD
        slide[:, top : top + FIELD, left : left + FIELD], truth[left, top] = pixels, label
    tifffile.imwrite(out / "stitched.tif", slide.transpose(1, 2, 0), tile=(512, 512))
    vstain("infer", out / "without4", "--input", out / "stitched.tif", "--mpp", MPP, "--output_dir", out / "map")
    tiles = pd.read_csv(out / "map/stitched.classes.csv")
    tiles["truth"] = [truth.get(place, "glass") for place in zip(tiles.x, tiles.y, strict=True)]
    lines = [(k, len(t), (t.label == k).sum(), f"{t.p_malignant.mean():.2f}") for k, t in tiles.groupby("truth")]
    table(("Fields", "Tiles", "Called rightly", "Mean probability of malignant"), lines)
    print(f"{len(truth)} fields and {40 - len(truth)} tiles of glass; see {out / 'map/stitched.classes.png'}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*")
    given = parser.parse_args()
    data, out = given.data.resolve(), given.folder.resolve()
    out.mkdir(parents=True, exist_ok=True)
    rows = pd.read_csv(data / "glas_cancer/manifest.csv")
    rows = rows.assign(image=[data / "glas_cancer" / name for name in rows.image], label=rows.diagnosis)
    parts = {"default": default, "ablations": ablations, "shuffled": shuffled, "map": stitched}
    for name in given.parts or parts:
        parts[name](rows, data, out)
