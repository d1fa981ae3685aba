"""The deformable fit beside the affine: on serial sections' landmarks, and on known warps and tears of a real slide.

    python benchmarks/deformable.py SLIDE [DATA] [--seed 1]

SLIDE is an RGB stain that fits in memory, such as the demo's; its label-free scan is simulated. DATA holds the folder
birl_landmarks. Seed 0 was used for tuning.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import table
from disturbed_pairs import birl
from scipy import ndimage

from monai_vstain.registration import Scan, fit_deformation, register_slides
from monai_vstain.registration.affine import move
from monai_vstain.slides import ArraySlide, open_slide
from monai_vstain.transforms import random_flow, simulate_label_free


def simulated(slide: Path, seed: int) -> Iterator[tuple]:
    """Each case's name, its fixed and moving image, and points on its tissue in both."""
    stain, random = open_slide(slide).read(), np.random.default_rng(seed)
    scan = simulate_label_free(stain / np.float32(255), random)
    points = np.argwhere(scan[0] > 2000)[::997, ::-1] + 0.5
    yield "not deformed", scan, stain, points, points
    for size_px, spacing_px in ((4, 192), (12, 400), (30, 800)):
        sources = np.indices(stain.shape[1:], np.float32) + random_flow(stain.shape[1:], size_px, random, spacing_px)
        fixed = np.stack([ndimage.map_coordinates(plane, sources, order=1, cval=400) for plane in scan])
        y, x = np.argwhere(fixed[0] > 2000)[::997].T
        name = f"warped by {size_px} px, from knots {spacing_px} px apart"
        yield name, fixed, stain, np.column_stack([x, y]) + 0.5, sources[::-1, y, x].T + 0.5
    cut = round(0.56 * stain.shape[1])
    for x, y in ((200, 0), (0, 200), (40, 0)):
        torn = np.pad(stain, [(0, 0), (0, y), (0, x)], "edge")
        torn[:, cut:] = np.median(stain[:, :50], axis=(1, 2), keepdims=True)
        torn[:, cut + y :, x:] = stain[:, cut:]
        there = points + (points[:, 1:] >= cut) * (x, y)
        yield f"lower 44% of the stain moved by ({x}, {y}) px", scan, torn, points, there


def measure(name: str, fixed: np.ndarray, moving: np.ndarray, here: np.ndarray, there: np.ndarray) -> list:
    scans = Scan(ArraySlide(fixed)), Scan(ArraySlide(moving))
    found = register_slides(*scans)
    started = time.process_time()
    field = fit_deformation(*scans, found.matrix, found.other_pieces)
    seconds, moved = time.process_time() - started, move(found.matrix, there)
    before, after = (np.linalg.norm(p - here, axis=1) for p in (moved, field.restore(moved) if field else moved))
    errors = np.median(before), np.median(after), after.mean(), np.quantile(after, 0.95)
    return [name, 1 + len(found.other_pieces), *(f"{error:.2f}" for error in errors), f"{seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("slide", type=Path)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    header = ["Case", "Pieces", "Affine: median px", "Deformable: median", "Mean", "95th percentile", "CPU s"]
    table(header, (measure(*case) for case in simulated(options.slide, options.seed)))
    if options.data:
        table(header, (measure(case.name, case.fixed, case.moving, *case.landmarks) for case in birl(options.data)))


if __name__ == "__main__":
    main()
