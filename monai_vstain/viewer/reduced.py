"""Reduced levels for slides that lack them, so that no tile has to read much of a slide."""

from __future__ import annotations

import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from monai_vstain.slides import Slide, SlideView
from monai_vstain.utils import blamed_on, progress_bar, usable_cores

_FACTOR, _WINDOW_PX, _ENOUGH_PX, _QUIET_PIXELS = 8, 2048, 1024, 1 << 27


def block_means(pixels: np.ndarray, factor: int) -> np.ndarray:
    """(channels, rows, columns) reduced by a whole factor, in its own type. Sizes round up."""
    if factor == 1:
        return pixels
    short = [-side % factor for side in pixels.shape[1:]]
    if any(short):
        pixels = np.pad(pixels, [(0, 0), (0, short[0]), (0, short[1])], "edge")
    sums = np.ascontiguousarray(pixels).reshape(len(pixels), -1, factor, pixels.shape[2]).sum(axis=2, dtype=np.float32)
    means = np.sum([sums[..., offset::factor] for offset in range(factor)], axis=0) / factor**2
    return (means if pixels.dtype.kind == "f" else np.rint(means)).astype(pixels.dtype)


class ReducedSlide(SlideView):
    """``source`` with further levels, each an eighth of the last, down to 1024 px a side.

    They are made at once, from its smallest level, in a temporary file that has no name.
    """

    def __init__(self, source: Slide) -> None:
        super().__init__(source)
        self.levels, self._own = list(source.levels), len(source.levels)
        self._added: list[np.ndarray] = []
        while max(self.levels[-1]) > _ENOUGH_PX:
            self._added.append(self._reduce(len(self.levels) - 1))
            self.levels.append(self._added[-1].shape[1:])

    def _reduce(self, level: int) -> np.ndarray:
        rows, columns = self.levels[level]
        shape = self.channels, math.ceil(rows / _FACTOR), math.ceil(columns / _FACTOR)
        with blamed_on(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as file:
            for _ in range(shape[0] * shape[1]):  # A full disk is an error here, but a crash in a sparse mapping.
                file.write(bytes(shape[2] * self.dtype.itemsize))
            file.flush()
            reduced = np.memmap(file, self.dtype, "r+", shape=shape)

        def fill(corner: tuple[int, int]) -> None:
            size = min(_WINDOW_PX, rows - corner[0]), min(_WINDOW_PX, columns - corner[1])
            means, (top, left) = block_means(self.read(corner, size, level), _FACTOR), np.floor_divide(corner, _FACTOR)
            reduced[:, top : top + means.shape[1], left : left + means.shape[2]] = means

        corners = [(top, left) for top in range(0, rows, _WINDOW_PX) for left in range(0, columns, _WINDOW_PX)]
        slow, about = rows * columns > _QUIET_PIXELS, f"{self.name[-40:]} has no pyramid; reducing it"
        with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
            list(progress_bar(slow, iterable=pool.map(fill, corners), total=len(corners), desc=about))
        return reduced

    def downsample(self, level: int) -> float:
        own = min(level, self._own - 1)
        return self.source.downsample(own) * _FACTOR ** (level - own)

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        if level < self._own:
            return super()._read(top, left, height, width, level)
        return np.array(self._added[level - self._own][:, top : top + height, left : left + width])
