"""Finding a picture within a margin that was put round it, as by a stitcher, an export or a scanner's fill.

Such a margin is blank, and ends along one row or column of pixels. Real glass ends where the tissue fades in. The
margin says nothing of the picture's own lamp or camera, so the picture is surveyed and measured without it.
"""

from __future__ import annotations

import math

import numpy as np

from monai_vstain.slides.survey.grids import pool
from monai_vstain.slides.survey.spots import FINEST_PX, Spots
from monai_vstain.slides.window import Window

_LEAST_SIDE_PX, _MOST_PX = 64, 1 << 24
"""A larger picture has glass of its own, and too little edge to matter."""
_FADE_PX = 8


def _blank_lines(values: np.ndarray, ripple: float) -> int:
    """How many of the first lines of (channels, lines, length) spots are like the very first, within its noise."""
    level = np.median(values[:, :1], axis=2, keepdims=True)
    spread = np.abs(values[:, :1] - level).mean(axis=2, keepdims=True)
    for start in range(0, values.shape[1], 16):
        stray = np.abs(np.subtract(values[:, start : start + 16], level, order="C"))
        differs = (stray.max(axis=2) > 8 * spread[..., 0] + ripple) | (stray.mean(axis=2) > 2 * spread[..., 0] + ripple)
        if differs.any():
            return start + int(differs.any(axis=0).argmax())
    return values.shape[1]


def _seam(pixels: np.ndarray, margin: np.ndarray, reach: int) -> int | None:
    """The line within ``reach`` at which (channels, lines, length) pixels cease to be like the spots of ``margin``."""
    level = pixels[:, :FINEST_PX].mean(axis=(1, 2), keepdims=True)
    stray = pixels - level
    usual = np.abs(stray[:, :FINEST_PX]).mean()
    # Means of 4 x 4 pixels keep a quarter of a margin's noise, and most of a tissue's detail.
    kept = np.abs(pool(stray[:, :FINEST_PX], FINEST_PX, np.add)).mean() / FINEST_PX**2
    if max(kept, np.abs(margin - level).mean(axis=(0, 2)).max() / 1.5) > 0.35 * usual + 0.002 * abs(level.mean()):
        return None
    change = np.abs(np.abs(stray).clip(max=6 * usual or None).mean(axis=(0, 2)) - usual)  # A speck is no seam.
    line = int((change > 6 * usual / math.sqrt(pixels.shape[2])).argmax())
    rise = change[line:][:_FADE_PX]  # The picture's own first line may be a mixed or dead one.
    return line if FINEST_PX <= line <= reach and max(rise[0] / 0.4, rise[1] / 0.7) >= rise.max() else None


def find_frame(spots: Spots) -> Window | None:
    """Where the picture lies in the slide; None if it has no margin."""
    slide, (rows, columns) = spots.slide, spots.slide.shape
    if min(rows, columns) <= _LEAST_SIDE_PX:
        return None
    sides = [(axis, step) for step in (1, -1) for axis in (0, 1)]  # In the order of a window's edges.
    blank = [_blank_lines(spots.values.swapaxes(1, 1 + a)[:, ::step], 1e-6 * spots.top) for a, step in sides]
    blank = [count * (count < spots.values.shape[1 + axis]) for count, (axis, _) in zip(blank, sides, strict=True)]
    rough = np.array(blank) * spots.px
    size = slide.shape - rough[:2] - rough[2:]
    if not any(blank) or min(size) < _LEAST_SIDE_PX or math.prod(size) > _MOST_PX:
        return None
    widths, slack = [0] * 4, math.ceil(3 * spots.px)
    for side in np.flatnonzero(blank):
        axis, step = sides[side]
        start, depth = max(int(rough[side]) - slack, 0), 2 * slack + _FADE_PX
        location, strip = rough[:2].astype(int) + slack, size.astype(int) - 2 * slack
        location[axis], strip[axis] = start if step > 0 else slide.shape[axis] - start - depth, depth
        pixels = slide.read(location, np.maximum(strip, 8)).astype(float).swapaxes(1, 1 + axis)[:, ::step]
        margin = spots.values.swapaxes(1, 1 + axis)[:, ::step][:, : max(blank[side] - 1, 1)]
        if line := _seam(pixels, margin, 2 * slack):
            widths[side] = start + line
    return Window(widths[0], widths[1], rows - widths[2], columns - widths[3]) if any(widths) else None
