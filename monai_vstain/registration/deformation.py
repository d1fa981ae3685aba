"""A smooth displacement field over the fixed slide, which corrects what an affine leaves out of place."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from monai_vstain.registration.affine import grid_points, move, scale_of, scaling, translation
from monai_vstain.registration.warping import warp_array
from monai_vstain.utils.filters import dilated, gaussian_blur

_MIN_AREA = 0.2
"""No part of the field may shrink to less than this share of its area."""


@dataclass(frozen=True)
class Deformation:
    """What belongs at the fixed point ``p`` lies at ``p + shift(p)`` once the affine has moved the slide.

    Shifts are linear between their knots, and go on unchanged beyond the outermost ones.

    Attributes:
        shifts: (2, rows, columns) float32, x and then y, in full-size fixed pixels.
        to_fixed: 3 x 3, which lays that array on the fixed slide as an upright picture of square pixels. The knots
            are its pixels' centres.

    Example:
        >>> field = Deformation(np.array([[[0, 4]], [[0, 0]]], np.float32), np.diag([100.0, 100, 1]))
        >>> field.displace(np.array([[100.0, 20]])).tolist()
        [[102.0, 20.0]]
    """

    shifts: np.ndarray
    to_fixed: np.ndarray

    @property
    def spacing_px(self) -> float:
        return scale_of(self.to_fixed)

    @property
    def knots(self) -> np.ndarray:
        """(rows, columns, 2) as (x, y) on the fixed slide."""
        return grid_points(self.to_fixed, self.shifts.shape[1:])

    def displace(self, points: np.ndarray) -> np.ndarray:
        """``p + shift(p)`` for (..., 2) points."""
        at = np.moveaxis(move(np.linalg.inv(self.to_fixed), points) - 0.5, -1, 0)[::-1]
        return points + np.stack([ndimage.map_coordinates(s, at, float, 1, "nearest") for s in self.shifts], axis=-1)

    @cached_property
    def _starts(self) -> tuple[np.ndarray, KDTree]:
        """Points at a third of the knots' spacing, and an index of where they are displaced to."""
        points = grid_points(self.to_fixed @ scaling(1 / 3), tuple(3 * n for n in self.shifts.shape[1:])).reshape(-1, 2)
        return points, KDTree(self.displace(points))

    def restore(self, points: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`displace` for (N, 2) points, by Newton's method from the nearest of many starts."""
        distances, nearest = self._starts[1].query(points)
        found, reach = self._starts[0][nearest], distances[:, None] + self.spacing_px
        for turn in range(40):
            here = self.displace(found)
            if np.abs(points - here).max(initial=0) < 1e-3:
                break
            slopes = np.stack([self.displace(found + 1e-3 * axis) - here for axis in np.eye(2)], axis=-1) / 1e-3
            change = np.linalg.solve(slopes, (points - here)[..., None])[..., 0]
            limit = reach * 0.8**turn  # Beside a tear, full steps would jump to and fro.
            found = found + change * limit / np.maximum(np.linalg.norm(change, axis=1, keepdims=True), limit)
        return found

    def on_grid(self, to_fixed: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """(2, H, W) shifts at the pixels of an upright grid on the fixed slide, in units of those pixels."""
        steps = np.diag(to_fixed)[:2, None, None].astype(np.float32)
        return warp_array(self.shifts, np.linalg.inv(self.to_fixed) @ to_fixed, shape) / steps

    def after(self, first: Deformation) -> Deformation:
        """The field, on these knots, that displaces by ``first`` and then by this one."""
        shifts = self.displace(first.displace(self.knots)) - self.knots
        return replace(self, shifts=np.moveaxis(shifts, -1, 0).astype(np.float32))

    def least_areas(self) -> np.ndarray:
        """(rows + 1, columns + 1) the least Jacobian determinant in each cell between and around the knots.

        A bilinear map has its least at a corner, so where all of these are positive, nothing folds.
        """
        shifts = np.pad(self.shifts / self.spacing_px, [(0, 0), (1, 1), (1, 1)], "edge")
        across, down = np.diff(shifts, axis=2), np.diff(shifts, axis=1)
        corners = [
            (1 + a[0]) * (1 + d[1]) - a[1] * d[0]
            for a in (across[:, :-1], across[:, 1:])
            for d in (down[:, :, :-1], down[:, :, 1:])
        ]
        return np.min(corners, axis=0)

    def as_json(self) -> dict[str, Any]:
        x, y = self.shifts.astype(float).round(3).tolist()
        return {"first_knot": self.knots[0, 0].tolist(), "spacing_px": self.spacing_px, "shift_x": x, "shift_y": y}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Deformation:
        shifts, spacing = np.array([content["shift_x"], content["shift_y"]], np.float32), float(content["spacing_px"])
        field = cls(shifts, translation(*content["first_knot"]) @ scaling(spacing) @ translation(-0.5, -0.5))
        if shifts.ndim != 3 or not (
            spacing > 0 and np.isfinite(field.to_fixed).all() and field.least_areas().min() > 0
        ):
            raise ValueError("it is no grid of shifts, or it folds")
        return field

    def unfolded(self) -> Deformation:
        """This field, smoothed ever more widely around the places where it folds, until it does not."""
        field, turn = self, 0
        while (tight := field.least_areas() < _MIN_AREA).any():
            around = dilated(tight[1:, 1:] | tight[:-1, :-1] | tight[1:, :-1] | tight[:-1, 1:], 1 + 2 * (turn // 8))
            field = replace(field, shifts=np.where(around, gaussian_blur(field.shifts, 1 + turn / 32), field.shifts))
            turn += 1
        return field
