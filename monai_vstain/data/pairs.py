"""A label-free image with its stain, opened and checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from monai_vstain.data.manifest import Row
from monai_vstain.data.regions import allowed_cells
from monai_vstain.slides import MPP_TOLERANCE, ResampledSlide, Slide, TissueMask, open_slide
from monai_vstain.utils import InputError

_MIN_SIDE_PX = 32
_MIN_TISSUE_SHARE = 0.25
_MIN_FIELD_PX = 64


@dataclass(frozen=True)
class Pair:
    """Two roughly aligned slides on one pixel grid.

    Attributes:
        row: where they come from.
        input: the label-free slide.
        target: the real stain.
        mask: the input's tissue.
        stored_shape: the input file's (rows, columns), before any resampling.
        allowed: the cells that the row's ``regions`` leave in use; None for all.
    """

    row: Row
    input: Slide
    target: Slide
    mask: TissueMask
    stored_shape: tuple[int, int]
    allowed: TissueMask | None = None

    @property
    def usable_tissue(self) -> TissueMask:
        return self.mask if self.allowed is None else replace(self.mask, cells=self.mask.cells & self.allowed.cells)

    def close(self) -> None:
        self.input.close()
        self.target.close()

    def stored_box(self, location: Sequence[int], size: Sequence[int]) -> dict[str, int]:
        """A region as ``x``, ``y``, ``width`` and ``height`` in full-size pixels of the input file."""
        y, x, height, width = np.rint(np.multiply([location, size], self.stored_shape) / self.input.shape).ravel()
        return {"x": int(x), "y": int(y), "width": int(width), "height": int(height)}

    def fields(self, side_px: int) -> list[tuple[tuple[int, int], tuple[int, int]]]:
        """(location, size) of disjoint fields of at most ``side_px`` that cover the usable tissue."""
        found, shares = [], []

        def divide(top: int, left: int, height: int, width: int, side: int) -> None:
            ys, xs = (np.linspace(0, length, -(-length // side) + 1).astype(int) for length in (height, width))
            for i, j in np.ndindex(len(ys) - 1, len(xs) - 1):
                field = (top + int(ys[i]), left + int(xs[j])), (int(ys[i + 1] - ys[i]), int(xs[j + 1] - xs[j]))
                allowed = 1.0 if self.allowed is None else self.allowed.share(*field)
                if allowed == 1:
                    found.append(field)
                    shares.append(self.mask.share(*field))
                elif allowed and min(field[1]) >= 2 * _MIN_FIELD_PX:
                    divide(*field[0], *field[1], -(-max(field[1]) // 2))

        divide(0, 0, *self.input.shape, side_px)
        enough = min(_MIN_TISSUE_SHARE, max(shares, default=0) / 2)
        return [field for field, share in zip(found, shares, strict=True) if share and share >= enough]


def open_target(row: Row, source: Slide) -> Slide:
    """The row's stain, checked against its label-free slide as stored."""
    target = open_slide(row.paths("target"))
    if target.channels != 3:
        raise InputError(f"{target.name}: has {target.channels} channels; the target must be the RGB stain.")
    if target.dtype.kind != "f" and target.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{target.name}: holds {target.dtype} values; save the stain as 8-bit or 16-bit RGB.")
    if target.shape != source.shape and not _same_area(source, target):
        raise InputError(
            f"{target.name}: is {target.shape[1]} x {target.shape[0]} px, but its input is "
            f"{source.shape[1]} x {source.shape[0]}; align and crop the two to the same area first."
        )
    return target


def _same_area(a: Slide, b: Slide) -> bool:
    if not (a.mpp and b.mpp):
        return False
    return np.allclose(np.multiply(a.shape, a.mpp), np.multiply(b.shape, b.mpp), rtol=MPP_TOLERANCE / 5)


def make_pair(row: Row, stored_shape: tuple[int, int], source: Slide, target: Slide, mask: TissueMask) -> Pair:
    """Bring ``target`` and the row's regions to the grid of ``source``, which the file holds at ``stored_shape``."""
    if min(source.shape) < _MIN_SIDE_PX:
        raise InputError(f"{source.name}: is under {_MIN_SIDE_PX} px a side; use larger images.")
    if target.shape != source.shape:
        target = ResampledSlide(target, source.shape)
    if not row.get("regions"):
        return Pair(row, source, target, mask, stored_shape)
    path = row.paths("regions")[0]
    cells = allowed_cells(path, mask.cells.shape, mask.resized(source.shape, stored_shape).cell_px)
    if not cells.any():
        raise InputError(f"{path}: leaves nothing of {source.name} to use; check that it was drawn on that slide.")
    return Pair(row, source, target, mask, stored_shape, replace(mask, cells=cells))
