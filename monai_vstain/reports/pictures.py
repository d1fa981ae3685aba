"""The pictures of one scored field."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.segmentation import find_boundaries

_HUES = np.array([(0, 0.5, 1), (1, 0.5, 0), (0, 1, 0), (1, 0, 1), (1, 0, 0), (0, 1, 1)], np.float32)
_OVERVIEW_PX, _INSET_PX = 640, 128


def false_colour(channels: np.ndarray) -> np.ndarray:
    """Any (C, H, W) values as (H, W, 3) uint8, each channel stretched: grey for one, RGB for three, else hues."""
    low, high = np.percentile(channels[:, ::2, ::2], [0.2, 99.8], axis=(1, 2), keepdims=True).astype(np.float32)
    stretched = ((channels - low) / np.maximum(high - low, 1e-12)).clip(0, 1)
    return in_hues(stretched)


def in_hues(channels: np.ndarray) -> np.ndarray:
    """(C, H, W) in [0, 1] as (H, W, 3) uint8: grey for one channel, RGB for three, else a hue for each."""
    hues = {1: np.ones((1, 3)), 3: np.eye(3)}.get(len(channels), np.resize(_HUES, (len(channels), 3)))
    return to_picture(np.tensordot((hues / hues.sum(axis=0)).T, channels, 1))


def to_picture(rgb: np.ndarray) -> np.ndarray:
    """(3, H, W) in [0, 1] as (H, W, 3) uint8."""
    return np.rint(rgb.clip(0, 1) * 255).astype(np.uint8).transpose(1, 2, 0)


def outlined(picture: np.ndarray, labels: np.ndarray, colour: tuple[int, int, int], width: int = 1) -> np.ndarray:
    """(H, W, 3) uint8 with the outline of each label drawn in."""
    edges = ndimage.maximum_filter(find_boundaries(labels, mode="inner"), width)
    return np.where(edges[..., None], np.array(colour, np.uint8), picture)


def reduced(picture: np.ndarray) -> np.ndarray:
    """A picture made small enough for a page."""
    image = Image.fromarray(picture)
    image.thumbnail((_OVERVIEW_PX, _OVERVIEW_PX), Image.Resampling.LANCZOS)
    return np.asarray(image)


def _inset_boxes(picture: np.ndarray) -> list[tuple[int, int, int, int]]:
    """Two squares: where a stain has least red, which is where nuclei crowd, and the middle."""
    side = min(_INSET_PX, *picture.shape[:2])
    room = picture.shape[0] - side, picture.shape[1] - side
    red = ndimage.uniform_filter(picture[..., 0], side, np.float32)[side // 2 :, side // 2 :][
        : room[0] + 1, : room[1] + 1
    ]
    corners = [np.unravel_index(red.argmin(), red.shape), (room[0] // 2, room[1] // 2)]
    return [(int(x), int(y), int(x) + side, int(y) + side) for y, x in corners]


@dataclass
class FieldPictures:
    """A field's input, output and target, in that order, as (rows, columns, 3) uint8.

    Attributes:
        overview: the whole field, with the insets outlined.
        insets: such triples of small squares at full size.
        extra: further pictures of the whole field, by caption.
        is_reduced: whether those of the whole field are no longer at full size.
    """

    overview: list[np.ndarray]
    insets: list[list[np.ndarray]]
    extra: dict[str, np.ndarray] = field(default_factory=dict)
    is_reduced: bool = False

    @classmethod
    def of(cls, *triple: np.ndarray) -> FieldPictures:
        """From the three at full size."""
        boxes, overview = _inset_boxes(triple[-1]), [Image.fromarray(np.array(picture)) for picture in triple]
        insets = [[picture[top:bottom, left:right].copy() for picture in triple] for left, top, right, bottom in boxes]
        for image in overview:
            for box in boxes:
                ImageDraw.Draw(image).rectangle(box, outline="yellow", width=1 + image.width // _OVERVIEW_PX)
        return cls([np.asarray(image) for image in overview], insets)

    @property
    def pixels(self) -> int:
        return sum(picture.size // 3 for picture in (*self.overview, *self.extra.values()))

    def reduce(self) -> None:
        before = self.pixels
        self.overview = list(map(reduced, self.overview))
        self.extra = {caption: reduced(picture) for caption, picture in self.extra.items()}
        self.is_reduced |= self.pixels < before
