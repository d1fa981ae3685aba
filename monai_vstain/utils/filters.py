"""Filters over the last two axes. They give what ``scipy.ndimage`` gives by default, at OpenCV's speed."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np


def _each_plane(planes: np.ndarray, apply: Callable[[np.ndarray, np.ndarray], object]) -> np.ndarray:
    planes = np.ascontiguousarray(planes, np.float32)
    filtered = np.empty_like(planes)
    for index in np.ndindex(planes.shape[:-2]):
        apply(planes[index], filtered[index])
    return filtered


def gaussian_blur(planes: np.ndarray, sigma: float, truncate: float = 4.0) -> np.ndarray:
    """(..., H, W) float32, blurred by a Gaussian that ends ``truncate`` standard deviations out."""
    size = (2 * int(truncate * sigma + 0.5) + 1,) * 2
    return _each_plane(planes, lambda plane, out: cv2.GaussianBlur(plane, size, sigma, out, sigma, cv2.BORDER_REFLECT))


def box_blur(planes: np.ndarray, side: int) -> np.ndarray:
    """(..., H, W) float32 means of squares of ``side`` pixels."""
    return _each_plane(planes, lambda plane, out: cv2.blur(plane, (side, side), out, borderType=cv2.BORDER_REFLECT))


def _morph(mask: np.ndarray, operation: int, footprint: int | np.ndarray) -> np.ndarray:
    kernel = np.ones((footprint, footprint), np.uint8) if isinstance(footprint, int) else footprint.astype(np.uint8)
    return cv2.morphologyEx(mask.view(np.uint8), operation, kernel, borderType=cv2.BORDER_REFLECT).view(bool)


def dilated(mask: np.ndarray, footprint: int | np.ndarray) -> np.ndarray:
    """An (H, W) boolean mask, grown by a square of that odd side, or by a symmetric footprint."""
    return _morph(mask, cv2.MORPH_DILATE, footprint)


def opened(mask: np.ndarray, footprint: int | np.ndarray) -> np.ndarray:
    """The mask without its parts that the footprint does not fit into."""
    return _morph(mask, cv2.MORPH_OPEN, footprint)


def closed(mask: np.ndarray, footprint: int | np.ndarray) -> np.ndarray:
    """The mask without its gaps that the footprint does not fit into."""
    return _morph(mask, cv2.MORPH_CLOSE, footprint)
