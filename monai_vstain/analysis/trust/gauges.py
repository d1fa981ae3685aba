"""Measures of a whole field that follow the optics and the camera closely, and the tissue as little as possible.

The helpers take planes: (fields x channels, 64, 64, pieces), and give one value a plane or a pair of planes.
"""

from __future__ import annotations

from functools import cache

import numpy as np

PIECE_PX = 64
_LEVELS = np.array([0.003, 0.5, 0.999])
_TINY = 1e-3  # Of the training tissue's spread; it keeps the logarithm of a blank channel finite.

_Gauges = dict[str, np.ndarray]


def cut_pieces(images: np.ndarray, usable: np.ndarray | None = None) -> np.ndarray:
    """(..., 64, 64, pieces) from (..., H, W): all whole squares, or those that (H // 64, W // 64) ``usable`` marks."""
    rows, columns = (length // PIECE_PX for length in images.shape[-2:])
    grid = images[..., : rows * PIECE_PX, : columns * PIECE_PX].reshape(-1, rows, PIECE_PX, columns, PIECE_PX)
    pieces = grid.transpose(0, 2, 4, 1, 3).reshape(*images.shape[:-2], PIECE_PX, PIECE_PX, -1)
    return np.ascontiguousarray(pieces if usable is None else pieces[..., usable.ravel()], np.float32)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("cijn,cijn->c", a, b) / np.prod(a.shape[1:])


def _size(planes: np.ndarray) -> np.ndarray:
    return np.sqrt(_product(planes, planes)) + _TINY


def _alike(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _product(a, b) / (_size(a) * _size(b))


def _halved(planes: np.ndarray) -> np.ndarray:
    rows = planes[:, ::2] + planes[:, 1::2]
    return (rows[:, :, ::2] + rows[:, :, 1::2]) / 4


def _spot_means(planes: np.ndarray, across: int) -> np.ndarray:
    """(planes, spots): the mean of each of the ``across`` x ``across`` squares of each piece."""
    side = planes.shape[1] // across
    spots = planes[:, : side * across, : side * across].reshape(len(planes), across, side, across, -1).mean(axis=2)
    return spots.reshape(len(planes), across, across, side, -1).mean(axis=3).reshape(len(planes), -1)


def _levels(planes: np.ndarray) -> _Gauges:
    """Offset, gain, gamma, clipping and shading."""
    values = np.sort(planes[:, ::2, ::2].reshape(len(planes), -1))
    floor, middle, top = values[:, (_LEVELS * values.shape[1]).astype(int)].T
    span = top - floor + _TINY
    return {
        "floor": floor,
        "span": np.log(span),
        "middle": np.sqrt((middle - floor) / span + 0.05),
        "at top": np.sqrt((values >= values[:, -1:]).mean(axis=1)),
        "at floor": np.sqrt((values <= values[:, :1]).mean(axis=1)),
        "shading": _spot_means(planes, 2).std(axis=1) / (values.std(axis=1) + _TINY),
    }


def _grain(down: np.ndarray, across: np.ndarray) -> _Gauges:
    """Noise, hot pixels, JPEG's blocks and stripes, from the second differences along each axis."""
    finest = np.diff(down, 2, axis=2)
    size = np.abs(finest)
    spots = _spot_means(size, 4)
    grain, quiet = spots.mean(axis=1) + _TINY, np.sort(spots)[:, spots.shape[1] // 5]
    profiles = np.einsum("cijn->cj", size)[:, :56] + np.einsum("cijn->ci", size)[:, :56]
    phases = profiles.reshape(len(down), 7, 8).mean(axis=1) / (2 * size[0, 0].size) + _TINY
    lines = np.hypot(_size(down.mean(axis=2, keepdims=True)), _size(across.mean(axis=1, keepdims=True)))
    return {
        "grain": np.log(grain),
        "quiet grain": np.log(quiet / grain + 0.1),
        "spikes": np.log(_size(finest) / grain),
        "blocks": np.log(phases.max(axis=1) / phases.min(axis=1)),
        "stripes": np.log(lines / np.hypot(_size(down), _size(across))),
    }


def _edges(down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The direction of edges, whichever side is the brighter, from the slopes along each axis."""
    power = down * down + across * across
    weight = 1 / (power + 0.1 * power.mean(axis=(1, 2, 3), keepdims=True) + _TINY**2)
    return np.concatenate([(down * down - across * across) * weight, 2 * down * across * weight], axis=1)


def gauge(pieces: np.ndarray) -> _Gauges:
    """The gauges of (fields, C, 64, 64, pieces) of scaled images, by name.

    Each is (fields, C), or (fields, pairs) if it compares each channel with the next.
    """
    fields, channels = pieces.shape[:2]
    planes, own = pieces.reshape(-1, *pieces.shape[2:]), np.arange(channels if channels > 2 else channels - 1)
    first, second = (np.add.outer(channels * np.arange(fields), n).ravel() for n in (own, (own + 1) % channels))
    found = _levels(planes)
    for scale in (1, 2, 4, 8):
        down, across = np.diff(planes, 2, axis=1), np.diff(planes, 2, axis=2)
        if scale == 1:
            found |= _grain(down, across)
            finer = found["grain"]
        sizes = _size(down), _size(across)
        contrast = np.log(np.hypot(*sizes))
        found[f"sharpness {scale}"], finer = finer - contrast, contrast
        if scale != 2:
            peaks = down[:, :, 1:-1] + across[:, 1:-1]
            found[f"skew {scale}"] = np.arcsinh(_product(peaks * peaks, peaks) / _size(peaks) ** 3) / 2
        slopes = planes[:, 2:, 1:-1] - planes[:, :-2, 1:-1], planes[:, 1:-1, 2:] - planes[:, 1:-1, :-2]
        if scale in (1, 4):
            found[f"upright {scale}"], own_peaks = np.log(sizes[0] / sizes[1]), peaks[first]
            found[f"alike {scale}"] = np.arctanh(0.98 * _alike(own_peaks, peaks[second]))
            # A peak in one channel lies on no particular slope of another, unless the two are out of register.
            found |= {f"shift {scale} {axis}": _alike(own_peaks, slope[second]) for axis, slope in enumerate(slopes)}
        if scale in (2, 4):
            edges = _edges(*slopes)
            found[f"edges {scale}"] = _alike(edges[first], edges[second])
        planes = _halved(planes)
    coarse = planes - planes.mean(axis=(1, 2, 3), keepdims=True)
    found |= {"contrast": contrast - found["span"], "alike": np.arctanh(0.98 * _alike(coarse[first], coarse[second]))}
    return {name: values.reshape(fields, len(values) // fields) for name, values in found.items()}


@cache
def places(channels: int, *names: str) -> np.ndarray:
    """Where the gauges of these names lie in a vector of :func:`gauge_vectors`; without names, all of them."""
    every = gauge(np.zeros((1, channels, PIECE_PX, PIECE_PX, 1), np.float32))
    return np.flatnonzero([name in (names or [name]) for name, values in every.items() for _ in values[0]])


def gauge_vectors(pieces: np.ndarray) -> np.ndarray:
    """:func:`gauge` as (fields, gauges). What cannot be measured lies far off."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.hstack(list(gauge(pieces).values())).astype(float), nan=1e3).clip(-1e3, 1e3)
