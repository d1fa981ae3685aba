"""A coarse summary of a whole slide, made in one pass and bounded in size."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from monai_vstain.slides.base import Slide
from monai_vstain.utils import usable_cores

_CELL_PX, _SPOT_PX, _WINDOW_PX = 16, 4, 1024
_MAX_VALUES = 3 << 20
_MOST_THREADS = 16


@dataclass(frozen=True)
class Overview:
    """Statistics of each square cell of a slide, all (channels, cell rows, cell columns) in the slide's units.

    Attributes:
        cell_px: the side of a cell, in full-size pixels.
        mean: of its pixels.
        low: the least mean of any 4 x 4 px spot in it, so that one lone nucleus shows in a large cell.
        high: the greatest.
        noise: the mean absolute difference between neighbouring pixels.
    """

    cell_px: float
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    noise: np.ndarray


def _pool(values: np.ndarray, size: int, combine: np.ufunc) -> np.ndarray:
    channels, rows, columns = values.shape
    values = combine.reduce(values.reshape(channels, rows // size, size, columns), axis=2, dtype=np.float32)
    return combine.reduce([values[..., offset::size] for offset in range(size)])


def summarise(slide: Slide, threads: int | None = None) -> Overview:
    """Summarise ``slide`` in cells of 16 px or more, from a reduced level where it has one that is fine enough."""
    values = slide.shape[0] * slide.shape[1] * max(slide.channels, 3) / _CELL_PX**2
    coarseness = 2 ** max(0, math.ceil(math.log(values / _MAX_VALUES, 4)))
    level = slide.level_for(coarseness)
    cell = _CELL_PX * 2 ** round(math.log2(coarseness / slide.downsample(level)))
    spots, window = cell // _SPOT_PX, max(cell, _WINDOW_PX)
    rows, columns = slide.levels[level]
    cells = np.empty((4, slide.channels, math.ceil(rows / cell), math.ceil(columns / cell)), np.float32)

    def visit(top: int) -> None:
        for left in range(0, columns, window):
            pixels = slide.read((top, left), (min(window, rows - top), min(window, columns - left)), level)
            pixels = np.pad(pixels, [(0, 0), (0, -pixels.shape[1] % cell), (0, -pixels.shape[2] % cell)], "symmetric")
            means = _pool(pixels, _SPOT_PX, np.add) / _SPOT_PX**2
            steps = np.abs(pixels[:, ::_SPOT_PX, 1::_SPOT_PX].astype(np.float32) - pixels[:, ::_SPOT_PX, ::_SPOT_PX])
            cells[..., top // cell : (top + window) // cell, left // cell : (left + window) // cell] = (
                _pool(means, spots, np.add) / spots**2,
                _pool(means, spots, np.minimum),
                _pool(means, spots, np.maximum),
                _pool(steps, spots, np.add) / spots**2,
            )

    with ThreadPoolExecutor(threads or min(usable_cores(), _MOST_THREADS)) as pool:
        list(pool.map(visit, range(0, rows, window)))
    return Overview(cell * slide.downsample(level), *cells)
