"""Where the slide engine's RGB output goes."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from monai_vstain.inferers.tiling import Window
from monai_vstain.slides import TILE_PX, PyramidWriter, TissueMask
from monai_vstain.utils import InputError

_MAX_TINT = 40


class StainFinish:
    """From a network's RGB in [0, 1] to 8-bit pixels that fade into ``background`` away from tissue.

    Args:
        mask: the slide's.
        background: the colour of glass.
        name: the slide's, for messages.
        rendered: the RGB that the network makes of this slide's glass. Its difference from ``background`` is taken
            off pixels of that colour beside glass, where it would show as a halo.
    """

    def __init__(
        self, mask: TissueMask, background: Sequence[int], name: str, rendered: np.ndarray | None = None
    ) -> None:
        self.mask, self.background, self.name = mask, tuple(background), name
        self._rendered = None if rendered is None else rendered.clip(0, 1) * 255

    def _without_halo(self, block: Window, pixels: np.ndarray) -> np.ndarray:
        if self._rendered is None or not np.any(near := self.mask.near_glass(block.location, block.size)):
            return pixels
        tint = self._rendered - np.array(self.background, np.float32)
        if np.abs(tint).max() > _MAX_TINT:  # So far off, the network's glass has the colour of tissue.
            return pixels
        likeness = (1.25 - np.abs(pixels - self._rendered).max(axis=2) / (2 * np.abs(tint).max() + 1)).clip(0, 1)
        return (pixels - tint * (near * likeness)[..., None]).clip(0, 255)

    def __call__(self, block: Window, output: np.ndarray) -> np.ndarray:
        """(3, rows, columns) float32 to (rows, columns, 3) uint8."""
        if not np.isfinite(output).all():
            raise InputError(f"{self.name}: the model gives no finite output for it; check the weights and its values.")
        pixels = output.transpose(1, 2, 0).clip(0, 1)
        pixels *= 255
        pixels = self._without_halo(block, pixels)
        alpha = self.mask.alpha(block.location, block.size)
        if isinstance(alpha, np.ndarray) or alpha < 1:
            background = np.array(self.background, np.float32)
            pixels = background + (pixels - background) * np.asarray(alpha, np.float32)[..., None]
        return np.rint(pixels, out=pixels).astype(np.uint8, order="C")


class ArraySink:
    """Collects a region in memory, as ``pixels``: (rows, columns, 3) uint8."""

    def __init__(self, region: Window, finish: StainFinish) -> None:
        self.region, self.finish = region, finish
        self.pixels = np.empty((*region.size, 3), np.uint8)

    def has(self, block: Window) -> bool:
        return False

    def put(self, block: Window, output: np.ndarray | None) -> None:
        self.pixels[block.within(self.region)] = (
            self.finish.background if output is None else self.finish(block, output)
        )


class PyramidSink:
    """Streams a whole slide into an open writer, which it checkpoints every ``checkpoint_s`` seconds."""

    def __init__(self, writer: PyramidWriter, finish: StainFinish, checkpoint_s: float = 10.0) -> None:
        self.writer, self.finish, self.checkpoint_s = writer, finish, checkpoint_s
        self._due = time.monotonic() + checkpoint_s

    def has(self, block: Window) -> bool:
        return all(self.writer.has(tile.top // TILE_PX, tile.left // TILE_PX) for tile in block.split(TILE_PX))

    def put(self, block: Window, output: np.ndarray | None) -> None:
        for tile in block.split(TILE_PX):
            row, column = tile.top // TILE_PX, tile.left // TILE_PX
            if self.writer.has(row, column):  # Resumed with a larger tile size.
                continue
            if output is None or not self.finish.mask.touches(tile.location, tile.size):
                self.writer.write(row, column, None)
            else:
                self.writer.write(row, column, self.finish(tile, output[:, *tile.within(block)]))
        if time.monotonic() >= self._due:
            self.writer.checkpoint()
            self._due = time.monotonic() + self.checkpoint_s
