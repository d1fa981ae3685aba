"""The parts of a slide that a ``regions`` file includes or excludes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from monai_vstain.data.geojson import Shape, read_shapes, usable_area
from monai_vstain.slides import Slide, TissueMask
from monai_vstain.slides.window import Window
from monai_vstain.utils import InputError, digest_files
from monai_vstain.utils.choices import require_files

_MOST_DRAWN_PX, _SQUARE_PX = 1 << 25, 1024


def allowed_cells(path: Path, grid: Sequence[int], cell_px: Sequence[float]) -> np.ndarray:
    """Which cells of a grid over the slide may be used.

    Areas whose class or name starts with ``Exclude`` or ``Ignore`` are out. If there are other areas, so is
    everything outside them. A cell on a border is out.

    Args:
        path: GeoJSON, as (x, y) in full-size pixels of the input file.
        grid: (rows, columns) of cells.
        cell_px: a cell's size in those pixels along (rows, columns).
    """
    shapes = read_shapes(path)
    usable = ndimage.minimum_filter(usable_area(shapes, (0, 0), grid, cell_px), 3, mode="nearest")
    for shape in shapes:
        if shape.excluding:  # One smaller than a cell may hold no cell's centre.
            corners = np.floor(np.concatenate(shape.rings) / cell_px).astype(int)
            usable[tuple(corners[((corners >= 0) & (corners < grid)).all(axis=1)].T)] = False
    return usable


def _draw(shapes: Sequence[Shape], origin: ArrayLike, grid: Sequence[int], step: np.ndarray) -> np.ndarray:
    """:func:`usable_area` to within half a cell, and fast enough for every pixel of a slide."""
    import cv2

    usable = np.full(grid, all(shape.excluding for shape in shapes), np.uint8)
    for shape in sorted(shapes, key=lambda shape: shape.excluding):
        rings = [np.subtract(ring, origin) / step - 0.5 for ring in shape.rings]
        if any((ring.max(axis=0) >= -1).all() and (ring.min(axis=0) <= grid).all() for ring in rings):
            points = [np.rint(ring[:, ::-1] * 16).astype(np.int32) for ring in rings]
            cv2.fillPoly(usable, points, int(not shape.excluding), shift=4)
    return usable.view(bool)


@dataclass(frozen=True, kw_only=True)
class _LimitedMask(TissueMask):
    """A slide's mask, cut to the pixel along drawn areas. Inside them, weights are those of the whole slide.

    Attributes:
        all_cells: the cells before the cut.
        reached: the cells that the areas may touch.
        shapes: the areas, in units of cells.
    """

    all_cells: np.ndarray
    reached: TissueMask
    shapes: Sequence[Shape]

    @cached_property
    def _whole(self) -> TissueMask:
        return TissueMask(self.all_cells, self.cell_px)

    def _inside(self, location: Sequence[int], size: Sequence[int]) -> np.ndarray:
        """Drawn in fixed squares, since a slanted edge falls on other pixels where it is cut off elsewhere."""
        wanted, step = Window(*location, *np.add(location, size).tolist()), 1 / np.array(self.cell_px)
        inside = np.empty(wanted.size, bool)
        for square in wanted.reduced(_SQUARE_PX).enlarged(_SQUARE_PX).split(_SQUARE_PX):
            drawn, both = _draw(self.shapes, step * square.location, square.size, step), square.overlap(wanted)
            inside[both.within(wanted)] = drawn[both.within(square)]
        return inside

    def touches(self, location: Sequence[int], size: Sequence[int]) -> bool:
        reached = replace(self.reached, cell_px=self.cell_px)
        return bool(reached.share(location, size)) and self._whole.touches(location, size)

    def alpha(self, location: Sequence[int], size: Sequence[int], convert: Callable = np.asarray) -> Any:
        inside, alpha = self._inside(location, size), self._whole.alpha(location, size, convert)
        return alpha if inside.all() else alpha * convert(inside.astype(np.float32))

    def near_glass(self, location: Sequence[int], size: Sequence[int], convert: Callable = np.asarray) -> Any:
        return self._whole.near_glass(location, size, convert)

    def covers(self, location: Sequence[int], size: Sequence[int]) -> np.ndarray:
        return super().covers(location, size) & self._inside(location, size)


def within_regions(
    mask: TissueMask, regions: Path | str | None, drawn_on: Slide, shape: Sequence[int], corner: Sequence[int] = (0, 0)
) -> TissueMask:
    """``mask`` without what a QuPath GeoJSON file leaves out, by the rules of :func:`allowed_cells`.

    Args:
        mask: a slide's tissue.
        regions: the file; None for all of the slide.
        drawn_on: the slide in whose full-size pixels the file counts.
        shape: the (rows, columns) of that area on the mask's grid of pixels.
        corner: the (row, column) of ``drawn_on`` in the file's pixels, where it is a part of the slide.
    """
    if regions is None:
        return mask
    cell_px, (rows, columns) = mask.resized(shape, drawn_on.shape).cell_px, mask.cells.shape
    shapes = [
        each._replace(rings=[(ring - corner) / cell_px for ring in each.rings]) for each in read_shapes(Path(regions))
    ]
    fine = int(np.clip(math.sqrt(_MOST_DRAWN_PX / mask.cells.size), 1, 16))
    drawn = _draw(shapes, (0, 0), (rows * fine, columns * fine), np.full(2, 1 / fine))
    shares = drawn.reshape(rows, fine, columns, fine).mean(axis=(1, 3), dtype=np.float32)
    if not shares.any():
        raise InputError(f"{regions}: leaves nothing of {drawn_on.name} to use; check that it was drawn on that slide.")
    cut = replace(mask.only(shares > 0), shares=mask.shares * shares)
    reached = TissueMask(ndimage.maximum_filter(shares > 0, 3), mask.cell_px)
    kept = {field.name: getattr(cut, field.name) for field in fields(TissueMask)}
    return _LimitedMask(**kept, all_cells=mask.cells, reached=reached, shapes=shapes)


def regions_digest(regions: Path | str | None) -> list[str]:
    """What a regions file adds to the options that identify a job: nothing without one."""
    return [] if regions is None else [digest_files(require_files([Path(regions)]))]
