"""One tissue mask per slide."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from monai_vstain.slides.window import Window

_MAX_HOLE_PX = 2048
_SAMPLE_PX, _SAMPLES = 64, 64

_Convert = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class TissueMask:
    """Where a slide has tissue, on a grid of cells.

    Attributes:
        cells: (cell rows, cell columns), true for each that holds any tissue.
        cell_px: a cell's size in pixels along (rows, columns).
        background: ``dark`` or ``bright``; None where no glass was found.
        glass: the value of that glass in each channel.
        shares: how much of each cell is tissue; by default all of it.
        inked: the cells whose tissue lies under ink; by default none.
        cut_off: those whose tissue ends at area that the file does not hold, as after a broken copy; by default none.
        frame: the top, left, bottom and right of the picture, in cells, where a blank margin was put round it.
    """

    cells: np.ndarray
    cell_px: tuple[float, float]
    background: str | None = None
    glass: np.ndarray | None = None
    shares: np.ndarray = field(default_factory=lambda: np.array(1.0))
    inked: np.ndarray = field(default_factory=lambda: np.array(False))
    cut_off: np.ndarray = field(default_factory=lambda: np.array(False))
    frame: Sequence[float] | None = None

    def picture(self, shape: Sequence[int]) -> Window:
        """The slide of that shape without its margin."""
        whole = Window(0, 0, *shape)
        return whole.overlap(Window(*map(round, np.multiply(self.frame, self.cell_px * 2)))) if self.frame else whole

    def only(self, cells: np.ndarray) -> TissueMask:
        """The tissue within these cells."""
        return replace(self, cells=self.cells & cells, inked=self.inked & cells, cut_off=self.cut_off & cells)

    def resized(self, old_shape: Sequence[int], new_shape: Sequence[int]) -> TissueMask:
        """The mask for the same area on another grid of pixels."""
        rows, columns = (size * new / old for size, old, new in zip(self.cell_px, old_shape, new_shape, strict=True))
        return replace(self, cell_px=(rows, columns))

    @cached_property
    def _feathered(self) -> np.ndarray:
        """0 to 81 for each cell: full on tissue, in its holes and one cell beyond, then fading over four cells."""
        grown = ndimage.maximum_filter(self.cells, size=7, mode="nearest")
        glass, _ = ndimage.label(~grown)
        is_hole = np.bincount(glass.ravel()) * math.prod(self.cell_px) < _MAX_HOLE_PX**2
        is_hole[np.concatenate([glass[0], glass[-1], glass[:, 0], glass[:, -1]])] = False
        weights = (grown | is_hole[glass]).astype(np.uint8)
        for axis in (0, 1):
            weights = ndimage.convolve1d(weights, [1, 2, 3, 2, 1], axis=axis, mode="nearest")
        return weights

    def _taps(self, axis: int, start: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        last = self.cells.shape[axis] - 1
        position = ((np.arange(start, start + count) + 0.5) / self.cell_px[axis] - 0.5).clip(0, last)
        before = position.astype(int)
        return before, np.minimum(before + 1, last), (position - before).astype(np.float32)

    def touches(self, location: Sequence[int], size: Sequence[int]) -> bool:
        """Whether :meth:`alpha` can be above zero anywhere in a region."""
        return bool(self._feathered[self._near(location, size)].any())

    def _near(self, location: Sequence[int], size: Sequence[int]) -> tuple[slice, ...]:
        """The cells that :meth:`_taps` gives for a region."""
        spans = []
        for start, count, cell, cells in zip(location, size, self.cell_px, self.cells.shape, strict=True):
            first, last = (int(min(max((at + 0.5) / cell - 0.5, 0), cells - 1)) for at in (start, start + count - 1))
            spans.append(slice(first, last + 2))
        return tuple(spans)

    def alpha(self, location: Sequence[int], size: Sequence[int], convert: _Convert = np.asarray) -> Any:
        """The feathered, hole-filled weight of tissue over a region: (rows, columns), or just 0.0 or 1.0.

        ``convert`` may turn the few cells into tensors, which are then spread over the pixels on their device.
        """
        return self._spread(self._feathered, 81, location, size, convert)

    @cached_property
    def _beside_glass(self) -> np.ndarray:
        return ~ndimage.minimum_filter(self.cells, size=3, mode="nearest")

    def near_glass(self, location: Sequence[int], size: Sequence[int], convert: _Convert = np.asarray) -> Any:
        """Like :meth:`alpha`, but 1 on glass, holes included, and in the cells that it borders; 0 deep in tissue."""
        return self._spread(self._beside_glass, 1, location, size, convert)

    def _spread(
        self, cells: np.ndarray, full: int, location: Sequence[int], size: Sequence[int], convert: _Convert
    ) -> Any:
        near = cells[self._near(location, size)] / np.float32(full)
        if near.max() == 0 or near.min() == 1:
            return float(near[0, 0])
        above, below, down = self._taps(0, location[0], size[0])
        before, after, across = self._taps(1, location[1], size[1])
        near, down, across = convert(near), convert(down[:, None]), convert(across)
        wide = near[:, convert(before - before[0])] * (1 - across) + near[:, convert(after - before[0])] * across
        return wide[convert(above - above[0])] * (1 - down) + wide[convert(below - above[0])] * down

    def covers(self, location: Sequence[int], size: Sequence[int]) -> np.ndarray:
        """Which pixels of a region lie in a tissue cell, with no margin and no holes filled."""
        rows, columns = (
            np.minimum((np.arange(start, start + count) / cell).astype(int), cells - 1)
            for start, count, cell, cells in zip(location, size, self.cell_px, self.cells.shape, strict=True)
        )
        distinct, each = np.unique(rows, return_inverse=True)
        return self.cells[np.ix_(distinct, columns)].take(each, axis=0)

    def share(self, location: Sequence[int], size: Sequence[int]) -> float:
        """The share of tissue among the cells that a region touches."""
        rows, columns = (
            slice(int(start / cell), int((start + count - 1) / cell) + 1)
            for start, count, cell in zip(location, size, self.cell_px, strict=True)
        )
        touched = self.cells[rows, columns]
        return float(touched.mean()) if touched.size else 0.0

    def area(self, location: Sequence[int], size: Sequence[int]) -> float:
        """The pixels of tissue in a region. Unlike :meth:`share`, it counts the parts of cells along its edge."""
        overlaps, parts = [], []
        for start, count, cell, cells in zip(location, size, self.cell_px, self.cells.shape, strict=True):
            part = slice(min(int(start / cell), cells - 1), min(math.ceil((start + count) / cell), cells))
            edges = (np.arange(part.start, part.stop + 1.0) * cell).clip(start, start + count)
            edges[-1] = start + count
            overlaps.append(np.diff(edges))
            parts.append(part)
        shares = self.cells[*parts] * np.broadcast_to(self.shares, self.cells.shape)[*parts]
        return float(overlaps[0] @ shares @ overlaps[1])

    def pixels_in(self, pixels: np.ndarray, location: Sequence[int]) -> np.ndarray:
        """The (C, N) values on tissue of the (C, rows, columns) ``pixels`` at ``location``."""
        inside, flat = self.covers(location, pixels.shape[1:]), np.ascontiguousarray(pixels).reshape(len(pixels), -1)
        return flat if inside.all() else flat.compress(inside.ravel(), axis=1)

    def sample_windows(self, shape: Sequence[int]) -> list[tuple[tuple[int, int], tuple[int, int]]]:
        """(location, size) of up to 64 windows spread evenly over the tissue; the whole of a small image."""
        found = np.argwhere(self.cells)
        if shape[0] * shape[1] <= _SAMPLES * _SAMPLE_PX**2 and len(found):
            return [((0, 0), (shape[0], shape[1]))]
        size = min(_SAMPLE_PX, shape[0]), min(_SAMPLE_PX, shape[1])
        chosen = found[np.linspace(0, len(found) - 1, min(_SAMPLES, len(found))).astype(int)]
        corners = np.clip((chosen + 0.5) * self.cell_px - np.divide(size, 2), 0, np.subtract(shape, size))
        return [((int(row), int(column)), size) for row, column in corners]
