"""A slide as registration sees it: one or two grey planes, and structure that does not depend on the modality."""

from __future__ import annotations

import math
from functools import cached_property

import cv2
import numpy as np

from monai_vstain.registration.affine import Box, move, scale_of, scaling
from monai_vstain.registration.warping import inside, read_through, warp_array
from monai_vstain.slides import ArraySlide, Cell, ResampledSlide, Slide, survey_slide, thumbnail
from monai_vstain.utils.filters import box_blur, dilated, gaussian_blur

_OVERVIEW_VALUES = 3 * 2048**2
SURVEYED_PX = 1024
_TINY = 1e-12


def _band(planes: np.ndarray) -> np.ndarray:
    return gaussian_blur(planes, 0.7) - box_blur(planes, 9)


def structure(planes: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """(2 + K, H, W) features of K grey planes, of about unit size on tissue and zero outside ``covered``.

    The first two are the real and imaginary part of ``(gx + i gy)² / (|g|² + a floor)``: the direction of edges,
    whichever side is brighter. The others are the planes' details at even contrast.
    """
    band, mask = _band(planes), covered.view(np.uint8)
    gx, gy = (
        np.stack([cv2.Sobel(plane, -1, *axis, ksize=1, borderType=cv2.BORDER_REPLICATE) for plane in band])
        for axis in ((1, 0), (0, 1))
    )
    xx, yy, xy = (np.einsum("kij,kij->ij", *pair) for pair in ((gx, gx), (gy, gy), (gx, gy)))
    energy = xx + yy
    weight = 2 / (energy + np.float32(cv2.mean(np.sqrt(energy), mask)[0] ** 2 + _TINY))
    direction = np.stack([xx - yy, 2 * xy]) * weight
    floor = np.array([cv2.mean(np.abs(plane), mask)[0] ** 2 + _TINY for plane in band], np.float32)[:, None, None]
    details = band / np.sqrt(np.abs(box_blur(band * band, 7)) + floor)
    features = np.concatenate([direction - box_blur(direction, 15), details])
    return features if covered.all() else features * covered


class Scan:
    """A slide with what one pass over it tells: its overview, its background and how to turn it into grey planes.

    Attributes:
        overview: (C, H, W) as stored, up to 2048 px a side.
        to_square: the map that makes oblong pixels square, and keeps their area.
        survey: of the overview at up to ``SURVEYED_PX`` a side.
        bright: whether it is brightfield, with tissue darker than glass.
        white: (C, 1, 1) the level of its brightest parts.
    """

    def __init__(self, slide: Slide) -> None:
        self.slide = slide
        self.overview = thumbnail(slide, min(2048, math.isqrt(_OVERVIEW_VALUES // slide.channels)))
        self.frame = Box(0, 0, slide.shape[1], slide.shape[0])
        rows_um, columns_um = slide.mpp or (1, 1)
        self.to_square = scaling(math.sqrt(columns_um / rows_um), math.sqrt(rows_um / columns_um))
        self._overview_step = max(slide.shape) / max(self.overview.shape[1:])
        self._reduced: dict[int, np.ndarray] = {}

        small = thumbnail(ArraySlide(self.overview), 512).astype(np.float32)
        scanned = small.any(axis=0)
        values = small[:, scanned if scanned.any() else ~scanned]
        coarse = ArraySlide(thumbnail(ArraySlide(self.overview), SURVEYED_PX))
        coarse.rgb, coarse.channel_names = slide.rgb, slide.channel_names
        self.survey = survey_slide(coarse)
        self.bright = self.survey.kind == "brightfield" or self.survey.tissue.background == "bright"
        self._black, self.white = np.percentile(values, [0.5, 99], axis=1)[..., None, None].astype(np.float32)
        self._soft = np.maximum(np.abs(values - self._black[..., 0]).mean(axis=1), _TINY)[:, None, None]
        self._mix = self._principal_mixes(_band(self._compress(small)).reshape(len(small), -1))

    def _compress(self, pixels: np.ndarray) -> np.ndarray:
        """Optical density in brightfield; elsewhere a logarithm, so that a few bright spots do not decide."""
        if not self.bright:
            return np.log(1 + np.maximum(pixels - self._black, 0) / self._soft)
        white = np.maximum(self.white, _TINY)
        density = pixels / white
        np.negative(np.log(density.clip(0.03, 1, density), density), density)
        # Pure black in brightfield is padding, as where another tool has turned the image.
        if self.slide.rgb and (black := (pixels < 0.04 * white).all(axis=0)).any():
            density *= ~dilated(black, 5)
        return density

    @staticmethod
    def _principal_mixes(details: np.ndarray) -> np.ndarray:
        """The two mixes of channels with most detail. The second, often hue, tells collagen from cells."""
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(details)))
        variances, axes = variances[::-1][:2], axes.T[::-1][:2]
        kept = variances >= 1e-3 * variances[0]
        kept[0] = True
        axes = axes * np.where(axes.sum(axis=1, keepdims=True) < 0, -1, 1)
        return (axes[kept] / np.sqrt(variances[kept] + 0.01 * variances[0] + _TINY)[:, None]).astype(np.float32)

    def grey(self, pixels: np.ndarray) -> np.ndarray:
        """The grey planes of (C, H, W) values of this slide."""
        return np.tensordot(self._mix, self._compress(pixels.astype(np.float32, copy=False)), 1)

    def planes(
        self, to_slide: np.ndarray, shape: tuple[int, int], shifts: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The grey planes on a grid that ``to_slide`` puts on the slide, and which of its pixels the slide covers."""
        covered = inside(to_slide, shape, self.slide.shape, shifts)
        reduction = scale_of(to_slide) / self._overview_step
        if reduction < 0.9 and self._overview_step > 1:
            return self.grey(read_through(self.slide, to_slide, shape, shifts=shifts)), covered
        rung = max(0, math.floor(3 * math.log2(reduction)))
        if rung not in self._reduced:
            rows, columns = (max(1, round(side / 2 ** (rung / 3))) for side in self.overview.shape[1:])
            self._reduced[rung] = self.grey(ResampledSlide(ArraySlide(self.overview), (rows, columns)).read())
        source = self._reduced[rung]
        to_source = scaling(source.shape[2] / self.frame.width, source.shape[1] / self.frame.height) @ to_slide
        return warp_array(source, to_source, shape, shifts=shifts), covered

    def features(self, to_slide: np.ndarray, shape: tuple[int, int], shifts: np.ndarray | None = None) -> np.ndarray:
        """The :func:`structure` on such a grid."""
        return structure(*self.planes(to_slide, shape, shifts))

    def detailed_spots(self, box: Box, side: float, across: int) -> list[np.ndarray]:
        """The (x, y) of up to ``across``² squares of ``side`` px: the most detailed in each part of the tissue."""
        step = max(box.side / 128, side / 4)
        to_slide, shape = box.grid(step)
        grey = self.planes(to_slide, shape)[0][0]
        detail = box_blur(np.abs(grey - box_blur(grey, 3)), max(1, round(side / step)))
        tissue = detail >= 0.2 * np.percentile(detail, 99)
        # Where tissue is sparse the parts are smaller, so that about as many of them fall on it.
        part = max(math.ceil(side / step), math.ceil(math.sqrt(tissue.sum()) / across))
        spots = []
        for row, column in np.ndindex(math.ceil(shape[0] / part), math.ceil(shape[1] / part)):
            cells = np.s_[row * part : (row + 1) * part, column * part : (column + 1) * part]
            y, x = np.unravel_index(detail[cells].argmax(), detail[cells].shape)
            spots.append((tissue[cells].sum(), column * part + x + 0.5, row * part + y + 0.5))
        fullest = sorted(spots, reverse=True)[: across**2]
        return [move(to_slide, np.array([x, y])) for amount, x, y in fullest if amount]

    @cached_property
    def blank(self) -> bool:
        """Whether it shows nothing but glass or noise."""
        return min(self.overview.shape[1:]) < 16 or not (self.survey.cells >= Cell.INK).any()

    @cached_property
    def content(self) -> Box:
        """The part of the slide that holds its tissue, so that the search spends no pixels on glass."""
        to_slide, shape = self.frame.grid(max(self.slide.shape) / 256)
        detail = box_blur(np.abs(_band(self.planes(to_slide, shape)[0][:1])[0]), 5)
        ys, xs = np.nonzero(detail >= 0.15 * np.percentile(detail, 99.5))
        (left, right), (top, bottom) = (np.percentile(axis, [0.3, 99.7]) for axis in (xs, ys))
        return Box(left, top, right + 1 - left, bottom + 1 - top).grown(4).moved(to_slide).within(self.frame)
