"""Where a slide's stain can be trusted, and the verdict that follows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from skimage.measure import block_reduce

from monai_vstain.analysis.trust.calibration import REASONS
from monai_vstain.analysis.trust.fit import NO_TISSUE, describe_fit
from monai_vstain.analysis.trust.signals import CELL_PX
from monai_vstain.analysis.trust.verdict import Promise

REVIEW_ABOVE = 0.1
_MAX_CELLS, _PREVIEW_PX = 1 << 22, 1280
_UNFLAGGED = len(REASONS)


class TrustMap:
    """The scores of a slide's cells, gathered block by block. Its size is bounded, whatever the slide's.

    Args:
        shape: (rows, columns) of the slide on the model's pixel grid.
        input_shape: the same in the input file's pixels.

    Attributes:
        cell_px: the side of a cell, in the model's pixels: 64, or more above 17 gigapixels, where a cell takes the
            worst of its parts.
        score: (rows, columns) of cells: about 0 is typical and above 1 is flagged; NaN on glass.
        reason: the same cells' index in ``REASONS``; the length of that where there is no flag.
        areas: the tissue flagged for each reason, then the unflagged, in the model's pixels.
        preview: the slide's grey overview, at one pixel for every ``preview_px``.
        missing: the cells in which the stain is most likely to lack nuclei. They count as no flag.
        cause: what seems wrong with the slide as a whole, if anything.
        promise: what is expected of its stain.

    Example:
        >>> TrustMap((640, 1280)).score.shape
        (10, 20)
    """

    def __init__(self, shape: tuple[int, int], input_shape: tuple[int, int] | None = None) -> None:
        self.shape, self.input_shape = shape, input_shape or shape
        self.cell_px = CELL_PX << max(0, math.ceil(math.log(math.prod(shape) / CELL_PX**2 / _MAX_CELLS, 4)))
        self.preview_px = 1 << max(0, math.ceil(math.log2(max(shape) / _PREVIEW_PX)))
        self.score = np.full([math.ceil(side / self.cell_px) for side in shape], np.nan, np.float32)
        self.reason = np.full(self.score.shape, _UNFLAGGED, np.uint8)
        self.areas = np.zeros(len(REASONS) + 1, np.int64)
        self.preview = np.zeros([math.ceil(side / self.preview_px) for side in shape], np.uint8)
        self.missing = np.zeros(self.score.shape, bool)
        self.cause, self.promise = "", Promise()

    def add(
        self, location: Sequence[int], scores: np.ndarray, tissue_px: np.ndarray, missing: np.ndarray | bool = False
    ) -> None:
        """Take one block.

        Args:
            location: its (row, column) in pixels, a multiple of ``cell_px``.
            scores: (reasons, rows, columns) of its 64 px cells.
            tissue_px: (rows, columns) their areas of tissue; zero for a cell that is not judged.
            missing: which of them probably lack nuclei.
        """
        flags = (scores > 1) & (tissue_px > 0)
        reason = np.where(flags.any(axis=0), flags.argmax(axis=0), _UNFLAGGED)
        self.areas += np.bincount(reason.ravel(), tissue_px.ravel(), len(self.areas)).astype(np.int64)
        factor, (top, left) = self.cell_px // CELL_PX, np.floor_divide(location, self.cell_px)
        score = block_reduce(np.where(tissue_px > 0, scores.max(axis=0), np.nan), factor, np.fmax.reduce, np.nan)
        box = np.s_[top : top + score.shape[0], left : left + score.shape[1]]
        self.score[box], self.reason[box] = score, block_reduce(reason, factor, np.min, _UNFLAGGED)
        self.missing[box] = block_reduce(missing & (tissue_px > 0), factor, np.mean) >= 0.5

    def paint(self, location: Sequence[int], grey: np.ndarray) -> None:
        """Put a block's reduced, scaled input in ``preview``."""
        top, left = np.floor_divide(location, self.preview_px)
        self.preview[top : top + grey.shape[0], left : left + grey.shape[1]] = (128 + 36 * grey).clip(0, 255)

    @property
    def fractions(self) -> dict[str, float]:
        """The share of the tissue that is flagged for each reason."""
        return dict(zip(REASONS, (self.areas[:-1] / max(self.areas.sum(), 1)).tolist(), strict=True))

    @property
    def flagged_fraction(self) -> float:
        return float(self.areas[:-1].sum() / max(self.areas.sum(), 1))

    @property
    def input_reason(self) -> str:
        """Why the input does not suit the model; empty if it does."""
        if not self.areas.any():
            return NO_TISSUE
        return self.cause or ("Part of it is damaged or unfamiliar." if self.flagged_fraction > REVIEW_ABOVE else "")

    @property
    def input_fits(self) -> bool:
        """False with a fault of the whole slide, with over a tenth of the tissue flagged, or with no tissue."""
        return not self.input_reason

    @property
    def verdict(self) -> str:
        """``ok`` where the input fits and the model is good enough for it; otherwise ``review``."""
        return "ok" if self.input_fits and self.promise.holds else "review"

    def explain(self) -> str:
        """The reason for the verdict, in a line."""
        words = [describe_fit(self.input_reason)]
        if self.flagged_fraction:
            shares = sorted(((share, name) for name, share in self.fractions.items() if share), reverse=True)
            parts = ", ".join(f"{_percent(share)} {name}" for share, name in shares)
            words.append(f"{_percent(self.flagged_fraction).capitalize()} of the tissue is flagged ({parts}).")
        return " ".join([*words, self.promise.explain(self.input_fits)] if self.areas.any() else words)


def _percent(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"{100 * share:.1f}".removesuffix(".0") + "%"
