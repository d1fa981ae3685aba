"""How well two images' structure agrees, at every shift at once."""

from __future__ import annotations

import numpy as np
from scipy import fft


def spectra(features: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The transforms of (F, ..., H, W) features, and last of their energy, zero-padded to ``size``."""
    energy = np.square(features).mean(axis=0, keepdims=True)
    return fft.rfft2(np.concatenate([features, energy]), size)


def z_scores(fixed: np.ndarray, moving: np.ndarray, size: tuple[int, int], reach: int | None = None) -> np.ndarray:
    """Correlations of the fixed image at p with the moving one at p + shift, from their :func:`spectra`.

    The first is that of the edges' direction, and each pair of planes adds one. They are scaled by the energy that
    overlaps, so partial overlaps compete fairly.

    Args:
        fixed: spectra.
        moving: spectra of the same ``size``.
        size: that the features were padded to.
        reach: keep only the shifts from 0 to below this; by default all, negative ones wrapped around.
    """

    def correlate(product: np.ndarray) -> np.ndarray:
        return fft.irfft(fft.ifft(product, axis=-2, overwrite_x=True)[..., :reach, :], size[1])[..., :reach]

    fixed = fixed.conj()
    direction = correlate(fixed[0] * moving[0] + fixed[1] * moving[1])
    scores = np.stack([direction, *(correlate(plane * other) for plane in fixed[2:-1] for other in moving[2:-1])])
    energy = correlate(fixed[-1] * moving[-1])
    scores /= np.sqrt(np.maximum(energy, 0) + 0.05 * energy.max(axis=(-2, -1), keepdims=True) + 1)
    return scores


def agreement(scores: np.ndarray) -> np.ndarray:
    """One number from :func:`z_scores`, whichever of the two images is bright where the other is dark."""
    return np.sqrt(np.square(np.maximum(scores[0], 0)) + 0.5 * np.square(scores[1:]).sum(axis=0))


def parabola_peak(before: np.ndarray, peak: np.ndarray, after: np.ndarray) -> np.ndarray:
    """How far from the middle of three scores their true peak lies, from -0.5 to 0.5."""
    return np.clip((before - after) / np.minimum(2 * (before - 2 * peak + after), -1e-9), -0.5, 0.5)
