"""From a slide's stored values to colours on a screen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from monai_vstain.slides import Slide, thumbnail

_HUES = [(0, 128, 255), (255, 128, 0), (0, 255, 0), (255, 0, 255), (255, 255, 0), (0, 255, 255), (255, 0, 0)]
_GRID, _WINDOW_PX, _PERCENTILES, _FIRST_SHOWN = 8, 64, (0.2, 99.8), 4


def _limits(slide: Slide) -> np.ndarray:
    """(2, channels). Windows at full size show the peaks that a thumbnail averages away, and it finds small tissue."""
    size = np.minimum(slide.shape, _WINDOW_PX)
    tops, lefts = (np.unique(np.linspace(0, room, _GRID).astype(int)) for room in np.subtract(slide.shape, size))
    windows = np.concatenate([slide.read((top, left), size.tolist()) for top in tops for left in lefts], axis=1)
    found = np.array([np.percentile(pixels, _PERCENTILES, axis=(1, 2)) for pixels in (windows, thumbnail(slide, 512))])
    limits = np.array([found[:, 0].min(axis=0), found[:, 1].max(axis=0)], np.float32)
    if slide.rgb:  # One range keeps the colour balance.
        limits[0], limits[1] = 0, limits[1].max()
    return limits


class Display:
    """Shows 8-bit RGB as it is. Other channels are stretched, by one range for the whole slide, and added as hues.

    Attributes:
        channels: the ``name``, ``colour`` and first state, ``shown``, of each that can be switched on and off.
    """

    def __init__(self, slide: Slide) -> None:
        self._as_stored = slide.rgb and slide.dtype == np.uint8
        self.channels: list[dict[str, Any]] = []
        if self._as_stored:
            return
        hues = np.eye(3) * 255 if slide.rgb else [(255, 255, 255)] if slide.channels == 1 else _HUES
        self._hues, self._limits = np.resize(hues, (slide.channels, 3)).astype(np.float32), _limits(slide)
        for n, name in enumerate(() if slide.rgb or slide.channels == 1 else slide.channel_names):
            colour = self._hues[n].astype(int).tolist()
            self.channels.append({"name": name or f"Channel {n}", "colour": colour, "shown": n < _FIRST_SHOWN})

    def __call__(self, pixels: np.ndarray, shown: Sequence[int] | None = None) -> np.ndarray:
        """(channels, rows, columns) as (rows, columns, 3) uint8, of the channels ``shown``; by default all."""
        if self._as_stored:
            return pixels.transpose(1, 2, 0)
        chosen = [n for n in range(len(pixels)) if shown is None or n in shown]
        low, high = self._limits[:, chosen, None, None]
        stretched = ((pixels[chosen] - low) / np.maximum(high - low, 1e-12)).clip(0, 1)
        return np.rint(np.tensordot(stretched, self._hues[chosen], (0, 0)).clip(0, 255)).astype(np.uint8)
