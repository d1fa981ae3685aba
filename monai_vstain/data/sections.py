"""One row's slide on a model's grid, with its tissue and regions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from monai_vstain.data.manifest import Row
from monai_vstain.data.regions import allowed_cells
from monai_vstain.slides import Slide, TissueMask
from monai_vstain.utils import InputError

_MIN_SIDE_PX = 32
_MIN_TISSUE_SHARE = 0.25
_MIN_FIELD_PX = 64


@dataclass(frozen=True)
class Section:
    """A slide that patches and fields are cut from.

    Attributes:
        row: where it comes from.
        input: the slide.
        mask: its tissue.
        stored_shape: its file's (rows, columns), before any resampling.
        allowed: the cells that the row's ``regions`` leave in use; None for all.
    """

    row: Row
    input: Slide
    mask: TissueMask
    stored_shape: tuple[int, int]
    allowed: TissueMask | None = None

    @property
    def slides(self) -> tuple[Slide, ...]:
        """All that are cut at the same places."""
        return (self.input,)

    def close(self) -> None:
        for slide in self.slides:
            slide.close()

    @property
    def usable_tissue(self) -> TissueMask:
        return self.mask if self.allowed is None else replace(self.mask, cells=self.mask.cells & self.allowed.cells)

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


def make_section(row: Row, stored_shape: tuple[int, int], source: Slide, mask: TissueMask) -> Section:
    """Bring the row's regions to the grid of ``source``, which the file holds at ``stored_shape``."""
    if min(source.shape) < _MIN_SIDE_PX:
        raise InputError(f"{source.name}: is under {_MIN_SIDE_PX} px a side; use larger images.")
    if not row.get("regions"):
        return Section(row, source, mask, stored_shape)
    path = row.paths("regions")[0]
    cells = allowed_cells(path, mask.cells.shape, mask.resized(source.shape, stored_shape).cell_px)
    if not cells.any():
        raise InputError(f"{path}: leaves nothing of {source.name} to use; check that it was drawn on that slide.")
    return Section(row, source, mask, stored_shape, replace(mask, cells=cells))
