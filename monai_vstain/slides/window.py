"""How a region is cut up so that the cuts leave no trace."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from monai_vstain.slides import TILE_PX, quadtree_order


class Window(NamedTuple):
    """A rectangle of pixels; ``bottom`` and ``right`` are just outside it."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def location(self) -> tuple[int, int]:
        return self.top, self.left

    @property
    def size(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    def within(self, outer: Window) -> tuple[slice, slice]:
        """The rows and columns of this window in an array that holds ``outer``."""
        return self.inside(outer).slices

    @property
    def slices(self) -> tuple[slice, slice]:
        """Its rows and columns."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def inside(self, outer: Window) -> Window:
        """This window, counted from the corner of ``outer``."""
        return Window(self.top - outer.top, self.left - outer.left, self.bottom - outer.top, self.right - outer.left)

    def overlap(self, other: Window) -> Window:
        """What this window shares with ``other``; of no size where they do not meet."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Window(top, left, max(top, min(self.bottom, other.bottom)), max(left, min(self.right, other.right)))

    def _cell(self, row: int, column: int, side: int) -> Window:
        top, left = self.top + row * side, self.left + column * side
        return Window(top, left, min(top + side, self.bottom), min(left + side, self.right))

    def split(self, side: int) -> Iterator[Window]:
        """Squares of ``side`` that cover this window, cut off at its edges, in quadtree order."""
        return (self._cell(*cell, side) for cell in quadtree_order(*(math.ceil(length / side) for length in self.size)))

    def enlarged(self, scale: int) -> Window:
        """The same area on a grid that is ``scale`` times as fine."""
        return Window(*(edge * scale for edge in self))

    def reduced(self, scale: int) -> Window:
        """The pixels that hold this window on a grid that is ``scale`` times as coarse."""
        return Window(self.top // scale, self.left // scale, -(-self.bottom // scale), -(-self.right // scale))

    def with_halo(self, halo: int, stride: int, shape: tuple[int, int]) -> Window:
        """What the network must see: ``halo`` more all round, out to multiples of ``stride``, within the image.

        At the image's edge a tile ends where the image does, so the network pads it just as it pads the whole.
        """
        return Window(
            max((self.top - halo) // stride * stride, 0),
            max((self.left - halo) // stride * stride, 0),
            min(math.ceil((self.bottom + halo) / stride) * stride, shape[0]),
            min(math.ceil((self.right + halo) / stride) * stride, shape[1]),
        )


def block_side(tile_size: int) -> int:
    """The side of what a sink receives at once: a whole quadtree group of the pyramid's tiles."""
    return TILE_PX << max(0, (tile_size // TILE_PX).bit_length() - 1)
