"""Made-up label-free scans and misalignments, for demonstrations, tests and benchmarks."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

SIMULATED_CHANNELS = ("simulated blue", "simulated orange")


def simulate_label_free(stain: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A two-channel uint16 autofluorescence look-alike of a (3, H, W) brightfield stain in [0, 1].

    Tissue glows and nuclei quench it, so the map back to colour is not linear. Blur, shot noise and a camera offset
    follow. It holds far more of the stain than a real scan does: scores on it say nothing about real ones.

    >>> simulate_label_free(np.random.rand(3, 8, 8), np.random.default_rng(0)).shape
    (2, 8, 8)
    """
    white = np.percentile(stain[:, ::4, ::4], 99, axis=(1, 2), keepdims=True).astype(np.float32)
    red, green, blue = -np.log((stain / np.maximum(white, 0.1)).clip(0.02, 1))
    tissue = 1 - np.exp(-2.5 * np.maximum(green + blue - 0.05, 0))
    photons = 900 * tissue * np.stack([np.exp(-1.2 * red), 0.15 + 0.6 * np.tanh(np.maximum(green - 0.8 * red, 0))])
    counts = 16 * random.poisson(ndimage.gaussian_filter(photons, (0, 0.7, 0.7))) + random.normal(
        400, 25, photons.shape
    )
    return counts.clip(0, 65535).astype(np.uint16)


def random_flow(
    shape: tuple[int, int], size_px: float, random: np.random.Generator, spacing_px: int = 128
) -> np.ndarray:
    """A smooth (2, H, W) flow with a root mean square length of ``size_px``, from knots ``spacing_px`` apart."""
    knots = random.normal(size=(2, *(max(2, round(side / spacing_px) + 1) for side in shape)))
    zoom = np.divide(shape, knots.shape[1:])
    flow = np.stack([ndimage.zoom(axis, zoom, np.float32, order=3, mode="nearest") for axis in knots])
    return flow * np.float32(size_px / np.sqrt(np.square(flow).sum(axis=0).mean()))
