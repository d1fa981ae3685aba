"""Fitting a :class:`Deformation` on top of the affine, from coarse to fine."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from monai_vstain.registration.affine import move
from monai_vstain.registration.block_grid import MAX_DENSE_STRIDE_PX, BlockGrid, match_grid
from monai_vstain.registration.deformation import Deformation
from monai_vstain.registration.lumens import follow_lumens
from monai_vstain.registration.matching import BLOCK_PX, SEARCH_PX, finest_step, peak_shifts
from monai_vstain.registration.scan import Scan
from monai_vstain.registration.warping import warp_array
from monai_vstain.utils.filters import dilated, gaussian_blur

_COARSEST_PX = 160
_KNOTS = 72
"""Across the tissue, at most. It bounds time and memory, whatever the slide's size."""
_WIDTHS = (0.7, 1.4, 3.0)
"""The smoothings that are tried, as standard deviations in blocks."""
_MIN_GAIN = 2.5
"""By this many standard errors a correction must bring held-out blocks closer, to be kept."""
_NOISE_PX = 0.3
"""A block's own peak is no surer than this, so coming still closer to it gains nothing."""
_ROUNDS = 3


def _spread(values: np.ndarray, weights: np.ndarray, width: float, floor: float) -> np.ndarray:
    """Weighted local means of (K, H, W) values. Where weights are few, wider means and at last zero take over."""
    both = np.concatenate([values * weights, weights[None]])
    sums = gaussian_blur(both, width, 3) + 0.02 * gaussian_blur(both, 3 * width, 3)
    return sums[:-1] / (sums[-1] + floor)


def _weights(grid: BlockGrid) -> np.ndarray:
    return np.square(np.clip(grid.scores.max(axis=(1, 2)) - 2, 0.1, 3))


def _fit(grid: BlockGrid, used: np.ndarray, width: float) -> np.ndarray:
    """(2, rows, columns) smooth shifts in compared pixels, from the blocks that are ``used``."""
    weights, offsets = _weights(grid) * used[grid.found], np.arange(-SEARCH_PX, SEARCH_PX + 1, dtype=np.float32)
    field = np.zeros((2, *grid.found.shape), np.float32)
    for pull, tolerance in ((0.005, 12), (0.03, 4), (0.1, 2), (0.2, 1.5)):
        # Each block takes its best peak near the field, so one whose true peak is only its second still counts.
        shifts = field[:, grid.found]
        x, y = pull * np.square(offsets - shifts[..., None])
        errors = peak_shifts(grid.scores, y[:, :, None] + x[:, None]).T - shifts
        trust = weights / (1 + np.square(errors).sum(axis=0) / tolerance**2)
        field += _spread(grid.picture(errors), grid.picture(trust), width, 0.002)
    return field


def _folds(grid: BlockGrid) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks to hold out, and those that share no pixel with them."""
    overlap = math.ceil(BLOCK_PX / grid.stride_px - 1.01)
    period, (rows, columns) = 2 + 2 * overlap, np.indices(grid.found.shape)
    for row, column in np.ndindex(2, 2):
        held = (rows % period == row * period // 2) & (columns % period == column * period // 2)
        yield held, ~dilated(held, 1 + 2 * overlap)


def _gains(grid: BlockGrid, width: float) -> np.ndarray:
    """For each held-out block, how much closer to its own peak the fit to other blocks brings it."""
    peaks, weights, gains = peak_shifts(grid.scores).T, _weights(grid), []
    for held, used in _folds(grid):
        errors = peaks - _fit(grid, used, width)[:, grid.found], peaks
        after, before = (1 / (1 + np.maximum(np.linalg.norm(error, axis=0), _NOISE_PX) / 2) for error in errors)
        gains.append((weights * (after - before))[held[grid.found]])
    return np.concatenate(gains)


def _correction(grid: BlockGrid) -> Deformation | None:
    """The smooth field that the blocks ask for, if it also suits blocks that it was not fitted to."""
    if len(grid.scores) < 16:
        return None
    in_blocks = max(1.0, BLOCK_PX / grid.stride_px)
    tried = {width * in_blocks: _gains(grid, width * in_blocks) for width in _WIDTHS}
    width = max(tried, key=lambda width: tried[width].sum())
    if tried[width].sum() <= _MIN_GAIN * np.linalg.norm(tried[width]):
        return None
    return Deformation(_fit(grid, grid.found, width) * np.float32(grid.step), grid.to_fixed)


def _by_pieces(
    fixed: Scan, moving: Scan, matrices: Sequence[np.ndarray], empty: Deformation, spacing: float
) -> Deformation:
    """The field that gives each place the matrix under which it agrees best. The first is the slide's affine."""
    step = max(spacing / (BLOCK_PX // 2), finest_step(matrices[0]))
    grids = [match_grid(fixed, moving, matrix, step, spacing) for matrix in matrices]
    votes = np.square(np.maximum(np.stack([grid.in_place() for grid in grids]) - 2, 0))
    support = np.sum([gaussian_blur(votes, width) / width**2 for width in (1, 4, 32)], axis=0)
    best = warp_array(support, np.linalg.inv(grids[0].to_fixed) @ empty.to_fixed, empty.knots.shape[:2]).argmax(axis=0)
    shifts = [move(matrices[0] @ np.linalg.inv(matrix), empty.knots) - empty.knots for matrix in matrices]
    chosen = np.take_along_axis(np.stack(shifts), best[None, ..., None], axis=0)[0]
    field = Deformation(np.moveaxis(chosen, -1, 0).astype(np.float32), empty.to_fixed).unfolded()
    joined = match_grid(fixed, moving, matrices[0], step, spacing, field)
    return field if joined.in_place().sum() > grids[0].in_place().sum() else empty


def _steps(side: float, spacing: float, finest: float) -> list[float]:
    """Pixel sizes that halve while blocks cover the tissue. On a large slide, one finer level of far blocks follows."""
    first = max(side / _COARSEST_PX, finest)
    last = min(max(spacing / MAX_DENSE_STRIDE_PX, finest), first)
    steps = np.geomspace(first, last, 1 + round(math.log2(first / last))).tolist()
    return steps + [max(last / 4, finest)] * (last > 2 * finest)


def fit_deformation(
    fixed: Scan, moving: Scan, matrix: np.ndarray, other_pieces: Sequence[np.ndarray] = ()
) -> Deformation | None:
    """The field that brings stretched and torn tissue into place; None where the affine cannot be bettered.

    Each correction is first fitted without some blocks, and is kept only if it brings those closer too. The field never
    folds.

    Args:
        fixed: the slide that stays.
        moving: the other.
        matrix: the affine from moving to fixed pixels.
        other_pieces: the affines of pieces that have moved separately.
    """
    box, finest = fixed.content, finest_step(matrix)
    spacing = max(box.side / _KNOTS, BLOCK_PX // 2 * finest)
    to_fixed, shape = box.grown(2 * spacing).grid(spacing / 1.5)
    field = Deformation(np.zeros((2, *shape), np.float32), to_fixed)
    if other_pieces:
        field = _by_pieces(fixed, moving, [matrix, *other_pieces], field, spacing)
    for step in _steps(box.side, spacing, finest):
        sparse = round(spacing / step) > MAX_DENSE_STRIDE_PX
        for _ in range(int(field.shifts.any()) if sparse else _ROUNDS):
            if not (correction := _correction(match_grid(fixed, moving, matrix, step, spacing, field))):
                break
            field = field.after(correction).unfolded()
            if np.quantile(np.linalg.norm(correction.shifts, axis=0), 0.95) < 2 * step:
                break
    field = follow_lumens(fixed, moving, matrix, field)
    return field if np.abs(field.shifts).max() > 0.5 * finest else None
