"""From a slide's stored values to colours on a screen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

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


class Levels(NamedTuple):
    """How to show one channel: the stored values that are ``black`` and at full ``hue``."""

    channel: int
    black: float
    white: float
    hue: tuple[int, ...]


class Display:
    """Stretches each channel, by one range for the whole slide, and adds them as hues. 8-bit RGB starts as it is.

    Attributes:
        channels: each one's ``name``, and how it starts: ``shown``, ``black``, ``white`` and ``colour``.
    """

    def __init__(self, slide: Slide) -> None:
        self._as_stored = slide.rgb and slide.dtype == np.uint8
        hues = np.eye(3, dtype=int) * 255 if slide.rgb else [(255, 255, 255)] if slide.channels == 1 else _HUES
        names = ("Red", "Green", "Blue") if slide.rgb else slide.channel_names
        limits = [(0, 255)] * 3 if self._as_stored else _limits(slide).T.tolist()
        self.channels: list[dict[str, Any]] = [
            {"name": name or f"Channel {n}", "shown": n < _FIRST_SHOWN, "black": black, "white": white, "colour": hue}
            for n, (name, (black, white), hue) in enumerate(
                zip(names, limits, np.resize(hues, (slide.channels, 3)).tolist(), strict=True)
            )
        ]
        self._start = [
            Levels(n, c["black"], c["white"], c["colour"]) for n, c in enumerate(self.channels) if c["shown"]
        ]

    def __call__(self, pixels: np.ndarray, levels: Sequence[Levels] | None = None) -> np.ndarray:
        """(channels, rows, columns) as (rows, columns, 3) uint8, by ``levels``; by default as it starts."""
        if levels is None and self._as_stored:
            return pixels.transpose(1, 2, 0)
        levels = self._start if levels is None else levels
        table = np.array([(*each[1:3], *each.hue) for each in levels], np.float32).reshape(-1, 5)
        black, white = table.T[:2, :, None, None]
        stretched = ((pixels[[each.channel for each in levels]] - black) / np.maximum(white - black, 1e-12)).clip(0, 1)
        return np.rint(np.tensordot(stretched, table[:, 2:], (0, 0)).clip(0, 255)).astype(np.uint8)
