"""Affine maps of the plane, as 3 x 3 matrices on (x, y). A pixel's centre lies at its index plus one half."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    """An upright rectangle, in pixels."""

    x: float
    y: float
    width: float
    height: float

    @property
    def side(self) -> float:
        """Of a square with the same area."""
        return math.sqrt(self.width * self.height)

    @property
    def centre(self) -> np.ndarray:
        return np.array([self.x + self.width / 2, self.y + self.height / 2])

    def points(self, count: int = 2) -> np.ndarray:
        """(count², 2) points on a grid from corner to corner."""
        grid = np.stack(np.meshgrid(*[np.linspace(0, 1, count)] * 2), axis=-1).reshape(-1, 2)
        return grid * self[2:] + self[:2]

    def grown(self, margin: float) -> Box:
        return Box(self.x - margin, self.y - margin, self.width + 2 * margin, self.height + 2 * margin)

    def within(self, other: Box) -> Box:
        """The part that lies in ``other``, which may be empty."""
        x, y = max(self.x, other.x), max(self.y, other.y)
        right, bottom = (
            min(self.x + self.width, other.x + other.width),
            min(self.y + self.height, other.y + other.height),
        )
        return Box(x, y, max(right - x, 0), max(bottom - y, 0))

    def moved(self, matrix: np.ndarray) -> Box:
        """The upright rectangle around this one's image."""
        corners = move(matrix, self.points())
        return Box(*corners.min(axis=0), *np.ptp(corners, axis=0))

    def grid(self, step: float) -> tuple[np.ndarray, tuple[int, int]]:
        """Pixels of side ``step`` over this box: the map from their coordinates to ours, and their (rows, columns)."""
        shape = max(1, round(self.height / step)), max(1, round(self.width / step))
        return translation(self.x, self.y) @ scaling(step), shape


def move(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The images of (..., 2) points, under a 2 x 3 or 3 x 3 matrix."""
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def grid_points(matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(rows, columns, 2) where ``matrix`` puts the pixel centres of a grid of that shape."""
    return move(matrix, np.moveaxis(np.indices(shape)[::-1], 0, -1) + 0.5)


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def scaling(x: float, y: float | None = None) -> np.ndarray:
    return np.diag([x, x if y is None else y, 1.0])


def rotation(degrees: float) -> np.ndarray:
    """About the origin, clockwise on a screen."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def scale_of(matrix: np.ndarray) -> float:
    """How many times it enlarges, as the mean over directions."""
    return math.sqrt(abs(np.linalg.det(matrix[:2, :2])))


def stretch_of(matrix: np.ndarray) -> float:
    """The greatest enlargement in any direction over the least; 1 keeps shapes."""
    return float(np.linalg.cond(matrix[:2, :2]))


def angle_of(matrix: np.ndarray) -> float:
    """The clockwise turn in degrees, from -180 to 180, that follows any left-right mirror."""
    (a, b), (c, d) = matrix[:2, :2] * (np.sign(np.linalg.det(matrix[:2, :2])), 1)
    return math.degrees(math.atan2(c - b, a + d))


def fit_affine(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The least-squares map of (N, 2) points onto others."""
    solution = np.linalg.lstsq(np.column_stack([sources, np.ones(len(sources))]), targets, rcond=None)[0]
    return np.vstack([solution.T, [0, 0, 1]])


def distance(first: np.ndarray, second: np.ndarray, points: np.ndarray) -> float:
    """The mean distance between the images of ``points`` under two maps."""
    return float(np.linalg.norm(move(first, points) - move(second, points), axis=-1).mean())
