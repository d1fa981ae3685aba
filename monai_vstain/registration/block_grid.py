"""Matching blocks on a regular grid over the whole tissue, a window at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from monai_vstain.registration.affine import Box, scale_of, translation
from monai_vstain.registration.correlation import agreement
from monai_vstain.registration.deformation import Deformation
from monai_vstain.registration.matching import BLOCK_PX, SEARCH_PX, combine_kinds, peak_shifts, standardise, surfaces
from monai_vstain.registration.scan import Scan

_WINDOW_PX = 512
MAX_DENSE_STRIDE_PX = 80
"""Blocks that are further apart than this are read one by one."""


@dataclass(frozen=True)
class BlockGrid:
    """The evidence of blocks that lie on the pixel centres of a small picture of the fixed slide.

    Attributes:
        to_fixed: from that picture to the fixed slide.
        found: (rows, columns) whether both slides show structure in the block.
        scores: (N, S, S) for each block that is found, its agreement by shift, in standard deviations.
        step: the size of the pixels that were compared, in fixed pixels.
    """

    to_fixed: np.ndarray
    found: np.ndarray
    scores: np.ndarray
    step: float

    @property
    def stride_px(self) -> float:
        """From block to block, in compared pixels."""
        return scale_of(self.to_fixed) / self.step

    def picture(self, values: np.ndarray) -> np.ndarray:
        """(..., N) values of the found blocks as (..., rows, columns), with zero elsewhere."""
        full = np.zeros((*values.shape[:-1], *self.found.shape), np.float32)
        full[..., self.found] = values
        return full

    def in_place(self) -> np.ndarray:
        """(rows, columns) how well each block agrees within a pixel of where it lies."""
        middle = np.s_[SEARCH_PX - 1 : SEARCH_PX + 2]
        return self.picture(self.scores[:, middle, middle].max(axis=(1, 2)))


def match_grid(
    fixed: Scan, moving: Scan, matrix: np.ndarray, step: float, spacing: float, deformation: Deformation | None = None
) -> BlockGrid:
    """Match blocks all over the fixed tissue, about ``spacing`` fixed pixels apart, in pixels of size ``step``."""
    stride = max(BLOCK_PX // 2, round(spacing / step))
    box = fixed.content
    rows, columns = (max(1, math.ceil(side / step / stride)) for side in (box.height, box.width))
    size = np.array([columns, rows]) * stride * step
    to_fixed = Box(*(box.centre - size / 2), *size).grid(stride * step)[0]
    across = _WINDOW_PX // stride if stride <= MAX_DENSE_STRIDE_PX else 1
    places, kinds = [], []
    for top, left in np.ndindex(math.ceil(rows / across), math.ceil(columns / across)):
        top, left = top * across, left * across
        height, width = ((min(across, n) - 1) * stride + BLOCK_PX for n in (rows - top, columns - left))
        corner = (np.array([left, top]) + 0.5) * stride - BLOCK_PX / 2
        window = to_fixed @ np.diag([1 / stride, 1 / stride, 1]) @ translation(*corner)
        wider, shape = window @ translation(-SEARCH_PX, -SEARCH_PX), (height + 2 * SEARCH_PX, width + 2 * SEARCH_PX)
        shifts = deformation.on_grid(wider, shape) if deformation else None
        there = moving.features(np.linalg.inv(matrix) @ wider, shape, shifts)
        centres, scores = surfaces(fixed.features(window, (height, width)), there, stride)
        x, y = ((centres - BLOCK_PX / 2) / stride).round().astype(int).T
        places.append((top + y) * columns + left + x)
        kinds.append(scores)
    indices, scores = np.concatenate(places), np.concatenate(kinds, axis=1)
    found = np.isin(np.arange(rows * columns), indices).reshape(rows, columns)
    if not len(indices):
        return BlockGrid(to_fixed, found, scores[0], step)
    scores = scores[:, indices.argsort()]
    scores -= scores.mean(axis=(2, 3), keepdims=True)
    return BlockGrid(to_fixed, found, combine_kinds(scores, peak_shifts(standardise(agreement(scores)))), step)
