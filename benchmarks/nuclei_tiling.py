"""The nuclei of one slide at two tile sizes, and peak memory on a simulated slide of a million nuclei.

The first slide is four labelled fields side by side. The second repeats one simulated tile of packed nuclei, since
a million at their real density would cover two gigapixels; memory follows the tile size and the count, not the area.

    python benchmarks/nuclei_tiling.py DATA/monuseg/manifest.csv
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from common import fields_of, table, tiled_slide, vstain
from scipy import ndimage

from monai_vstain.slides import write_png

PITCH_PX = 512 / 42


def packed_tile():
    offsets = np.indices((512, 512)) % PITCH_PX - PITCH_PX / 2
    colours = np.where(np.hypot(*offsets)[..., None] < 3.8, (80, 45, 135), (235, 175, 210))
    noise = np.random.default_rng(0).normal(0, 6, (512, 512, 1))
    return ndimage.gaussian_filter(colours + noise, (0.6, 0.6, 0)).clip(0, 255).astype(np.uint8)


def count(slide, folder, *options):
    seconds, peak = vstain("infer", "nuclei", "--input", slide, "--output_dir", folder, *options)
    found = json.loads(next(folder.glob("*.nuclei.json")).read_text())["morphometry"]["count"]
    return found, f"{seconds:.0f}", f"{peak:.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--nuclei", type=int, default=1_020_000, help="how many the large slide holds")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, (a, b, c, d) = Path(name), fields_of(given.manifest, "image", "val")[:4]
        write_png(folder / "real.png", np.vstack([np.hstack([a, b]), np.hstack([c, d])]), (0.25, 0.25))
        rows = [
            [f"real, tiles of {n}", *count(folder / "real.png", folder / str(n), "--tile_size", n)] for n in (200, 1024)
        ]
        slide = tiled_slide(folder / "packed.tif", [packed_tile()], round(given.nuclei**0.5 * PITCH_PX), mpp=0.5)
        rows.append(["simulated, packed", *count(slide, folder / "packed")])
    table(["Slide", "Nuclei", "Seconds", "Peak MB"], rows)
