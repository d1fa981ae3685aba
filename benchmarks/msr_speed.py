"""How fast the shipped super-resolution model makes a region, and how much memory whole slides take.

python benchmarks/msr_speed.py DATA/monuseg/manifest.csv runs/msr_speed [SIDE ...]

Each SIDE is that of a 5x slide, all tissue, which the command enlarges by 8.
"""

import time
from pathlib import Path

import fire
import numpy as np
import torch
from common import fields_of, table, tiled_slide, vstain

from monai_vstain import load_model
from monai_vstain.networks import halvings


def mosaic(manifest):
    """768 x 768 px at 5x, from the training fields."""
    fields = (torch.from_numpy(field).permute(2, 0, 1)[None].float() for field in fields_of(manifest, "image", "train"))
    small = [halvings(field[..., :768, :768], 8)[0][0].round().clamp(0, 255).byte().numpy() for field in fields]
    return np.block([[small[(8 * row + column) % len(small)] for column in range(8)] for row in range(8)]).transpose(
        1, 2, 0
    )


def main(manifest, folder, *sides):
    folder, field, model, rows = Path(folder), mosaic(manifest), load_model("msr", "cpu"), []
    slide = tiled_slide(folder / "low.tif", [field], 1024, 2.0)
    for scale in (8, 4, 2):
        times = []
        for step in range(21):
            start = time.perf_counter()
            model.predict_region(slide, (100 + 32 * step, 300), (128, 128), scale=scale)
            times.append(1000 * (time.perf_counter() - start))
        rows.append((f"x{scale}", f"{np.median(times[1:]):.0f}", f"{max(times[1:]):.0f}"))
    table((f"128 px region, {torch.get_num_threads()} threads", "Median, ms", "Slowest of 20, ms"), rows)

    rows = []
    for side in map(int, sides):
        source = tiled_slide(folder / f"low{side}.tif", [field], side, 2.0)
        seconds, memory = vstain("infer", "msr", "--input", source, "--output_dir", folder, "--overwrite")
        rows.append((side, 8 * side, f"{seconds:.0f}", f"{memory:.0f}"))
    if rows:
        print()
        table(("Input side, px", "Output side, px", "Seconds", "Peak memory, MB"), rows)


if __name__ == "__main__":
    fire.Fire(main)
