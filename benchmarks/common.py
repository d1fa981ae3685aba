"""What the benchmarks share: running commands in fresh processes, and slides of any size made from real fields."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tifffile

from monai_vstain.data import read_manifest
from monai_vstain.slides import open_slide


def vstain(*arguments, threads=None):
    """Run the command quietly. Returns its seconds and peak resident memory in MB."""
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    start = time.perf_counter()
    command = [sys.executable, "-m", "monai_vstain.cli", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: vstain {' '.join(command[3:])}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def fields_of(manifest, column, split):
    rows = [row for row in read_manifest(manifest, [column]) if row.split == split]
    return [open_slide(row.paths(column)).read().transpose(1, 2, 0) for row in rows]


def tiled_slide(path: Path, fields, side, mpp=None):
    """Write a square, tiled TIFF without a pyramid that is all tissue: 512 px crops of real RGB fields, in turn."""
    import imagecodecs

    crops = [field[top : top + 512, :512] for field in fields for top in range(0, len(field) - 511, 384)]
    tiles = [imagecodecs.jpeg8_encode(np.ascontiguousarray(crop), level=95, subsampling="420") for crop in crops]
    count = (-(-side // 512)) ** 2
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(
        path,
        (tiles[index % len(tiles)] for index in range(count)),
        shape=(side, side, 3),
        dtype=np.uint8,
        tile=(512, 512),
        compression="jpeg",
        bigtiff=True,
        **({"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "CENTIMETER"} if mpp else {}),
    )
    return path


def table(header, rows):
    """Print a Markdown table."""
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
