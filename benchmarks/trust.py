"""How well the trust map tells clean tissue from simulated damage and from other modalities, cell by cell.

The model is calibrated anew: on its train rows, with limits from the upper half of each val image. All figures are from
the lower halves. Damaged tissue that the map takes for glass counts as missed. The baseline is a cell's distance
from the training tissue's mean brightness. Inputs must be 8-bit, and on the model's pixel grid.

    python benchmarks/trust.py DATA/dsd_paired/manifest.csv runs/quality/model --other DATA/noch_multiphoton_he/mp/*
"""

import argparse
import itertools
from pathlib import Path

import damage
import numpy as np
from common import fields_of, table
from scipy.stats import spearmanr
from skimage.measure import block_reduce
from sklearn.metrics import roc_auc_score

from monai_vstain import load_model
from monai_vstain.analysis.trust.signals import CELL_PX, SPOT_PX, flip_disagreement
from monai_vstain.data import read_manifest
from monai_vstain.metrics import compare_stains
from monai_vstain.models import make_model
from monai_vstain.slides import ArraySlide, open_slide
from monai_vstain.transforms import ScaleChannels, unit_range

MAIN = ("Defocus", "Saturation", "Swapped channels", "Fold", "Another modality")


def halves(manifest, column, channels):
    """The upper and the lower halves of the val images, in whole cells."""
    upper, lower = [], []
    for field in fields_of(manifest, column, "val"):
        rows, columns = len(field) // (2 * CELL_PX) * CELL_PX, field.shape[1] // CELL_PX * CELL_PX
        upper.append(field[:rows, :columns, :channels].transpose(2, 0, 1))
        lower.append(field[rows : 2 * rows, :columns, :channels].transpose(2, 0, 1))
    return upper, lower


def faults(pixels):
    """Each kind of damage, at its several strengths."""
    orders = list(itertools.permutations(range(len(pixels))))[1:]
    return {
        "Clean": [pixels],
        "Defocus": [damage.defocus(pixels, sigma) for sigma in (1, 2, 4)],
        "Saturation": [damage.saturated(pixels, 0.1), damage.saturated(pixels, 0.3), damage.clipped(pixels, 0.2)],
        "Swapped channels": [pixels[list(order)] for order in orders],
        "Fold": [damage.folded(pixels, through) for through in (0.3, 0.6, 1.0)],
        "Fold, the faintest alone": [damage.folded(pixels, 0.3)],
        "Exposure × 0.5, 2": [damage.exposed(pixels, gain) for gain in (0.5, 2)],
        "Exposure × 0.7, 1.4": [damage.exposed(pixels, gain) for gain in (0.7, 1.4)],
        "Exposure × 0.9, 1.1": [damage.exposed(pixels, gain) for gain in (0.9, 1.1)],
        "Grey saved as RGB": [damage.grey(pixels)] if orders else [],
        "Noise of 8 grey levels": [damage.noisy(pixels, 8)],
        "JPEG at quality 30": [damage.compressed(pixels, 30)],
        "Enlarged × 1.25": [damage.enlarged(pixels, 1.25)],
        "Enlarged × 2": [damage.enlarged(pixels, 2)],
    }


def recalibrated(model, train, val):
    scans = (
        [(*model.locate_tissue(model.open(source, model.facts.mpp)), None) for source in sources]
        for sources in (train, val)
    )
    return make_model(model.calibrate(*scans), model.network)


def by_cell(values, side=CELL_PX):
    return block_reduce(values, side, np.mean)


def judge(model, pixels, tissue=None):
    """The score and the baseline of each cell of ``tissue``, and the verdict."""
    trust = model.assess(pixels, model.facts.mpp)
    tissue = np.isfinite(trust.score) if tissue is None else tissue
    baseline = np.abs(by_cell(pixels.mean(axis=0)) - np.mean(model.facts.mean))
    return np.nan_to_num(trust.score, nan=-1e3)[tissue], baseline[tissue], [trust.verdict == "review"]


def auroc(clean, damaged):
    return roc_auc_score([0] * len(clean) + [1] * len(damaged), np.r_[clean, damaged])


def print_separation(results):
    joined = {kind: list(map(np.concatenate, zip(*parts, strict=True))) for kind, parts in results.items() if parts}
    clean, rows = joined["Clean"], []
    for kind, (scores, baseline, reviews) in joined.items():
        areas = (auroc(clean[0], scores), auroc(clean[1], baseline))
        shown = ["", ""] if kind == "Clean" else [f"{area:.3f}" for area in areas]
        rows.append([kind, len(scores), *shown, f"{np.mean(scores > 1):.1%}", f"{reviews.sum()} of {len(reviews)}"])
    table(["Input", "Cells", "AUROC", "Baseline", "Flagged", "`review`"], rows)
    kinds = [kind for kind in MAIN if kind in joined]
    ours, plain = (np.mean([auroc(clean[n], joined[kind][n]) for kind in kinds]) for n in (0, 1))
    print(f"Overall AUROC, weighting {', '.join(kinds)} alike: {ours:.3f}; baseline {plain:.3f}.")


def print_correlation(model, inputs, stains):
    """With each cell's mean absolute error against the real stain, aligned once to the clean input's."""
    clean, mixed, unsure = [], [], []
    for pixels, real in zip(inputs, stains, strict=True):
        aligned = compare_stains(unit_range(model.predict(pixels, model.facts.mpp)), unit_range(real), False)[1]
        tissue = np.isfinite(model.assess(pixels, model.facts.mpp).score)
        for kind, versions in faults(pixels).items():
            for version in versions[:3] if kind in ("Clean", *MAIN) else ():
                error = by_cell(np.abs(unit_range(model.predict(version, model.facts.mpp)) - aligned).mean(axis=0))
                mixed.append([error[tissue], *judge(model, version, tissue)[:2]])
                clean += mixed[-1:] if kind == "Clean" else []
        scaled = ScaleChannels(model.facts.mean, model.facts.std)(pixels).to(next(model.network.parameters()).device)
        doubt = flip_disagreement(scaled, model.network, model.network.stride)
        unsure.append(by_cell(doubt, CELL_PX // SPOT_PX)[tissue])
    for name, parts in (("Clean", clean), ("Clean and damaged", mixed)):
        error, score, baseline = np.hstack(parts)
        ours, plain = (spearmanr(error, values).statistic for values in (score, baseline))
        print(f"{name}, {len(error)} cells: Spearman's rho with the error is {ours:.2f}; baseline {plain:.2f}.")
    print(f"Clean, by `unsure` alone: {spearmanr(np.hstack(clean)[0], np.hstack(unsure)).statistic:.2f}.")


def print_new_groups(model, rows):
    """Clean tissue of a group that the calibration never saw, although the network did."""
    groups = sorted({row.group for row in rows})
    for group in groups if len(groups) > 1 else ():
        others = [row.paths("input") for row in rows if row.group != group]
        without = recalibrated(model, others[::2], others[1::2])
        areas = sum(without.assess(row.paths("input"), model.facts.mpp).areas for row in rows if row.group == group)
        print(f"Calibrated without {group}, {areas[:-1].sum() / areas.sum():.1%} of its clean tissue is flagged.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--other", type=Path, nargs="*", default=[], help="8-bit images of another modality")
    parser.add_argument("--unpaired", action="store_true", help="the targets are not aligned, so there is no error")
    given = parser.parse_args()
    model = load_model(given.model)
    channels, mpp = len(model.facts.channel_names), model.facts.mpp
    (upper, lower), stains = halves(given.manifest, "input", channels), halves(given.manifest, "target", 3)[1]
    train = [row for row in read_manifest(given.manifest, ["input"]) if row.split == "train" and row.get("input")]
    model = recalibrated(model, [row.paths("input") for row in train], map(ArraySlide, upper))

    results = {}
    for pixels in lower:
        tissue = np.isfinite(model.assess(pixels, mpp).score)
        for kind, versions in faults(pixels).items():
            results.setdefault(kind, []).extend(judge(model, version, tissue) for version in versions)
    others = [open_slide(path).read()[:channels, :512, :512] for path in given.other]
    results["Another modality"] = [judge(model, pixels) for pixels in others]
    results["Real H&E"] = [judge(model, pixels) for pixels in stains if channels == 3]
    print_separation(results)
    if not given.unpaired:
        print_correlation(model, lower, stains)
    print_new_groups(model, train)
