"""Measuring what can spoil a pair of fields: ink, lost tissue, folds, clipping and defocus."""

from __future__ import annotations

import math

import cv2
import numpy as np

from monai_vstain.analysis import measure_stain, optical_density, stained_pixels, tissue_colour, unmix_he
from monai_vstain.registration import Box, Scan
from monai_vstain.registration.affine import scaling
from monai_vstain.registration.scan import SURVEYED_PX
from monai_vstain.registration.warping import inside, read_through, warp_array
from monai_vstain.slides import ArraySlide, Cell, GlassPrior, Slide, survey_slide, thumbnail
from monai_vstain.transforms import unit_range
from monai_vstain.utils.filters import box_blur, closed, gaussian_blur, opened

_COARSE_UM, _COARSE_PX = 1.5, 4
_PATCH = 7
"""Folds and losses are at least this many coarse pixels wide: about 10 µm, which is more than a nucleus."""
_FOLD_THICKNESS = np.array([1.4, 1.3])
"""A fold is this many times as thick as all but the densest third of its slide's tissue."""
_FOCUS_PX = 512


def focus(grey: np.ndarray, tissue: np.ndarray) -> float:
    """Detail of 1 to 2 px over detail of 3 to 6 px, in the worst 512 px part. Contrast does not change it."""
    ratios, share = [], np.count_nonzero(tissue) / tissue.size
    for ys in np.array_split(np.arange(grey.shape[0]), max(1, grey.shape[0] // _FOCUS_PX)):
        for xs in np.array_split(np.arange(grey.shape[1]), max(1, grey.shape[1] // _FOCUS_PX)):
            part = np.s_[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1]
            if np.count_nonzero(here := tissue[part]) >= max(1, here.size * share / 2):
                a, b, c, d = (gaussian_blur(grey[part], sigma, truncate=3) for sigma in (1, 2, 3, 6))
                fine, coarse = (cv2.norm(*pair, cv2.NORM_L1, here.view(np.uint8)) for pair in ((a, b), (c, d)))
                ratios.append(fine / (coarse + 1e-12))
    return min(ratios, default=0.0)


def _thickness(density: np.ndarray) -> np.ndarray:
    """The mean optical density, and its eosin part. A fold doubles both; crowded nuclei raise only the first."""
    return box_blur(np.stack([density.mean(axis=0), unmix_he(density)[1]]), 3)


def _clipped(source: np.ndarray, stain: np.ndarray, tissue: np.ndarray) -> float:
    """The share of tissue at an input channel's ceiling, wherever that lies, or burnt out or black in the stain."""
    red, green, blue = stain >= 1
    clipped = (red & (green | blue)) | (green & blue)
    for plane in source:
        if (ceiling := plane.max()) > 0:
            clipped |= plane == ceiling
    black = (stain < 0.02).all(axis=0)
    return int(np.count_nonzero((clipped & tissue) | black)) / max(int(np.count_nonzero(tissue | black)), 1)


class Gauge:
    """Learns from an aligned pair's overviews what its tissue and glass look like, and measures fields against that.

    Attributes:
        white: the colour of the stained slide's glass.
        colour: that of its tissue.
    """

    def __init__(self, fixed: Scan, moving: Scan, matrix: np.ndarray) -> None:
        stain = unit_range(moving.overview)
        self.white = moving.survey.white
        small = thumbnail(ArraySlide(stain), SURVEYED_PX)
        found = moving.survey.tissue.resized(small.shape[1:], stain.shape[1:]).covers((0, 0), stain.shape[1:])
        self.colour = tissue_colour(small, self.white, moving.survey.clear_tissue)

        source = thumbnail(ArraySlide(fixed.overview), SURVEYED_PX)
        shape, survey = source.shape[1:], fixed.survey
        self._step = np.array(fixed.slide.shape[::-1]) / shape[::-1]
        shrink = scaling(stain.shape[2] / moving.frame.width, stain.shape[1] / moving.frame.height)
        to_stain = shrink @ np.linalg.inv(matrix) @ scaling(*self._step)
        density = optical_density(read_through(ArraySlide(stain), to_stain, shape), self.white)
        stained = stained_pixels(density) & (warp_array(found[None].astype(np.float32), to_stain, shape)[0] > 0.5)
        stained &= inside(to_stain, shape, stain.shape[1:])
        usual = np.percentile(_thickness(density)[:, stained], 65, axis=1) if stained.any() else np.full(2, math.inf)
        self._fold = (_FOLD_THICKNESS * usual)[:, None, None]

        self._weights = 1 / np.maximum(np.abs(source).mean(axis=(1, 2), dtype=np.float32), 1e-12)
        brightness = self._brightness(source)
        self._usual = np.median(brightness[stained] if stained.any() else brightness)
        if survey.tissue.glass is None:
            self._glass = np.percentile(brightness, 99.5 if fixed.bright else 0.5)
        else:
            self._glass = self._weights @ survey.tissue.glass
        self._tissue = stained | (self._has_signal(source) & survey.tissue.covers((0, 0), shape))

    def _brightness(self, source: np.ndarray) -> np.ndarray:
        return box_blur(np.tensordot(self._weights, source.astype(np.float32), 1), 3)

    def _has_signal(self, source: np.ndarray) -> np.ndarray:
        """Where an input is over halfway from its glass to its usual tissue. The survey's cells are too coarse."""
        contrast = self._usual - self._glass
        return (self._brightness(source) - self._glass) * contrast > contrast**2 / 2

    def tissue_shares(self, boxes: list[Box], side_px: int) -> list[float]:
        """The share of each box in which either slide shows tissue. Gaps of up to an eighth of a field count too."""
        size = max(3, round(side_px / 8 / self._step.mean())) | 1
        whole = closed(box_blur(self._tissue, 3) > 0.5, size)
        corners = [np.divide(box.points()[[0, -1]], self._step).astype(int) for box in boxes]
        return [
            float(whole[y : max(bottom, y + 1), x : max(right, x + 1)].mean()) for (x, y), (right, bottom) in corners
        ]

    def measure(self, source: Slide, target: Slide) -> dict[str, float]:
        """The measures of one aligned pair of fields, by their names in ``fields.csv``."""
        pixels, stain = source.read(), unit_range(target.read())
        density = optical_density(stain, self.white)
        tissue = stained_pixels(density)
        reduction = max(1, _COARSE_UM / source.mean_mpp) if source.mean_mpp else _COARSE_PX
        longest = max(_PATCH, round(max(source.shape) / reduction))
        coarse = optical_density(thumbnail(ArraySlide(stain), longest), self.white)
        before, after = self._has_signal(thumbnail(source, longest)), stained_pixels(coarse)
        # The input's own dark specks must not break up a loss, so it need only show tissue in most of a patch.
        before = box_blur(before, _PATCH) > 0.6
        lost = opened(before & ~after & (coarse.min(axis=0) < 1), _PATCH)
        folded = opened((_thickness(coarse) >= self._fold).all(axis=0) & after, _PATCH)
        survey = survey_slide(target, GlassPrior("bright"))
        graded = measure_stain(target, self.white)
        return {
            "inked": float(np.isin(survey.cells, (Cell.INK, Cell.INKED_TISSUE)).mean()),
            "lost": float(lost.mean()),
            "folded": float(folded.mean()),
            "saturated": _clipped(pixels, stain, tissue),
            "input_focus": focus(np.tensordot(self._weights, pixels.astype(np.float32), 1), tissue),
            "target_focus": focus(density.mean(axis=0), tissue),
            "nuclear_fraction": graded.nuclear_fraction if graded.tissue else 0.0,
            "eosin_intensity": graded.eosin_intensity if graded.tissue else 0.0,
        }
