"""A seeded watershed that only floods where seeds compete, which is a small part of a stain's nuclei."""

from __future__ import annotations

import cv2
import numpy as np
from skimage.segmentation import watershed


def _patches(mask: np.ndarray, connectivity: int) -> tuple[int, np.ndarray]:
    """One more than the number of connected patches, and their labels. Wu's algorithm numbers them row by row."""
    return cv2.connectedComponentsWithAlgorithm(mask.view(np.uint8), connectivity, cv2.CV_32S, cv2.CCL_WU)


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
    found, contested = owner.take(patch), shared.take(patch)
    if contested.any():
        open_ground = np.zeros_like(mask)
        open_ground.put(inside[contested], True)
        open_ground &= cv2.erode(seeds.view(np.uint8), None) == 0  # Only a seed's rim can spread.
        flooded = watershed(-height, markers, mask=open_ground)
        found[contested] = np.maximum(flooded.take(inside[contested]), markers.take(inside[contested]))
    kept = np.bincount(found) >= max(min_area, 1)
    labels = np.zeros(mask.shape, np.int32)
    labels.put(inside, (np.cumsum(kept, dtype=np.int32) * kept).take(found))
    return labels
