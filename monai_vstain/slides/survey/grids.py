"""Pooling and morphology by whole-array shifts, which are many times faster than SciPy's filters at these sizes."""

from __future__ import annotations

import numpy as np
from scipy import ndimage


def pool(values: np.ndarray, size: int, combine: np.ufunc, dtype: type | None = None) -> np.ndarray:
    """Combine each ``size`` x ``size`` square of the last two axes. The last row and column fill up cut squares."""
    if size == 1:
        return values.astype(dtype or values.dtype)
    missing = [-length % size for length in values.shape[-2:]]
    if any(missing):
        values = np.pad(values, [(0, 0)] * (values.ndim - 2) + [(0, count) for count in missing], "edge")
    rows = values[..., ::size, :].astype(dtype or values.dtype)
    for offset in range(1, size):
        combine(rows, values[..., offset::size, :], out=rows)
    squares = rows[..., ::size].copy()
    for offset in range(1, size):
        combine(squares, rows[..., offset::size], out=squares)
    return squares


def around(values: np.ndarray, radius: int, combine: np.ufunc) -> np.ndarray:
    """The maximum or minimum within ``radius`` along the last two axes. Nothing lies beyond the edges."""
    for axis in (-1, -2):
        reached = 0
        while reached < radius:
            step, source = min(reached + 1, radius - reached), values.swapaxes(axis, -1)
            wider = source.copy(order="K")
            combine(wider[..., step:], source[..., :-step], out=wider[..., step:])
            combine(wider[..., :-step], source[..., step:], out=wider[..., :-step])
            values, reached = wider.swapaxes(axis, -1), reached + step
    return values


def grow(mask: np.ndarray, radius: int) -> np.ndarray:
    return around(mask, radius, np.logical_or)


def shrink(mask: np.ndarray, radius: int) -> np.ndarray:
    return around(mask, radius, np.logical_and)


def connected_to(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The pieces of ``mask`` that hold a seed."""
    pieces, count = label(mask)
    seeded = np.zeros(count + 1, bool)
    seeded[pieces[seeds & mask]] = True
    return seeded[pieces]


def label(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the pieces of ``mask`` from 1; those that meet at a corner are one."""
    return ndimage.label(mask, np.ones((3, 3)))


def without_spikes(plane: np.ndarray) -> np.ndarray:
    """``plane`` with each value kept within the range of its eight neighbours. Lines survive; hot pixels do not."""
    if min(plane.shape) < 3:
        return plane
    padded, limits = np.pad(plane, 1, "reflect"), []
    for combine in (np.minimum, np.maximum):
        sides = combine(padded[:, :-2], padded[:, 2:])
        triples = combine(sides, padded[:, 1:-1])
        limits.append(combine(combine(triples[:-2], triples[2:]), sides[1:-1]))
    return np.minimum(np.maximum(plane, limits[0]), limits[1])


def highest_peaks(plane: np.ndarray, count: int, apart: int) -> np.ndarray:
    """Up to ``count`` of the greatest values, falling, no two within ``apart`` of each other. NaN does not count."""
    plane, peaks = np.nan_to_num(plane, nan=-np.inf), list[float]()
    while len(peaks) < count:
        row, column = divmod(int(plane.argmax()), plane.shape[1])
        if plane[row, column] == -np.inf:
            break
        peaks.append(float(plane[row, column]))
        plane[max(row - apart, 0) : row + apart + 1, max(column - apart, 0) : column + apart + 1] = -np.inf
    return np.array(peaks)


def evenly(mask: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of up to ``most`` places spread evenly over ``mask``."""
    found = np.flatnonzero(mask)
    if len(found) > most:
        found = found[np.linspace(0, len(found) - 1, most).astype(int)]
    return np.divmod(found, mask.shape[1])
