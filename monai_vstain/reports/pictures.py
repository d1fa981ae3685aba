"""The pictures of one scored field."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

_HUES = np.array([(0, 0.5, 1), (1, 0.5, 0), (0, 1, 0), (1, 0, 1), (1, 0, 0), (0, 1, 1)], np.float32)
_OVERVIEW_PX, _INSET_PX = 640, 128


def false_colour(channels: np.ndarray) -> np.ndarray:
    """Any (C, H, W) values as (H, W, 3) uint8, each channel stretched: grey for one, RGB for three, else hues."""
    low, high = np.percentile(channels[:, ::2, ::2], [0.2, 99.8], axis=(1, 2), keepdims=True).astype(np.float32)
    stretched = ((channels - low) / np.maximum(high - low, 1e-12)).clip(0, 1)
    hues = {1: np.ones((1, 3)), 3: np.eye(3)}.get(len(channels), np.resize(_HUES, (len(channels), 3)))
    return to_picture(np.tensordot((hues / hues.sum(axis=0)).T, stretched, 1))


def to_picture(rgb: np.ndarray) -> np.ndarray:
    """(3, H, W) in [0, 1] as (H, W, 3) uint8."""
    return np.rint(rgb.clip(0, 1) * 255).astype(np.uint8).transpose(1, 2, 0)


def _inset_boxes(real: np.ndarray) -> list[tuple[int, int, int, int]]:
    """Two squares: where the real stain is darkest, which is where nuclei crowd, and the middle."""
    side = min(_INSET_PX, *real.shape[1:])
    room = real.shape[1] - side, real.shape[2] - side
    brightness = ndimage.uniform_filter(real[0], side)[side // 2 :, side // 2 :][: room[0] + 1, : room[1] + 1]
    corners = [np.unravel_index(brightness.argmin(), brightness.shape), (room[0] // 2, room[1] // 2)]
    return [(int(x), int(y), int(x) + side, int(y) + side) for y, x in corners]


@dataclass(frozen=True)
class FieldPictures:
    """Input, virtual stain and real stain, in that order, as (rows, columns, 3) uint8.

    Attributes:
        overview: the whole field, reduced, with the insets outlined.
        insets: such triples of small squares at full size.
    """

    overview: list[np.ndarray]
    insets: list[list[np.ndarray]]

    @classmethod
    def of(cls, source: np.ndarray, virtual: np.ndarray, real: np.ndarray) -> FieldPictures:
        """From the (C, H, W) input as stored, and two (3, H, W) stains in [0, 1]."""
        images = [Image.fromarray(pixels) for pixels in (false_colour(source), to_picture(virtual), to_picture(real))]
        boxes = _inset_boxes(real)
        insets = [[np.asarray(image.crop(box)) for image in images] for box in boxes]
        for image in images:
            image.thumbnail((_OVERVIEW_PX, _OVERVIEW_PX), Image.Resampling.LANCZOS)
            for box in boxes:
                ImageDraw.Draw(image).rectangle([v * image.width / real.shape[2] for v in box], outline="yellow")
        return cls([np.asarray(image) for image in images], insets)
