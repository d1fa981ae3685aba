"""Simulated faults of a scan. Each takes and gives (channels, rows, columns) uint8."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage


def _stored(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


def defocus(pixels, sigma_px):
    """The camera's noise comes after the lens, so some is put back: a smooth image would be too easy to tell."""
    blurred = ndimage.gaussian_filter(pixels.astype(np.float32), (0, sigma_px, sigma_px))
    return noisy(blurred, 1.5)


def noisy(pixels, sigma):
    return _stored(pixels + np.random.default_rng(0).normal(0, sigma, pixels.shape))


def exposed(pixels, gain):
    return _stored(pixels * float(gain))


def saturated(pixels, share):
    """The gain is raised until this share of the brightest channel clips."""
    return exposed(pixels, 255 / np.quantile(pixels, 1 - share, axis=(1, 2)).max())


def clipped(pixels, share):
    """Saturation with no change of brightness: each channel is cut off below its brightest ``share``."""
    return _stored(np.minimum(pixels, np.quantile(pixels, 1 - share, axis=(1, 2), keepdims=True)))


def grey(pixels):
    return _stored(np.broadcast_to(pixels.mean(axis=0), pixels.shape))


def folded(pixels, through):
    """A second layer of the same tissue lies mirrored below, out of focus, and this share of its light gets through."""
    below = ndimage.gaussian_filter(pixels[:, ::-1].astype(np.float32), (0, 2, 2))
    return _stored(pixels + through * below)


def enlarged(pixels, factor):
    return ndimage.zoom(pixels, (1, factor, factor), order=1)[:, : pixels.shape[1], : pixels.shape[2]]


def compressed(pixels, quality):
    file = io.BytesIO()
    Image.fromarray(pixels.transpose(1, 2, 0).squeeze()).save(file, "JPEG", quality=quality)
    return np.atleast_3d(Image.open(file)).transpose(2, 0, 1)
