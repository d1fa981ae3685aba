"""The pictures that explain one unpaired stain."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from monai_vstain.data import GLASS_GREY, smooth_grey, stain_glass_grey
from monai_vstain.reports.pictures import to_picture

PANELS = ("Prepared input", "Its masks", "Synthetic stain", "Its masks", "Attribution")
_CAPTION_PX = 16
_NUCLEUS, _TISSUE, _GLASS = (40, 30, 110), (200, 200, 200), (255, 255, 255)


def mask_picture(image: np.ndarray, threshold: float, glass_grey: float) -> np.ndarray:
    """Of (C, H, W) in [0, 1]: the salient part in dark blue, other tissue in grey and glass in white."""
    grey = smooth_grey(image)[..., None]
    return np.select([grey < threshold, grey > glass_grey], [_NUCLEUS, _GLASS], _TISSUE).astype(np.uint8)


def attribution_picture(values: np.ndarray) -> np.ndarray:
    """Green for positive and red for negative, at full strength from where 98% of the magnitude is reached."""
    sizes = np.sort(np.abs(values), axis=None).astype(np.float64)
    full = max(sizes[np.searchsorted(sizes.cumsum(), 0.98 * sizes.sum()).clip(max=len(sizes) - 1)], 1e-30)
    strength = (values / full).clip(-1, 1)
    colour = np.where(strength > 0, np.reshape([0, 0.5, 0], (3, 1, 1)), np.reshape([0.8, 0, 0], (3, 1, 1)))
    return to_picture(1 + np.abs(strength) * (colour - 1))


def explanation_strip(
    prepared: np.ndarray,
    stain: np.ndarray,
    attribution: np.ndarray,
    thresholds: Sequence[float],
    background: Sequence[int],
) -> np.ndarray:
    """The five ``PANELS`` side by side, as (H, 5 W, 3) uint8."""
    return np.hstack(
        [
            to_picture(prepared.mean(axis=0, keepdims=True).repeat(3, axis=0)),
            mask_picture(prepared, thresholds[0], GLASS_GREY),
            to_picture(stain),
            mask_picture(stain, thresholds[1], stain_glass_grey(background)),
            attribution_picture(attribution),
        ]
    )


def captioned(strip: np.ndarray) -> np.ndarray:
    """An :func:`explanation_strip` with each panel's name below it."""
    image = Image.fromarray(np.pad(strip, [(0, _CAPTION_PX), (0, 0), (0, 0)], constant_values=255))
    for index, name in enumerate(PANELS):
        ImageDraw.Draw(image).text((index * image.width / len(PANELS) + 2, len(strip) + 2), name, "black")
    return np.asarray(image)
