"""The reduced image that a survey works on, read in one pass and bounded in size, and its unscanned area."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from monai_vstain.slides.base import Slide
from monai_vstain.slides.survey.grids import evenly, grow, highest_peaks, pool, shrink, without_spikes
from monai_vstain.utils import usable_cores

FINEST_PX, BLOCK = 4, 4
"""The least side of a spot, in pixels, and the side of a block, in spots."""
RIM = 2
"""Spots this near to unscanned area are mixed with it, or ring with it in a JPEG."""
_MAX_VALUES, _MAX_FINEST_SPOTS, _MAX_UNREDUCED_PX = 12 << 20, 1 << 20, 1 << 22
_WINDOW_PX, _MOST_THREADS = 1024, 16
_SMALLEST_CELL_UM, _STRAIGHT_SPOTS = 3.0, 13
_INTEGER_SCALES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16, 32))
_FLOAT_SCALES = (1 / 64, 1 / 16, 1 / 4, 1, *_INTEGER_SCALES)


def white_of(dtype: np.dtype) -> int:
    """The value of white in a picture of that type, if it uses the type's full range."""
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def _straight(area: np.ndarray) -> bool:
    """Whether most of the outline of ``area`` runs along rows and columns, as that of tiles and margins does."""
    along = total = 0
    for plane in (area, area.T):
        outline = plane[1:] != plane[:-1]
        runs = np.diff(np.flatnonzero(np.diff(np.pad(outline, [(0, 0), (1, 1)]).ravel())))[::2]
        along, total = along + runs[runs >= _STRAIGHT_SPOTS].sum(), total + runs.sum()
    return along > 0.6 * total


class Spots:
    """The means of a slide's small squares, called spots. They come from its pyramid where it is large and has one.

    Attributes:
        values: (channels, rows, columns) in the slide's units, without hot pixels.
        px: a spot's side in full-size pixels.
        fine: whether even a small cell covers several spots.
        top: the level of the brightest parts, specks aside.
        full_scale: the greatest value of the range in use.
        unwritten: where the file holds no data.
        unscanned: that, and tiles and margins of pure black or white.
        black: all pure black areas, whatever their shape.
    """

    values: np.ndarray
    unwritten: np.ndarray

    def __init__(self, slide: Slide) -> None:
        self.slide = slide
        self._read()
        calm = np.stack([without_spikes(plane) for plane in self.values])
        self.fine = self.px * max(slide.mpp or (0.5,)) <= _SMALLEST_CELL_UM
        if self.fine:
            self.values = calm
        white = self._area((calm == np.float32(white_of(slide.dtype))).all(axis=0))
        self.unscanned = self.unwritten | white if white.any() and _straight(white) else self.unwritten
        brightest = calm.max(axis=0)
        self.top = self._top(brightest)
        self.full_scale = self._full_scale()
        darkness = np.abs(calm).max(axis=0)
        self.black = self._area(darkness == 0)
        if self.black.any() and slide.channels == 3:  # JPEG leaves black a little above zero beside a picture.
            self.black |= grow(self.black, 2 * RIM + 1) & (darkness <= 0.03 * self.top)
        if self.black.any() and _straight(self.black | self.unscanned):
            self.unscanned = self.unscanned | self.black

    def _read(self) -> None:
        slide, area = self.slide, math.prod(self.slide.shape)
        halvings = math.ceil(math.log(area / FINEST_PX**2 * max(slide.channels, 3) / _MAX_VALUES, 4))
        wanted = FINEST_PX << max(halvings, area > _MAX_FINEST_SPOTS * FINEST_PX**2)
        level = slide.level_for(wanted) if area > _MAX_UNREDUCED_PX else 0
        side = max(1, round(wanted / slide.downsample(level)))
        self.px = side * slide.downsample(level)
        (rows, columns), window = slide.levels[level], side * math.ceil(_WINDOW_PX / side)
        self.values = np.empty((slide.channels, math.ceil(rows / side), math.ceil(columns / side)), np.float32)
        self.unwritten = np.zeros(self.values.shape[1:], bool)

        def visit(top: int) -> None:
            for left in range(0, columns, window):
                region = (top, left), (min(window, rows - top), min(window, columns - left)), level
                here = np.s_[..., top // side : (top + window) // side, left // side : (left + window) // side]
                self.values[here] = pool(slide.read(*region), side, np.add, np.float32) / side**2
                if not (written := slide.written(*region)).all():
                    self.unwritten[here] = ~pool(written, side, np.logical_or)

        with ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as threads:
            list((threads.map if rows > window else map)(visit, range(0, rows, window)))

    def _area(self, spots: np.ndarray) -> np.ndarray:
        spots = spots & ~self.unwritten
        return grow(shrink(spots, 1), 1) if spots.any() else spots

    def _top(self, brightest: np.ndarray) -> float:
        if self.unscanned.any():
            brightest = np.where(grow(self.unscanned, RIM), np.float32(np.nan), brightest)
        blocks = pool(brightest, BLOCK * math.ceil(math.sqrt(brightest.size) / 1024), np.fmax)
        peaks = highest_peaks(blocks, 7 + blocks.size // 1000, 3)
        if not len(peaks):
            return 0.0
        step = math.ceil(math.sqrt(brightest.size) / 128)
        return float(np.fmax(peaks[len(peaks) // 2], np.percentile(np.nan_to_num(brightest[::step, ::step]), 90)))

    def _full_scale(self) -> float:
        dtype = self.slide.dtype
        if dtype.kind == "f":  # Resampling and shading correction overshoot white.
            return next((scale for scale in _FLOAT_SCALES if self.top <= 1.25 * scale), self.top)
        return min(next((scale for scale in _INTEGER_SCALES if self.top <= scale), self.top), white_of(dtype))

    def radius(self, px: float, least: int = 1) -> int:
        """That many full-size pixels as a number of spots."""
        return max(least, round(px / self.px))

    def scanned(self) -> np.ndarray:
        """``values``, with NaN on and beside unscanned area."""
        if not self.unscanned.any():
            return self.values
        return np.where(grow(self.unscanned, RIM), np.float32(np.nan), self.values)

    def pixels_at(self, rows: np.ndarray, columns: np.ndarray, side: int = BLOCK * FINEST_PX) -> np.ndarray:
        """(N, channels, side, side) full-size pixels around these places, which count spots from the corner."""
        size = np.minimum(side, self.slide.shape)
        corners = np.clip(np.stack([rows, columns], 1) * self.px - size / 2, 0, self.slide.shape - size).astype(int)
        return np.stack([self.slide.read(corner, size.tolist()) for corner in corners]).astype(np.float32)

    @cached_property
    def step(self) -> float:
        """The least difference between values, which shows an 8-bit picture in whatever type it was saved."""
        lit = ~self.unscanned & ~self.black
        parts = (part for part in (lit, lit & (self.values.max(axis=0) >= self.top / 2)) if part.any())
        found = np.unique(np.concatenate([[], *(self.pixels_at(*evenly(part, 4)).ravel() for part in parts)]))
        if len(found) < 8:
            return float(self.slide.dtype.kind != "f")
        return min(float(np.diff(found).min()), max(self.top / 32, self.full_scale / 255))
