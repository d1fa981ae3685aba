"""Turning an image as its EXIF or TIFF orientation tag says."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from monai_vstain.slides.base import Canvas, Slide
from monai_vstain.slides.views import SlideView

_TURNS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
"""For each tag: whether rows and columns swap, after the stored rows, and the stored columns, are reversed or not."""


class _OrientedSlide(SlideView):
    def __init__(self, source: Slide) -> None:
        super().__init__(source)
        self._swapped, self._upside_down, self._mirrored = _TURNS[source.orientation]
        matrix = np.eye(3)
        if self._mirrored:
            matrix[0] = -1, 0, source.shape[1]
        if self._upside_down:
            matrix[1] = 0, -1, source.shape[0]
        if self._swapped:
            matrix, self.levels = matrix[[1, 0, 2]], [(columns, rows) for rows, columns in source.levels]
            self.mpp = source.mpp and (source.mpp[1], source.mpp[0])
        self.canvas = Canvas(source.shape, matrix.tolist())

    def _stored(self, top: int, left: int, height: int, width: int, level: int) -> tuple[int, ...]:
        if self._swapped:
            top, left, height, width = left, top, width, height
        rows, columns = self.source.levels[level]
        top = rows - top - height if self._upside_down else top
        return top, columns - left - width if self._mirrored else left, height, width, level

    def _shown(self, values: np.ndarray) -> np.ndarray:
        values = values[..., :: -1 if self._upside_down else 1, :: -1 if self._mirrored else 1]
        return (values.swapaxes(-1, -2) if self._swapped else values).copy()

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        return self._shown(self.source._read(*self._stored(top, left, height, width, level)))

    def _read_channels(self, indices: Sequence[int], *region: int) -> np.ndarray:
        return self._shown(self.source._read_channels(indices, *self._stored(*region)))

    def _written(self, indices: Sequence[int], *region: int) -> np.ndarray:
        return self._shown(self.source._written(indices, *self._stored(*region)))


def upright(slide: Slide) -> Slide:
    """``slide`` as viewers show it."""
    return _OrientedSlide(slide) if slide.orientation in _TURNS else slide
