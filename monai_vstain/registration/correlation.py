"""How well two images' structure agrees, at every shift at once."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import product

import cv2
import numpy as np
from scipy import fft


def _with_energy(features: np.ndarray) -> np.ndarray:
    return np.concatenate([features, np.einsum("f...,f...->...", features, features)[None] / len(features)])


def _z_scores(correlate: Callable[[list[tuple[int, int]]], np.ndarray], fixed: int, moving: int) -> np.ndarray:
    """From the numbers of features, and the summed correlation of (fixed, moving) pairs of them by their indices.

    The first score is that of the edges' direction, and each pair of planes adds one. They are scaled by the energy
    that overlaps, so partial overlaps compete fairly.
    """
    details = ([pair] for pair in product(range(2, fixed), range(2, moving)))
    scores, energy = np.stack([correlate([(0, 0), (1, 1)]), *map(correlate, details)]), correlate([(-1, -1)])
    scores /= np.sqrt(np.maximum(energy, 0) + (0.05 * energy.max(axis=(-2, -1), keepdims=True) + 1))
    return scores


def spectra(features: np.ndarray, side: int) -> list[np.ndarray]:
    """The transforms of a picture's (F, H, W) features, and last of their energy, zero-padded to a square."""
    padded = np.zeros((len(features) + 1, side, side), np.float32)
    padded[:, : features.shape[1], : features.shape[2]] = _with_energy(features[:, :side, :side])
    return [cv2.dft(plane) for plane in padded]


def picture_scores(fixed: list[np.ndarray], moving: list[np.ndarray]) -> np.ndarray:
    """(kinds, S, S) z-scores of the fixed picture at p and the moving one at p + shift, from their :func:`spectra`.

    Negative shifts wrap around.
    """

    def correlate(pairs: list[tuple[int, int]]) -> np.ndarray:
        products = (cv2.mulSpectrums(moving[j], fixed[i], 0, conjB=True) for i, j in pairs)
        return cv2.idft(reduce(np.add, products), flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)

    return _z_scores(correlate, len(fixed) - 1, len(moving) - 1)


def block_scores(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """(kinds, N, S, S) z-scores of (F, N, H, H) blocks at each place within larger ones.

    SciPy transforms many small arrays twice as fast as OpenCV, and one large array a third as fast.
    """
    side, reach = fft.next_fast_len(moving.shape[-1], real=True), moving.shape[-1] - fixed.shape[-1] + 1
    here, there = (fft.fft(fft.rfft(_with_energy(part), side), side, -2, overwrite_x=True) for part in (fixed, moving))
    np.conj(here, here)

    def correlate(pairs: list[tuple[int, int]]) -> np.ndarray:
        summed = reduce(np.add, (here[i] * there[j] for i, j in pairs))
        return fft.irfft(fft.ifft(summed, axis=-2, overwrite_x=True)[..., :reach, :], side)[..., :reach]

    return _z_scores(correlate, len(fixed), len(moving))


def agreement(scores: np.ndarray) -> np.ndarray:
    """One number from all kinds of z-scores, whichever of the two images is bright where the other is dark."""
    return np.sqrt(np.square(np.maximum(scores[0], 0)) + 0.5 * np.einsum("k...,k...->...", scores[1:], scores[1:]))


def parabola_peak(before: np.ndarray, peak: np.ndarray, after: np.ndarray) -> np.ndarray:
    """How far from the middle of three scores their true peak lies, from -0.5 to 0.5."""
    return np.clip((before - after) / np.minimum(2 * (before - 2 * peak + after), -1e-9), -0.5, 0.5)
