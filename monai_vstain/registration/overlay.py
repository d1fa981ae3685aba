"""A picture by which to judge an alignment."""

from __future__ import annotations

import numpy as np

from monai_vstain.registration.affine import Box
from monai_vstain.registration.deformation import Deformation
from monai_vstain.registration.scan import Scan

_GAP_PX = 6


def _tissue(scan: Scan, to_slide: np.ndarray, shape: tuple[int, int], shifts: np.ndarray | None = None) -> np.ndarray:
    """From 0 on glass to 1 on dense tissue."""
    planes, covered = scan.planes(to_slide, shape, shifts)
    low, high = np.percentile(planes[0][covered], [1, 99.5]) if covered.any() else (0, 1)
    stretched = ((planes[0] - low) / max(high - low, 1e-9)).clip(0, 1) * covered
    return stretched if scan.bright else stretched**2  # Undoes some of the logarithm.


def _panels(
    fixed: Scan, moving: Scan, matrix: np.ndarray, deformation: Deformation | None, box: Box, step: float
) -> np.ndarray:
    to_fixed, shape = box.grid(step)
    shifts = deformation.on_grid(to_fixed, shape) if deformation else None
    here, there = _tissue(fixed, to_fixed, shape), _tissue(moving, np.linalg.inv(matrix) @ to_fixed, shape, shifts)
    gap = np.ones((shape[0], _GAP_PX), np.float32)
    red_and_blue = np.hstack([0 * here, gap, there, gap, there])
    green = np.hstack([here, gap, 0 * there, gap, here])
    return np.stack([red_and_blue, green, red_and_blue], axis=-1)


def draw_overlay(
    fixed: Scan, moving: Scan, matrix: np.ndarray, panel_px: int = 640, deformation: Deformation | None = None
) -> np.ndarray:
    """(rows, columns, 3) uint8: the fixed tissue in green, the moved tissue in magenta, and both together.

    Where that reduces the slide, a second row shows its most detailed spot at full size.
    """
    box = fixed.content.grown(0.05 * fixed.content.side).within(fixed.frame)
    step = max(1.0, max(box[2:]) / panel_px)
    picture = _panels(fixed, moving, matrix, deformation, box, step)
    if step > 2:
        width = box.grid(step)[1][1]
        x, y = fixed.detailed_spots(box.within(moving.frame.moved(matrix)), width, 1)[0]
        close = _panels(
            fixed, moving, matrix, deformation, Box(x - width / 2, y - panel_px / 4, width, panel_px // 2), 1
        )
        picture = np.vstack([picture, np.ones((_GAP_PX, *picture.shape[1:]), np.float32), close])
    return np.rint(picture * 255).astype(np.uint8)
