"""Lucas-Kanade flow on small pictures. It pools evidence too faint for any one block, as between serial sections."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from monai_vstain.registration.affine import grid_points
from monai_vstain.registration.deformation import Deformation
from monai_vstain.registration.matching import finest_step
from monai_vstain.registration.scan import Scan
from monai_vstain.registration.warping import warp_array
from monai_vstain.utils.filters import gaussian_blur

_SIDES_PX = (112, 160, 224, 320, 448, 640)
_WINDOW_PX, _CELL_PX = 9, 4
_ITERATIONS, _DAMPING = 5, 0.3
_SQUARES = 24
"""Across the tissue, of the chessboard whose white squares are held out."""


def _cell_means(planes: np.ndarray) -> np.ndarray:
    size = planes.shape[2] // _CELL_PX, planes.shape[1] // _CELL_PX
    return np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in planes])


class _Level:
    """Both slides' structure at one pixel size: the direction of edges, and the detail of the first grey plane."""

    def __init__(self, fixed: Scan, moving: Scan, matrix: np.ndarray, step: float, square: float) -> None:
        self.to_cells, cells = fixed.content.grid(_CELL_PX * step)
        self.to_fixed, self.shape = fixed.content.grid(step)[0], (_CELL_PX * cells[0], _CELL_PX * cells[1])
        self.moving, self.to_moving, self.step = moving, np.linalg.inv(matrix) @ self.to_fixed, step
        self.here = gaussian_blur(fixed.features(self.to_fixed, self.shape)[:3], 0.5)
        squares, within = np.divmod(grid_points(self.to_fixed, self.shape) / square, 1)
        white, depth = squares.sum(axis=-1) % 2 == 0, 0.5 - np.abs(within - 0.5).max(axis=-1)
        # Filters carry structure a few pixels across an edge, so both colours keep away from it.
        self.black, self.white = ~white & (depth > 0.1), white & (depth > 0.2)

    def there(self, field: Deformation) -> np.ndarray:
        """The moved slide's structure, with the sign of its detail made that of the fixed slide's."""
        features = self.moving.features(self.to_moving, self.shape, field.on_grid(self.to_fixed, self.shape))[:3]
        features[2] *= np.sign(np.vdot(features[2], self.here[2]))
        return gaussian_blur(features, 0.5)

    def refine(self, field: Deformation, used: np.ndarray | bool) -> Deformation:
        """``field``, after the correction that the ``used`` pixels ask for."""
        there, slopes = self.there(field), np.gradient(self.here, axis=(2, 1))
        flow = Deformation(np.zeros_like(_cell_means(self.here[:2])), self.to_cells)
        for _ in range(_ITERATIONS):
            moved = warp_array(there, np.eye(3), self.shape, shifts=flow.on_grid(self.to_fixed, self.shape))
            gx, gy = ((own + other) / 2 for own, other in zip(slopes, np.gradient(moved, axis=(2, 1)), strict=True))
            pairs = (gx, gx), (gx, gy), (gy, gy), (gx, self.here - moved), (gy, self.here - moved)
            products = np.stack([np.einsum("kij,kij->ij", *pair) for pair in pairs]) * used
            xx, xy, yy, x, y = gaussian_blur(_cell_means(products), _WINDOW_PX / _CELL_PX)
            xx, yy = np.stack([xx, yy]) + _DAMPING * (xx + yy).mean() / 2 + 1e-9
            change = np.stack([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy * xy)
            flow = replace(flow, shifts=gaussian_blur(flow.shifts + self.step * change, 0.5))
        return field.after(flow).unfolded()

    def improves(self, before: Deformation, after: Deformation) -> bool:
        """Whether the white squares agree better after than before."""
        return bool(np.vdot(self.here * self.white, self.there(after) - self.there(before)) > 0)


def follow_gradients(fixed: Scan, moving: Scan, matrix: np.ndarray, field: Deformation) -> Deformation:
    """``field`` refined, if a trial on half of the tissue makes the other half agree better; otherwise as it is."""
    steps = sorted({max(fixed.content.side / side, finest_step(matrix)) for side in _SIDES_PX}, reverse=True)
    square = max(fixed.content.side / _SQUARES, 20 * steps[-1])
    levels = [
        _Level(fixed, moving, matrix, step, square) for step in steps if min(fixed.content[2:]) >= 4 * _CELL_PX * step
    ]
    trial = field
    for level in levels:
        trial = level.refine(trial, level.black)
    if levels and levels[-2:][0].improves(field, trial):
        for level in levels:
            field = level.refine(field, True)
    return field
