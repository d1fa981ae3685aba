"""Reading a slide through an affine map."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from monai_vstain.registration.affine import Box, move, scale_of, scaling, translation
from monai_vstain.slides import ResampledSlide, Slide, SlideView

_MAX_UNFILTERED_STEP = 1.3
_INTERPOLATIONS = {1: cv2.INTER_LINEAR, 3: cv2.INTER_CUBIC}


def on_indices(matrix: np.ndarray) -> np.ndarray:
    """The same map on coordinates in which a pixel's centre is its index, as ITK, SciPy and OpenCV count."""
    return translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5)


def warp_array(pixels: np.ndarray, to_source: np.ndarray, shape: tuple[int, int], order: int = 1) -> np.ndarray:
    """Sample (C, H, W) pixels where ``to_source`` puts a grid of ``shape``, as float32. Edges go on outwards."""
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


def inside(to_source: np.ndarray, shape: tuple[int, int], source_shape: tuple[int, int]) -> np.ndarray:
    """Which pixels of a grid of ``shape`` have their centre in the source."""
    corners = move(to_source, Box(0.5, 0.5, shape[1] - 1, shape[0] - 1).points())
    if (corners >= 0).all() and (corners <= source_shape[::-1]).all():
        return np.ones(shape, bool)
    ys, xs = np.arange(shape[0])[:, None] + 0.5, np.arange(shape[1]) + 0.5
    x, y = (row[0] * xs + (row[1] * ys + row[2]) for row in to_source[:2])
    return (x >= 0) & (x <= source_shape[1]) & (y >= 0) & (y <= source_shape[0])


def read_through(slide: Slide, to_source: np.ndarray, shape: tuple[int, int], order: int = 1) -> np.ndarray:
    """:func:`warp_array` for a slide: it reads only what the grid covers, and reduces without aliasing."""
    if (step := scale_of(to_source)) > _MAX_UNFILTERED_STEP:
        rows, columns = (max(1, round(side / step)) for side in slide.shape)
        to_source = scaling(columns / slide.shape[1], rows / slide.shape[0]) @ to_source
        slide = ResampledSlide(slide, (rows, columns))
    corners, last = move(to_source, Box(0, 0, shape[1], shape[0]).points()), np.array(slide.shape[::-1]) - 1
    left, top = np.clip(np.floor(corners.min(axis=0)) - order, 0, last).astype(int)
    right, bottom = np.clip(np.ceil(corners.max(axis=0)) + order, 0, last).astype(int)
    pixels = slide.read((top, left), (bottom + 1 - top, right + 1 - left))
    return warp_array(pixels, translation(-left, -top) @ to_source, shape, order)


class WarpedSlide(SlideView):
    """``source`` laid onto another grid by cubic interpolation, with ``fill`` where it does not reach.

    Args:
        source: the moving slide.
        moving_to_fixed: 3 x 3, on (x, y) in pixels.
        shape: (rows, columns) of the fixed grid.
        mpp: that grid's pixel size, if known.
    """

    def __init__(
        self, source: Slide, moving_to_fixed: np.ndarray, shape: tuple[int, int], mpp: tuple[float, float] | None = None
    ) -> None:
        super().__init__(source)
        self.levels, self.mpp, self._to_source = [shape], mpp, np.linalg.inv(moving_to_fixed)

    def _written(self, indices: Sequence[int], *region: int) -> np.ndarray:
        top, left, height, width, _ = region
        return inside(self._to_source @ translation(left, top), (height, width), self.source.shape)

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        region = np.full((self.channels, height, width), self.fill, self.dtype)
        piece = 512  # Bounds the source pixels that a turned region needs.
        for row, column in np.ndindex(math.ceil(height / piece), math.ceil(width / piece)):
            part = region[:, row * piece : (row + 1) * piece, column * piece : (column + 1) * piece]
            to_source = self._to_source @ translation(left + column * piece, top + row * piece)
            covered = inside(to_source, part.shape[1:], self.source.shape)
            if covered.any():
                values = read_through(self.source, to_source, part.shape[1:], order=3)
                if self.dtype.kind != "f":
                    values = np.rint(values.clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max, values), values)
                np.copyto(part, values, casting="unsafe", where=covered.all() or covered)
        return region
