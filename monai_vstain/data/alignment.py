"""Whether a label-free image and its stain show the same tissue in the same place."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np
from scipy import fft

from monai_vstain.data.manifest import Row
from monai_vstain.data.pairs import Pair
from monai_vstain.utils.filters import box_blur

logger = logging.getLogger(__name__)

MOST_SHIFT_PX = 16
_WINDOW_PX, _WINDOWS, _LEAST_SIDE_PX = 256, 3, 64


def _detail(pixels: np.ndarray) -> np.ndarray:
    """The spectrum of each channel's structure at the size of nuclei, in which no speck outweighs the rest."""
    band = box_blur(pixels, 3) - box_blur(pixels, 15)
    return fft.rfft2(np.tanh(band / np.maximum(2 * band.std(axis=(1, 2), keepdims=True), 1e-12)))


def _best_shift(source: np.ndarray, target: np.ndarray) -> int:
    """The pixels by which the two must move to agree best. Whether bright meets bright or dark does not matter."""
    shape = source.shape[1:]
    agreement = (fft.irfft2(_detail(source)[:, None] * _detail(target).conj(), shape) ** 2).sum(axis=(0, 1))
    peak = np.array(np.unravel_index(agreement.argmax(), shape))
    return int(np.minimum(peak, shape - peak).max())


def lines_up(pair: Pair) -> bool:
    """Whether, in any of a few windows on tissue, the two images agree best within a few pixels of where they lie.

    A pair that is too small to tell, or has no tissue, passes.
    """
    tissue, shape = pair.usable_tissue, pair.input.shape
    cells, size = np.argwhere(tissue.cells), np.minimum(shape, _WINDOW_PX)
    if not len(cells) or min(shape) < _LEAST_SIDE_PX:
        return True
    centres = (cells[(np.arange(_WINDOWS) * 2 + 1) * len(cells) // (2 * _WINDOWS)] + 0.5) * tissue.cell_px
    corners = np.unique(np.clip(centres - size / 2, 0, shape - size).astype(int), axis=0)
    windows = ((pair.input.read(corner, size.tolist()), pair.target.read(corner, size.tolist())) for corner in corners)
    return any(_best_shift(*window) <= MOST_SHIFT_PX for window in windows)


def report_misaligned(rows: Sequence[Row], total: int) -> list[str]:
    """Name these rows, of ``total``, in the log. The note for the model's card only counts them."""
    for row in rows:
        logger.warning(
            "%s: the input and target of %s do not line up within %d px; use 'vstain pair', or remove the row.",
            row.where,
            row.id,
            MOST_SHIFT_PX,
        )
    return [f"{len(rows)} of the {total} pairs for training and validation do not line up."] if rows else []
