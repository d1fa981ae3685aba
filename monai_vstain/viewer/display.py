"""From a slide's stored values to colours on a screen."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from monai_vstain.slides import Slide, survey_slide, tissue_levels

_HUES = [(0, 128, 255), (255, 128, 0), (0, 255, 0), (255, 0, 255), (255, 255, 0), (0, 255, 255), (255, 0, 0)]
_FIRST_SHOWN = 4


def _limits(slide: Slide) -> np.ndarray:
    """The (2, channels) black and white points, by the slide's survey; for predicted markers, those of training."""
    with suppress(LookupError, ValueError, TypeError):
        return np.array(json.loads(slide.provenance["levels"]), float).reshape(2, slide.channels)
    survey = survey_slide(slide)
    if survey.kind == "brightfield":
        return np.tile([[0], [survey.full_scale]], slide.channels)
    return tissue_levels(slide, survey)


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
