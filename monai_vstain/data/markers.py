"""What training data says about fluorescent markers: their levels, and where the rare ones are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from skimage.filters import threshold_otsu

from monai_vstain.data.pairs import Pair
from monai_vstain.slides import Survey
from monai_vstain.slides.survey.grids import pool
from monai_vstain.transforms import Target
from monai_vstain.utils import InputError

_SQUARE_PX, _BRIGHT_SHARE, _LEAST_BRIGHT, _HEADROOM = 16, 0.001, 3, 1.1
_MOST_KEPT, _LEAST_POSITIVE, _LEAST_SPREAD = 64, 0.2, 0.05
RARE_SHARE = 0.05
"""A marker is rare if less of the tissue than this shows it."""


@dataclass(frozen=True)
class MarkerSample:
    """The bright parts of one real fluorescence image.

    Attributes:
        peaks: (channels, N) the highest levels of its 16 px squares of tissue. A lone hot pixel has no say.
        squares: how many squares those were the highest of.
        by_cell: (channels, rows, columns) the brightest spot in each cell of the input's mask.
    """

    peaks: np.ndarray
    squares: int
    by_cell: np.ndarray

    @classmethod
    def of(cls, pair: Pair, survey: Survey, windows: Sequence[np.ndarray]) -> MarkerSample:
        """From the real image's survey, and (channels, rows, columns) windows of its tissue."""
        peaks = [np.empty((pair.target.channels, 0), np.float32)]
        for pixels in windows:
            held = pool(pixels.astype(np.float32), 2, np.minimum)
            peaks.append(pool(held, _SQUARE_PX // 2, np.maximum).reshape(len(pixels), -1))
        ranked = np.sort(np.concatenate(peaks, axis=1))
        rows, columns = (
            np.minimum((np.arange(count) + 0.5) * own / theirs, most - 1).astype(int)
            for count, own, theirs, most in zip(
                pair.mask.cells.shape, pair.mask.cell_px, survey.tissue.cell_px, survey.cells.shape, strict=True
            )
        )
        return cls(ranked[:, -_MOST_KEPT:], ranked.shape[1], survey.peak[:, rows][:, :, columns].astype(np.float32))


def fit_levels(target: Target, pixels: np.ndarray, samples: Sequence[MarkerSample]) -> Target:
    """``target`` with its levels, from (channels, N) even pixels of the training tissue and the rows' samples.

    White is what the brightest thousandth of the squares reach. A percentile of the pixels would lie in the noise
    under a rare marker, and the maximum on a speck.
    """
    peaks = np.sort(np.concatenate([sample.peaks for sample in samples], axis=1))
    rank = max(round(_BRIGHT_SHARE * sum(sample.squares for sample in samples)), _LEAST_BRIGHT)
    black, bright = np.percentile(pixels, 0.5, axis=1).astype(float), peaks[:, -min(rank, peaks.shape[1])]
    span = _HEADROOM * (np.maximum(bright, np.percentile(pixels, 99.5, axis=1)) - black)
    if not (span > 0).any():
        raise InputError(f"{target.column}: is blank on the tissue of all train rows; check its files.")
    white = black + span
    if target.dtype != "float32":
        black, white = np.floor(black), np.minimum(np.ceil(white), np.iinfo(target.dtype).max)
    target = replace(target, black=black.tolist(), white=white.tolist(), background=[0] * target.channels)
    unit = target.to_unit(pixels).astype(float)
    positive = np.maximum([threshold_otsu(values) for values in unit], _LEAST_POSITIVE)
    return replace(
        target, positive=positive.round(4).tolist(), spread=unit.std(axis=1).clip(_LEAST_SPREAD).round(4).tolist()
    )


def scarce_cells(target: Target, pairs: Sequence[Pair], samples: Sequence[MarkerSample]) -> list[dict[int, np.ndarray]]:
    """For each of the pairs that have ``target``, the cells that show each rare marker, by its output channel."""
    limits = np.reshape(target.positive, (-1, 1, 1))
    shown = [
        (target.to_unit(sample.by_cell) > limits) & pair.usable_tissue.cells
        for pair, sample in zip(pairs, samples, strict=True)
    ]
    tissue = sum(int(pair.usable_tissue.cells.sum()) for pair in pairs)
    counts = np.sum([cells.sum(axis=(1, 2)) for cells in shown], axis=0)
    rare = np.flatnonzero((counts > 0) & (counts < RARE_SHARE * tissue)).tolist()
    return [{target.first + channel: cells[channel] for channel in rare} for cells in shown]
