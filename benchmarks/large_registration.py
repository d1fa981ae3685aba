"""Time, memory and error of ``vstain register`` on a made-up pair of 40,000 x 40,000 px.

    python benchmarks/large_registration.py FOLDER [--side 40000]

The fixed slide is 16-bit with a dark background and no pyramid, as stitchers write it. The moving one is a JPEG
pyramid, mirrored, turned and at another pixel size. They are made in FOLDER (4 GB) unless they are there already.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage

from monai_vstain.registration.affine import Box, move, rotation, scaling, translation
from monai_vstain.slides import TILE_PX, PyramidWriter, quadtree_order

FIXED_MPP, MOVING_MPP, SHRINKAGE = 0.25, 0.27, 0.98
PERIOD, REACH = 1500, 900
ZOOMS = (1.0, 5.3, 31.0)


class Tissue:
    """Made-up tissue at any position: three layers of noise at different sizes, inside a lobed outline."""

    def __init__(self, side: int) -> None:
        random, self.side, self.layers = np.random.default_rng(0), side, []
        for _ in ZOOMS:
            noise = ndimage.gaussian_filter(random.normal(size=(PERIOD, PERIOD)), 3, mode="wrap")
            levels = (42 + 17 * noise / noise.std()).clip(1, 84).astype(np.uint8)
            self.layers.append(Image.fromarray(np.pad(levels, (0, REACH), "wrap")))

    def tile(self, to_tissue: np.ndarray) -> np.ndarray | None:
        """The density, 0 to 255, of the tile whose pixels ``to_tissue`` places; None for glass."""
        x, y = (move(to_tissue, Box(4, 4, TILE_PX - 8, TILE_PX - 8).points(64)) / self.side - 0.5).T
        angle = np.arctan2(y, x)
        within = np.hypot(x, y) < 0.38 + 0.05 * np.sin(3 * angle) + 0.03 * np.cos(5 * angle + 1)
        if not within.any():
            return None
        density = np.zeros((TILE_PX, TILE_PX), np.uint8)
        for zoom, layer in zip(ZOOMS, self.layers, strict=True):
            matrix = scaling(1 / zoom) @ to_tissue
            corner = np.array(Box(0, 0, TILE_PX, TILE_PX).moved(matrix)[:2]) - 2
            matrix = translation(*-(corner // PERIOD * PERIOD)) @ matrix
            density += layer.transform(density.shape, Image.Transform.AFFINE, matrix[:2].ravel(), Image.BILINEAR)
        return density * within.reshape(64, 64).repeat(8, axis=0).repeat(8, axis=1)


def true_transform(side: int) -> np.ndarray:
    turn = rotation(143) @ scaling(MOVING_MPP / FIXED_MPP / SHRINKAGE) @ scaling(-1, 1.004)
    return translation(0.51 * side, 0.48 * side) @ turn @ translation(-side / 2, -side / 2)


def make(fixed: Path, moving: Path, side: int) -> None:
    tissue, count, levels = Tissue(side), math.ceil(side / TILE_PX), np.arange(256) / 255
    glow = (400 + 30000 * np.sin(2.2 * levels) ** 2).astype(np.uint16)  # It falls again where the stain is darkest.
    noise = np.random.default_rng(1).integers(0, 1500, (TILE_PX, TILE_PX), np.uint16)
    tiles = (tissue.tile(translation(column * TILE_PX, row * TILE_PX)) for row, column in np.ndindex(count, count))
    tifffile.imwrite(
        fixed,
        (noise + (glow[0] if tile is None else glow[tile]) for tile in tiles),
        shape=(side, side),
        dtype=np.uint16,
        tile=(TILE_PX, TILE_PX),
        bigtiff=True,
        resolution=(1e4 / FIXED_MPP,) * 2,
        resolutionunit="centimeter",
    )
    colours = (255 * np.exp(-np.outer(levels**2, (1.5, 0.8, 0.2)) - np.outer(levels, (0.1, 1.2, 0.5)))).astype(np.uint8)
    with PyramidWriter(moving, (side, side), (MOVING_MPP, MOVING_MPP)) as writer:
        for row, column in quadtree_order(count, count):
            tile = tissue.tile(true_transform(side) @ translation(column * TILE_PX, row * TILE_PX))
            inside = np.s_[: side - row * TILE_PX, : side - column * TILE_PX]
            writer.write(row, column, None if tile is None else colours.take(tile[inside], axis=0))
        writer.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, default=40_000)
    parser.add_argument("--only_make", action="store_true", help="make the slides, and stop")
    options = parser.parse_args()
    folder, side = options.folder, options.side
    folder.mkdir(parents=True, exist_ok=True)
    fixed, moving = folder / f"fixed_{side}.tif", folder / f"moving_{side}.ome.tif"
    if not moving.exists():
        make(fixed, moving, side)
    if options.only_make:
        return
    started = time.perf_counter()
    command = [
        sys.executable,
        "-m",
        "monai_vstain.cli",
        "register",
        fixed,
        moving,
        "--output_dir",
        folder,
        "--overwrite",
    ]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit("vstain register failed")
    seconds, found = time.perf_counter() - started, json.loads((folder / "transform.json").read_text())
    points = Box(0, 0, side, side).points(16)
    errors = np.linalg.norm(
        move(np.array(found["moving_to_fixed"]) @ np.linalg.inv(true_transform(side)), points) - points, axis=1
    )
    print(f"Error over the whole slide: mean {errors.mean():.2f} px, worst {errors.max():.2f} px (target: 2)")
    print(f"{seconds:.0f} s (target: 120), peak memory {usage.ru_maxrss / 1e6:.2f} GB (target: 2)")


if __name__ == "__main__":
    main()
