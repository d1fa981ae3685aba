"""Seams and KID of the `paper` generator with frozen statistics, live ones, and live ones averaged over 50% overlap.

A seam is the mean colour step across the tiles' borders, over that between the columns and rows beside them: 1 is none.
The generator is narrowed, so that it learns something on a CPU.

    python benchmarks/ecut_seams.py DATA/dsd_unpaired/manifest.csv runs/seams
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from common import fields_of, table
from monai.inferers import SlidingWindowInferer

from monai_vstain import load_model
from monai_vstain.analysis import integrated_gradients
from monai_vstain.bundle import run_bundle
from monai_vstain.engines import TileFeatures
from monai_vstain.inferers import SlideInferer
from monai_vstain.metrics import KernelDistanceMetric
from monai_vstain.models import load_discriminator
from monai_vstain.transforms import ScaleChannels

TILE_PX = 128


def seam(images):
    ratios = []
    for axis in (2, 3):
        steps = images.diff(dim=axis).abs().movedim(axis, 0).flatten(1).mean(dim=1)
        borders = torch.arange(TILE_PX - 1, len(steps) - 8, TILE_PX)
        ratios.append(steps[borders].mean() / steps[torch.cat([borders - 8, borders + 8])].mean())
    return float(np.mean(ratios))


def tiles(images):
    return images.unfold(2, 128, 128).unfold(3, 128, 128).permute(0, 2, 3, 1, 4, 5).flatten(0, 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--width", type=int, default=8, help="64 is the published one")
    given = parser.parse_args()
    narrow = {
        "presets::paper::generator::width": given.width,
        "presets::paper::discriminator::channels": [given.width * n for n in (1, 2, 4, 8)],
        "presets::paper::nce::width": 4 * given.width,
        "presets::paper::validations": 1,
    }
    options = {
        "nuclei": "dark",
        "preset": "paper",
        "patch_size": TILE_PX,
        "learning_rate": 1e-3,
        "max_steps": given.steps,
    }
    run_bundle("ecut", "training", manifest=given.manifest, output_dir=given.folder, **options, **narrow)

    model, features = load_model(given.folder, "cpu"), TileFeatures()
    scale, network = ScaleChannels(model.facts.mean, model.facts.std), model.network
    inputs = torch.stack(
        [model.prepare(scale(f.transpose(2, 0, 1))) for f in fields_of(given.manifest, "input", "val")]
    )
    real = features(tiles(torch.from_numpy(np.stack(fields_of(given.manifest, "target", "val"))).movedim(3, 1) / 255))
    with torch.no_grad():
        made = {"Frozen, as in `vstain infer`": SlideInferer(TILE_PX)(inputs, network.eval())}
        for name, overlap in (("Live", 0.0), ("Live, 50% overlap averaged", 0.5)):
            made[name] = SlidingWindowInferer((TILE_PX, TILE_PX), 4, overlap)(inputs, network.train())
    kid = KernelDistanceMetric()
    rows = [[name, f"{seam(x):.2f}", f"{kid(features(tiles(x)), real):.2f}"] for name, x in made.items()]
    table(["Statistics", "Seam", "KID"], rows)
    stains = tiles(next(iter(made.values())))
    found = [integrated_gradients(load_discriminator(given.folder), tile.numpy()) for tile in stains[::20]]
    print("Attributions over the score difference:", *(f"{a.values.sum():.3g}/{a.difference:.3g}" for a in found))
