"""Laying square fields over a slide."""

from __future__ import annotations

from itertools import pairwise

from monai_vstain.registration import Box

_ENOUGH_FIELDS, _MIN_SIDE_PX = 16, 256


def fitting_field_size(shape: tuple[int, int], usual_px: int) -> int:
    """``usual_px``, halved until a slide of ``shape`` holds 16 fields, but not below 256 px."""
    while shape[0] * shape[1] < _ENOUGH_FIELDS * usual_px**2 and usual_px > _MIN_SIDE_PX:
        usual_px = max(usual_px // 2, _MIN_SIDE_PX)
    return usual_px


def lay_fields(shape: tuple[int, int], side_px: int) -> list[Box]:
    """Disjoint fields that cover a slide, row by row. A strip of less than half a field joins its neighbour."""
    ys, xs = ([*range(0, max(length - side_px // 2, 0) + 1, side_px), length] for length in shape)
    return [Box(left, top, right - left, bottom - top) for top, bottom in pairwise(ys) for left, right in pairwise(xs)]
