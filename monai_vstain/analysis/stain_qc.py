"""Telling well-stained H&E from poorly stained, by the two measures of Li et al. (Nat. Commun. 2024).

- ``nuclear_fraction`` is the share of tissue whose unmixed haematoxylin lies above Otsu's threshold, opened and closed.
  The threshold is at least 0.2, so tissue without nuclei gives none.
- ``eosin_intensity`` is the mean optical density (base 10) of unmixed eosin in the rest of the tissue.

Densities are relative to the slide's own glass, and pixels above 0.03 in some colour count. The stain vectors are those
for H&E in ImageJ's Colour Deconvolution.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from skimage.color import rgb2lab

from monai_vstain.analysis.unmixing import nuclear_mask, optical_density, stained_pixels, unmix_he
from monai_vstain.registration import Box
from monai_vstain.slides import ResampledSlide, Slide, TissueMask
from monai_vstain.transforms import unit_range

_WORKING_MPP, _PIECE_PX = 0.5, 1024
_MIN_COLOUR_DIFFERENCE = 10.0


class StainMeasures(NamedTuple):
    """Of one field. Without tissue the last two are NaN.

    Attributes:
        tissue: the share of its pixels that are tissue.
        nuclear_fraction: the share of its stained pixels that is nuclei.
        eosin_intensity: the mean optical density of eosin in the rest of them.
    """

    tissue: float
    nuclear_fraction: float
    eosin_intensity: float


class StainThresholds(NamedTuple):
    """Tissue is well stained where both measures lie above these. The defaults are the paper's."""

    nuclear_fraction: float = 0.01
    eosin_intensity: float = 0.07

    def faults(self, nuclear_fraction: float, eosin_intensity: float) -> list[str]:
        """What is wrong with a field; nothing if it is well stained."""
        passed = {"few nuclei": nuclear_fraction > self[0], "pale eosin": eosin_intensity > self[1]}
        return [fault for fault, good in passed.items() if not good]


def measure_stain(
    slide: Slide, white: Sequence[float] | np.ndarray, box: Box | None = None, mask: TissueMask | None = None
) -> StainMeasures:
    """Measure a field of any size, a piece at a time, at 0.5 µm/px where the slide is finer.

    Args:
        slide: an RGB stain.
        white: the colour of its glass, from :func:`glass_colour`.
        box: in full-size pixels; by default the whole slide.
        mask: the tissue that a survey found clear of ink; by default all that holds dye.
    """
    box = box or Box(0, 0, slide.shape[1], slide.shape[0])
    surveyed = mask and mask.area((int(box.y), int(box.x)), (int(box.height), int(box.width))) / (
        box.height * box.width
    )
    mpp = slide.mean_mpp or _WORKING_MPP
    if mpp < 0.8 * _WORKING_MPP:
        ratio, mpp = mpp / _WORKING_MPP, _WORKING_MPP
        shape = max(1, round(slide.shape[0] * ratio)), max(1, round(slide.shape[1] * ratio))
        slide, mask = ResampledSlide(slide, shape), mask and mask.resized(slide.shape, shape)
        box = Box(box.x * ratio, box.y * ratio, max(1, box.width * ratio), max(1, box.height * ratio))
    ys, xs = (
        np.linspace(start, start + length, math.ceil(length / _PIECE_PX) + 1).astype(int)
        for start, length in ((box.y, box.height), (box.x, box.width))
    )
    pixels = tissue_area = nuclear_area = eosin_sum = 0.0
    for row, column in np.ndindex(len(ys) - 1, len(xs) - 1):
        size = ys[row + 1] - ys[row], xs[column + 1] - xs[column]
        density = optical_density(unit_range(slide.read((ys[row], xs[column]), size)), white)
        tissue, (haematoxylin, eosin) = stained_pixels(density), unmix_he(density)
        if mask:
            tissue &= mask.covers((ys[row], xs[column]), size)
        nuclei = nuclear_mask(haematoxylin, tissue, round(0.75 / mpp)) & tissue
        pixels, tissue_area, nuclear_area = (
            pixels + tissue.size,
            tissue_area + np.count_nonzero(tissue),
            nuclear_area + np.count_nonzero(nuclei),
        )
        eosin_sum += float((eosin * (tissue & ~nuclei)).sum())
    if not tissue_area:
        return StainMeasures(surveyed, 0.0, 0.0) if surveyed else StainMeasures(0.0, math.nan, math.nan)
    rest = max(tissue_area - nuclear_area, 1)
    return StainMeasures(
        surveyed or float(tissue_area / pixels), float(nuclear_area / tissue_area), float(eosin_sum / rest)
    )


def _cuts(values: np.ndarray, default: float) -> np.ndarray:
    """Thresholds worth trying: the default, none, and midway between neighbouring values."""
    levels = np.unique(values if len(values) <= 200 else np.quantile(values, np.linspace(0, 1, 200)))
    return np.array([default, 0.0, *((levels[1:] + levels[:-1]) / 2)])


def balanced_accuracy(said_well: np.ndarray, well: np.ndarray) -> float:
    return float(said_well[well].mean() + (~said_well[~well]).mean()) / 2


def fit_thresholds(measures: np.ndarray, well: np.ndarray) -> StainThresholds:
    """The thresholds with the best balanced accuracy on graded fields. Among equals, the nearest to the paper's.

    Args:
        measures: (N, 2) nuclear fraction and eosin intensity.
        well: (N,) the grades, with some of each.
    """
    default = StainThresholds()
    cuts = [_cuts(values, usual) for values, usual in zip(measures.T, default, strict=True)]
    nuclear, eosin = (values > cut[:, None] for values, cut in zip(measures.T, cuts, strict=True))
    gain = (nuclear * np.where(well, 1 / well.sum(), -1 / (~well).sum())) @ eosin.T
    moves = [np.abs(np.log((cut + 1e-4) / (usual + 1e-4))) for cut, usual in zip(cuts, default, strict=True)]
    best = np.where(gain > gain.max() - 1e-9, moves[0][:, None] + moves[1], np.inf).argmin()
    return StainThresholds(
        *(float(f"{cut[i]:.4g}") for cut, i in zip(cuts, np.unravel_index(best, gain.shape), strict=True))
    )


def held_out_accuracy(measures: np.ndarray, well: np.ndarray) -> float:
    """The balanced accuracy of :func:`fit_thresholds` on fields that it did not see, over five folds."""
    fold, said = np.empty(len(well), int), np.empty(len(well), bool)
    fold[np.argsort(well, kind="stable")] = np.arange(len(well)) % 5
    for held in (fold == index for index in range(5)):
        said[held] = (measures[held] > fit_thresholds(measures[~held], well[~held])).all(axis=1)
    return balanced_accuracy(said, well)


def tissue_colour(rgb: np.ndarray, white: np.ndarray, mask: TissueMask) -> list[float] | None:
    """The median colour of the tissue in a (3, H, W) overview in [0, 1], on whose grid ``mask`` is."""
    tissue = stained_pixels(optical_density(rgb, white)) & mask.covers((0, 0), rgb.shape[1:])
    return [float(np.median(plane[tissue])) for plane in rgb] if tissue.any() else None


def odd_colours(colours: dict[str, list[float]]) -> dict[str, float]:
    """The slides whose :func:`tissue_colour` stands out among three or more, with their CIE76 distance from the rest.

    That is, from the median colour, by more than 10 and by more than three times the median slide does.
    """
    if len(colours) < 3:
        return {}
    lab = rgb2lab(np.array(list(colours.values())))
    distances = np.linalg.norm(lab - np.median(lab, axis=0), axis=1)
    limit = max(_MIN_COLOUR_DIFFERENCE, 3 * np.median(distances))
    return {name: float(distance) for name, distance in zip(colours, distances, strict=True) if distance > limit}
