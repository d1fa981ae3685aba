"""A seeded watershed that only floods where seeds compete, which is a small part of a stain's nuclei."""

from __future__ import annotations

import cv2
import numpy as np
from skimage.segmentation import watershed

_BAND_PX = 1 << 19


def _patches(mask: np.ndarray, connectivity: int) -> tuple[int, np.ndarray]:
    """One more than the number of connected patches, and their labels. Wu's algorithm numbers them row by row."""
    return cv2.connectedComponentsWithAlgorithm(mask.view(np.uint8), connectivity, cv2.CV_32S, cv2.CCL_WU)


def _flooded(pixels: np.ndarray, markers: np.ndarray, height: np.ndarray) -> np.ndarray:
    """The watershed's labels for whole patches, given as ascending flat indices. It runs on their rows alone."""
    width = markers.shape[1]
    rows = slice(pixels[0] // width, pixels[-1] // width + 1)
    pixels, markers = pixels - rows.start * width, markers[rows]
    ground = np.zeros(markers.shape, bool)
    ground.put(pixels, True)
    ground &= cv2.erode((markers > 0).view(np.uint8), np.ones((3, 3), np.uint8)) == 0  # Only a seed's rim can spread.
    return np.maximum(watershed(-height[rows], markers, mask=ground).take(pixels), markers.take(pixels))


def flood(mask: np.ndarray, seeds: np.ndarray, height: np.ndarray, min_area: float) -> np.ndarray:
    """Int32 labels from 1: each pixel of (H, W) ``mask`` joins the patch of ``seeds`` that it slopes up to.

    A patch of the mask without a seed gets a label of its own, after all the others. Labels of fewer than
    ``min_area`` pixels are dropped.
    """
    (patch_count, patches), (seed_count, markers) = _patches(mask, 4), _patches(seeds, 8)
    inside, sown = np.flatnonzero(mask), np.flatnonzero(seeds)
    patch_of_seed, seed = patches.take(sown), markers.take(sown)
    owner = np.arange(seed_count, seed_count + patch_count, dtype=np.int32)
    owner[patch_of_seed] = seed
    shared = np.zeros(patch_count, bool)
    shared[patch_of_seed[owner.take(patch_of_seed) != seed]] = True
    patch = patches.take(inside)
    found, contested = owner.take(patch), np.flatnonzero(shared.take(patch))
    # Patches are numbered from the top, so a range of them lies in a band of rows, which takes little memory.
    band = patch.take(contested).astype(int) * (1 + mask.size // _BAND_PX) // patch_count
    for members in (contested[band == number] for number in np.flatnonzero(np.bincount(band))):
        found[members] = _flooded(inside.take(members), markers, height)
    kept = np.bincount(found) >= max(min_area, 1)
    labels = patches  # Already zero outside the mask.
    labels.put(inside, (np.cumsum(kept, dtype=np.int32) * kept).take(found))
    return labels
