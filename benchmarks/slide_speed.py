"""Staining speed from file to file for both presets, beside each network alone on the same tiles.

Speed does not depend on the weights, so each preset trains for one step. The slides are all tissue. "File to file"
is `predict_slide`: opening, fingerprinting, masking, reading, the network, the pyramid and the final rename.

    python benchmarks/slide_speed.py DATA/dsd_paired/manifest.csv
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from common import fields_of, table, tiled_slide, vstain

from monai_vstain import load_model
from monai_vstain.inferers import Window
from monai_vstain.networks import fold_norms
from monai_vstain.slides import write_png
from monai_vstain.utils import reuse_freed_memory, write_csv


def untrained(preset, field, folder):
    write_png(folder / "patch.png", field[:64, :64])
    write_csv(folder / "m.csv", [{"input": "patch.png", "target": "patch.png", "split": "train"}])
    options = ["--preset", preset, "--max_steps", 1, "--output_dir", folder / preset]
    vstain("train", "registain", "--manifest", folder / "m.csv", *options)
    return load_model(folder / preset)


def network_alone(model, side):
    network = fold_norms(model.network).to(memory_format=torch.channels_last)
    device, seconds = next(network.parameters()).device, 0.0
    for core in Window(0, 0, side, side).split(model.inferer.tile_size):
        size = core.with_halo(network.reach, network.stride, (side, side)).size
        tile = torch.randn(1, 3, *size).to(device, memory_format=torch.channels_last)
        start = time.perf_counter()
        with torch.inference_mode():
            network(tile)[0, 0, 0, 0].item()
        seconds += time.perf_counter() - start
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="its val inputs are tiled")
    parser.add_argument("--compact_side", type=int, default=8192)
    parser.add_argument("--paper_side", type=int, default=2048)
    given = parser.parse_args()
    reuse_freed_memory()  # As the commands do, and for both timings.
    fields, rates = fields_of(given.manifest, "input", "val"), {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for preset, side in (("compact", given.compact_side), ("paper", given.paper_side)):
            model, slide = untrained(preset, fields[0], folder), tiled_slide(folder / "slide.tif", fields, side)
            model.predict(fields[0][:256, :256].transpose(2, 0, 1))
            start = time.perf_counter()
            model.predict_slide(slide, folder / f"{preset}.ome.tif")
            rates[preset] = (
                side,
                side**2 / 1e6 / (time.perf_counter() - start),
                side**2 / 1e6 / network_alone(model, side),
            )
    rows = [
        [preset, side, f"{ours:.3g}", f"{alone:.3g}", f"{ours / alone:.0%}"]
        for preset, (side, ours, alone) in rates.items()
    ]
    table(["Preset", "Slide side, px", "File to file, Mpx/s", "Network alone, Mpx/s", "Share"], rows)
    print(f"compact is {rates['compact'][1] / rates['paper'][1]:.0f} times as fast as paper.")
