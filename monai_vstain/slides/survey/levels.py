"""A slide's values as its survey explains them: their full range, and the levels of its tissue."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import ndimage

from monai_vstain.slides.base import Slide
from monai_vstain.slides.survey.grids import evenly, grow, highest_peaks
from monai_vstain.slides.survey.result import Survey
from monai_vstain.slides.survey.spots import white_of
from monai_vstain.slides.views import SlideView

_WINDOW_PX, _WINDOWS, _MOST_WHOLE_PX = 128, 64, 1 << 21
_SPECK = 3.0
"""A speck is this many times as far from glass as the brightest tissue, and there are few of them."""
_LEAST_SPAN_IN_NOISE = 12


class ScaledSlide(SlideView):
    """The values of ``source`` times ``gain``, rounded and clipped to ``dtype``."""

    def __init__(self, source: Slide, gain: float, dtype: np.dtype | type) -> None:
        super().__init__(source)
        self.gain, self.dtype = gain, np.dtype(dtype)

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        pixels = super()._read(top, left, height, width, level)
        if self.gain == 1 and pixels.dtype == self.dtype:
            return pixels
        scaled = np.multiply(pixels, self.gain, dtype=np.float32)
        if self.dtype.kind != "f":
            np.rint(scaled, out=scaled).clip(0, white_of(self.dtype), out=scaled)
        return scaled.astype(self.dtype, copy=False)


class UnpaddedSlide(SlideView):
    """``source`` with the value of glass where it was not scanned, so that a black margin does not look like tissue."""

    def __init__(self, source: Slide, survey: Survey) -> None:
        super().__init__(source)
        self._padded, glass = survey.padded, survey.tissue.glass
        bright = survey.kind == "brightfield" or survey.tissue.background == "bright"
        self._black = 0.06 * survey.full_scale if bright else 0  # JPEG leaves black a little above zero.
        fill = survey.white * survey.full_scale if bright else np.zeros(source.channels) if glass is None else glass
        self._glass = (fill if self.dtype.kind == "f" else np.rint(fill)).astype(self.dtype)[:, None]

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        pixels = super()._read(top, left, height, width, level)
        near = self._padded.resized(self.shape, self.levels[level]).covers((top, left), (height, width))
        if near.any():
            blank = (np.abs(pixels).max(axis=0) <= self._black) | (pixels == white_of(self.dtype)).all(axis=0)
            pixels = pixels.copy()
            pixels[:, near & blank] = self._glass
        return pixels


def unpadded(slide: Slide, survey: Survey, keep_holes: bool = False) -> Slide:
    """``slide``, with glass in place of its unscanned area; with ``keep_holes``, only of what reaches its edge."""
    if keep_holes and survey.padded.cells.any():
        survey = replace(survey, padded=survey.padded.only(~ndimage.binary_fill_holes(~survey.padded.cells)))
    return UnpaddedSlide(slide, survey) if survey.padded.cells.any() else slide


def at_full_range(slide: Slide, full_scale: float) -> Slide:
    """A colour picture as RGB whose white is that of its type: 255, 65535, or 1 in floats."""
    dtype = slide.dtype if slide.dtype.kind == "f" or slide.dtype == np.uint8 else np.dtype(np.uint16)
    if slide.rgb and (dtype, white_of(dtype)) == (slide.dtype, full_scale):
        return slide
    scaled = ScaledSlide(slide, white_of(dtype) / full_scale, dtype)
    scaled.rgb = True
    return scaled


def _windows(survey: Survey, cells: np.ndarray, shape: tuple[int, int]) -> list[tuple[list[int], list[int]]]:
    """(location, size) of the box round these cells where that is small, or else of windows spread over them."""
    places, cell_px = np.argwhere(cells), survey.tissue.cell_px
    start, end = (places.min(axis=0) * cell_px).astype(int), np.minimum((places.max(axis=0) + 1) * cell_px, shape)
    if math.prod(end - start) * max(len(survey.mean), 3) <= 3 * _MOST_WHOLE_PX:
        return [(start.tolist(), (end - start).astype(int).tolist())]
    size = np.minimum(_WINDOW_PX, shape)
    corners = np.clip((np.stack(evenly(cells, _WINDOWS), 1) + 0.5) * cell_px - size / 2, 0, shape - size)
    return [(corner.tolist(), size.tolist()) for corner in corners.astype(int)]


def _specks(survey: Survey, cells: np.ndarray) -> np.ndarray:
    """The cells that hold something far brighter than all but a few others, and those beside them."""
    found = np.zeros_like(cells)
    for peak, mean in zip(survey.peak, survey.mean, strict=True):
        floor = np.percentile(mean[evenly(cells, 20_000)], 1)
        peaks = highest_peaks(np.where(cells, peak, np.nan), 11 + int(cells.sum()) // 20_000, 3)
        found |= peak - floor > _SPECK * (peaks[len(peaks) // 2] - floor)
    return grow(found, 1)


def sample_tissue(slide: Slide, survey: Survey) -> np.ndarray:
    """(channels, N) full-size pixels from all over the tissue, without ink, specks and unscanned area."""
    cells = survey.clear_tissue.cells & ~survey.padded.cells
    if cells.any() and (clean := cells & ~_specks(survey, cells)).any():
        cells = clean
    if not cells.any():
        return np.empty((slide.channels, 0), slide.dtype)
    mask = survey.tissue.only(cells)
    parts = [mask.pixels_in(slide.read(*window), window[0]) for window in _windows(survey, cells, slide.shape)]
    return np.concatenate(parts, axis=1)


def tissue_levels(
    slide: Slide, survey: Survey, percentile: float = 99.9, samples: np.ndarray | None = None
) -> np.ndarray:
    """The (2, channels) dark and bright ends of a slide's tissue, by which to stretch it. A speck does not move them.

    They lie far enough apart that neither noise nor dirt on bright glass is stretched into structure.

    Args:
        slide: as surveyed.
        survey: its survey.
        percentile: of the bright end.
        samples: from :func:`sample_tissue`, where they are already read.
    """
    samples = sample_tissue(slide, survey) if samples is None else samples
    if not samples.size:
        return np.tile([[0.0], [survey.full_scale]], len(samples))
    low, high = np.percentile(samples, [100 - percentile, percentile], axis=1)
    least = np.maximum(_LEAST_SPAN_IN_NOISE * survey.noise, survey.full_scale * 1e-6)
    if survey.tissue.background == "bright":
        return np.stack([np.minimum(low, high - np.maximum(least, 0.3 * high)), high])
    return np.stack([low, np.maximum(high, low + least)])
