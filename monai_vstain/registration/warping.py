"""Reading a slide through an affine map.

Where a function takes ``shifts``, those are (2, H, W): how far each pixel of the grid moves along x and y, in the
grid's own pixels, before the affine puts it on the source.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from monai_vstain.registration.affine import move, scale_of, scaling, translation
from monai_vstain.slides import ResampledSlide, Slide, SlideView

if TYPE_CHECKING:
    from monai_vstain.registration.deformation import Deformation

_MAX_UNFILTERED_STEP = 1.3
_PIECE_PX = 512
"""A region is warped in squares of this side, which bounds the source pixels that a turned one needs."""
_INTERPOLATIONS = {1: cv2.INTER_LINEAR, 3: cv2.INTER_CUBIC}


def on_indices(matrix: np.ndarray) -> np.ndarray:
    """The same map on coordinates in which a pixel's centre is its index, as ITK, SciPy and OpenCV count."""
    return translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5)


def _sources(to_source: np.ndarray, shape: tuple[int, int], shifts: np.ndarray | None) -> list[np.ndarray]:
    """The x and the y in the source of each pixel's centre, each (H, W) float32."""
    xs, ys = np.arange(shape[1], dtype=np.float32) + 0.5, np.arange(shape[0], dtype=np.float32)[:, None] + 0.5
    if shifts is not None:
        xs, ys = xs + shifts[0], ys + shifts[1]
    return [a * xs + (b * ys + c) for a, b, c in to_source[:2].tolist()]


def warp_array(
    pixels: np.ndarray, to_source: np.ndarray, shape: tuple[int, int], order: int = 1, shifts: np.ndarray | None = None
) -> np.ndarray:
    """Sample (C, H, W) pixels where ``to_source`` puts a grid of ``shape``, as float32. Edges go on outwards."""
    if shifts is not None:
        columns, rows = _sources(translation(-0.5, -0.5) @ to_source, shape, shifts)
        return remap(pixels, columns, rows, order)
    matrix, flags = on_indices(to_source)[:2], _INTERPOLATIONS[order] | cv2.WARP_INVERSE_MAP
    warped = np.empty((len(pixels), *shape), np.float32)
    for plane, output in zip(np.ascontiguousarray(pixels, np.float32), warped, strict=True):
        cv2.warpAffine(plane, matrix, shape[::-1], output, flags, cv2.BORDER_REPLICATE)
    return warped


def remap(pixels: np.ndarray, columns: np.ndarray, rows: np.ndarray, order: int = 1) -> np.ndarray:
    """Sample (C, H, W) pixels at these two 2D arrays of fractional indices, as float32. Edges go on outwards."""
    columns, rows = (np.ascontiguousarray(axis, np.float32) for axis in (columns, rows))
    sampled = np.empty((len(pixels), *rows.shape), np.float32)
    for plane, output in zip(np.ascontiguousarray(pixels, np.float32), sampled, strict=True):
        cv2.remap(plane, columns, rows, _INTERPOLATIONS[order], output, cv2.BORDER_REPLICATE)
    return sampled


def _reach(to_source: np.ndarray, shape: tuple[int, int], shifts: np.ndarray | None) -> np.ndarray:
    """(4, 2) points in the source, between which all of the grid's pixel centres lie."""
    low, high = (np.zeros(2),) * 2 if shifts is None else (shifts.min(axis=(1, 2)), shifts.max(axis=(1, 2)))
    (left, top), (right, bottom) = low + 0.5, high + shape[::-1] - 0.5
    return move(to_source, np.array([[left, top], [right, top], [left, bottom], [right, bottom]]))


def inside(
    to_source: np.ndarray, shape: tuple[int, int], source_shape: tuple[int, int], shifts: np.ndarray | None = None
) -> np.ndarray:
    """Which pixels of a grid of ``shape`` have their centre in the source."""
    corners = _reach(to_source, shape, shifts)
    if (corners >= 0).all() and (corners <= source_shape[::-1]).all():
        return np.ones(shape, bool)
    x, y = _sources(to_source, shape, shifts)
    return (x >= 0) & (x <= source_shape[1]) & (y >= 0) & (y <= source_shape[0])


def read_through(
    slide: Slide, to_source: np.ndarray, shape: tuple[int, int], order: int = 1, shifts: np.ndarray | None = None
) -> np.ndarray:
    """:func:`warp_array` for a slide: it reads only what the grid covers, and reduces without aliasing."""
    if (step := scale_of(to_source)) > _MAX_UNFILTERED_STEP:
        rows, columns = (max(1, round(side / step)) for side in slide.shape)
        to_source = scaling(columns / slide.shape[1], rows / slide.shape[0]) @ to_source
        slide = ResampledSlide(slide, (rows, columns))
    corners, last = _reach(to_source, shape, shifts), np.array(slide.shape[::-1]) - 1
    left, top = np.clip(np.floor(corners.min(axis=0)) - order, 0, last).astype(int)
    right, bottom = np.clip(np.ceil(corners.max(axis=0)) + order, 0, last).astype(int)
    pixels = slide.read((top, left), (bottom + 1 - top, right + 1 - left))
    return warp_array(pixels, translation(-left, -top) @ to_source, shape, order, shifts)


class WarpedSlide(SlideView):
    """``source`` laid onto another grid by cubic interpolation, with ``fill`` where it does not reach.

    Args:
        source: the moving slide.
        moving_to_fixed: 3 x 3, on (x, y) in pixels.
        shape: (rows, columns) of the fixed grid.
        mpp: that grid's pixel size, if known.
        deformation: what corrects the affine.
        step: the size of this grid's pixels in fixed ones, for a reduced level.
    """

    def __init__(
        self,
        source: Slide,
        moving_to_fixed: np.ndarray,
        shape: tuple[int, int],
        mpp: tuple[float, float] | None = None,
        deformation: Deformation | None = None,
        step: float = 1.0,
    ) -> None:
        super().__init__(source)
        self.levels, self.mpp, self._to_source = [shape], mpp, np.linalg.inv(moving_to_fixed)
        self._deformation, self._step = deformation, step

    def _written(self, indices: Sequence[int], *region: int) -> np.ndarray:
        top, left, height, width, _ = region
        return inside(self._to_source @ translation(left, top), (height, width), self.source.shape)

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        region = np.full((self.channels, height, width), self.fill, self.dtype)
        for row, column in np.ndindex(math.ceil(height / _PIECE_PX), math.ceil(width / _PIECE_PX)):
            row, column = row * _PIECE_PX, column * _PIECE_PX
            self._fill(region[:, row : row + _PIECE_PX, column : column + _PIECE_PX], top + row, left + column)
        return region

    def _fill(self, part: np.ndarray, top: int, left: int) -> None:
        to_fixed, shape = scaling(self._step) @ translation(left, top), (part.shape[1], part.shape[2])
        shifts = self._deformation.on_grid(to_fixed, shape) if self._deformation else None
        if shifts is not None and max(shape) > 1 and np.ptp(shifts, axis=(1, 2)).max() * max(shape) > 4 * _PIECE_PX**2:
            # Across a wide tear, the source pixels of a whole piece would not fit in memory.
            rows, columns = (side // 2 if side == max(shape) else 0 for side in shape)
            rows *= not columns
            self._fill(part[:, : rows or None, : columns or None], top, left)
            self._fill(part[:, rows:, columns:], top + rows, left + columns)
            return
        to_source = self._to_source @ to_fixed
        if (covered := inside(to_source, shape, self.source.shape, shifts)).any():
            values = read_through(self.source, to_source, shape, 3, shifts)
            if self.dtype.kind != "f":
                np.rint(values.clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max, values), values)
            np.copyto(part, values, casting="unsafe", where=covered.all() or covered)
