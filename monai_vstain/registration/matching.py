"""Improving a nearly right affine by matching blocks of structure, from coarse to fine."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from monai_vstain.registration.affine import Box, grid_points, move, scale_of, translation
from monai_vstain.registration.correlation import agreement, block_scores, parabola_peak, picture_scores, spectra
from monai_vstain.registration.scan import Scan

BLOCK_PX = 32
SEARCH_PX = 8
_TOLERANCE_PX = 1.5
_THOROUGH, _QUICK = (112, 6), (74, 5)
"""How a large box is sampled: the side of its windows in pixels, and how many lie across it."""
_HYPOTHESES = 256
_MIN_SHARE, _SURE_SHARE = 0.2, 0.6
MIN_STRENGTH = 10.0
"""A match this strong is not chance. Fitting an affine to unrelated tissue reaches about 8."""
Where = Callable[[np.ndarray], np.ndarray] | None
"""Says which of (..., 2) points on the fixed slide may be used; None allows all."""


@dataclass(frozen=True)
class Match:
    """An affine, and the evidence for it at one resolution.

    Attributes:
        matrix: from moving to fixed pixels.
        step: the size of the pixels that were compared, in fixed pixels.
        points: (N, 2) centres of the blocks with structure in both images, in fixed pixels.
        agrees: (N,) whether a block's own best shift is the affine's.
        strength: by how many standard deviations the blocks agree better with the affine than with other shifts.
    """

    matrix: np.ndarray
    step: float
    points: np.ndarray
    agrees: np.ndarray
    strength: float

    @property
    def share(self) -> float:
        return float(self.agrees.mean()) if len(self.agrees) else 0.0


def surfaces(fixed: np.ndarray, moving: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Centres (N, 2) of the blocks that have structure in both, and their z-scores (kinds, N, S, S) by shift.

    ``moving`` reaches the search radius further than ``fixed`` on each side.
    """
    span = BLOCK_PX + 2 * SEARCH_PX
    blocks = sliding_window_view(fixed, (BLOCK_PX, BLOCK_PX), axis=(1, 2))[:, ::stride, ::stride]
    around = sliding_window_view(moving, (span, span), axis=(1, 2))[:, ::stride, ::stride]
    middle = around[..., SEARCH_PX:-SEARCH_PX, SEARCH_PX:-SEARCH_PX]
    energy = np.minimum(*(np.square(part[2, ..., ::2, ::2]).mean(axis=(2, 3)) for part in (blocks, middle)))
    rows, columns = np.nonzero(energy > 0.04)
    reach = 2 * SEARCH_PX + 1
    scores = np.empty((1 + (len(fixed) - 2) * (len(moving) - 2), len(rows), reach, reach), np.float32)
    for start in range(0, len(rows), 64):  # A few at a time stay in the cache.
        some = np.s_[:, rows[start : start + 64], columns[start : start + 64]]
        scores[:, start : start + 64] = block_scores(blocks[some], around[some])
    return np.column_stack([columns, rows]) * stride + BLOCK_PX / 2, scores


def standardise(scores: np.ndarray) -> np.ndarray:
    """(N, S, S) surfaces, each in its own standard deviations."""
    return (scores - scores.mean(axis=(1, 2), keepdims=True)) / (scores.std(axis=(1, 2), keepdims=True) + 1e-9)


def peak_shifts(scores: np.ndarray, penalty: np.ndarray | float = 0.0) -> np.ndarray:
    """(N, 2) the (x, y) shift at the top of each surface, to a fraction of a pixel. A ``penalty`` picks among tops."""
    each, last = np.arange(len(scores)), scores.shape[1] - 2
    tops = (scores - penalty).reshape(len(scores), -1).argmax(axis=1)
    y, x = (axis.clip(1, last) for axis in np.divmod(tops, last + 2))
    before = np.stack([scores[each, y, x - 1], scores[each, y - 1, x]])
    after = np.stack([scores[each, y, x + 1], scores[each, y + 1, x]])
    return (np.stack([x, y]) - SEARCH_PX + parabola_peak(before, scores[each, y, x], after)).T


def _at(scores: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Each block's score at (..., N, 2) shifts; zero beyond the search."""
    x, y = np.moveaxis(np.rint(shifts).astype(int).clip(-SEARCH_PX - 1, SEARCH_PX + 1) + SEARCH_PX + 1, -1, 0)
    return np.pad(scores, [(0, 0), (1, 1), (1, 1)])[np.arange(len(scores)), y, x]


def combine_kinds(kinds: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """One (N, S, S) score from the kinds of :func:`surfaces`, each less its mean, and from the blocks' rough shifts.

    The shifts show which planes go together, and with which sign. Their sum is much quieter than any one of them.
    """
    weights = np.array([_at(kind, shifts).mean() for kind in kinds])
    weights[0] = max(weights[0], 0)
    return standardise(np.tensordot(weights, kinds, 1))


def _fit(design: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The (3, 2) map from ``design`` to shifts that the blocks support best.

    Random triples propose, and whole surfaces vote, so a block whose true peak is only its second still counts.
    """
    peaks, weights = peak_shifts(scores), np.square(np.maximum(scores.max(axis=(1, 2)) - 2, 0.1))
    triples = np.random.default_rng(0).choice(len(design), (_HYPOTHESES, 3), p=weights / weights.sum())
    ridge = np.diag([1e-3, 1e-3, 1e-9])
    transposed = design[triples].transpose(0, 2, 1)
    proposals = np.linalg.solve(transposed @ design[triples] + ridge, transposed @ peaks[triples])
    shifts_only = np.zeros((_HYPOTHESES // 4, 3, 2))
    shifts_only[1:, 2] = peaks[triples[1 : len(shifts_only), 0]]
    proposals = np.concatenate([shifts_only, proposals])
    model = proposals[_at(scores, design @ proposals).sum(axis=1).argmax()]
    for _ in range(8):
        errors = np.linalg.norm(peaks - design @ model, axis=1)
        # Deformed tissue widens the tolerance, so that the fit runs through all of it and not through one part.
        usual = np.quantile(errors, 0.35, weights=weights, method="inverted_cdf")
        trust = np.sqrt(weights) / np.square(1 + np.square(errors / np.clip(4 * usual, 2, 8)))
        # The ridge keeps a few blocks in one corner from tilting the rest.
        normal = (design.T * trust) @ design + np.diag([0.002, 0.002, 1e-9]) * trust.sum()
        model = np.linalg.solve(normal, (design.T * trust) @ peaks)
    return model


def _windows(scan: Scan, box: Box, step: float, quick: bool) -> list[Box]:
    """The box, or where that has too many pixels, the most detailed spot in each part of it."""
    side_px, across = _QUICK if quick else _THOROUGH
    side = side_px * step
    if box.side <= across * side:
        return [box]
    return [
        Box(round(x - side / 2), round(y - side / 2), side, side) for x, y in scan.detailed_spots(box, side, across)
    ]


def match_blocks(
    fixed: Scan, moving: Scan, matrix: np.ndarray, box: Box, step: float, quick: bool = False, where: Where = None
) -> Match:
    """Correct ``matrix``, which must be right to a few ``step``, from blocks within ``box`` of the fixed slide."""
    nothing = Match(matrix, step, np.empty((0, 2)), np.empty(0, bool), 0.0)
    box = box.within(moving.frame.moved(matrix))
    if min(box[2:]) < BLOCK_PX * step:
        return nothing
    centres, windows, stride = [], [], BLOCK_PX * 2 // 3
    for window in _windows(fixed, box, step, quick):
        if where and not where(window.points(16)).any():
            continue
        to_fixed, (rows, columns) = window.grid(step)
        to_moving = np.linalg.inv(matrix) @ to_fixed @ translation(-SEARCH_PX, -SEARCH_PX)
        around = moving.features(to_moving, (rows + 2 * SEARCH_PX, columns + 2 * SEARCH_PX))
        found, scores = surfaces(fixed.features(to_fixed, (rows, columns)), around, stride)
        found = move(to_fixed, found)
        used = where(found) if where else np.s_[:]
        centres.append(found[used])
        windows.append(scores[:, used])
    if sum(map(len, centres)) < 4:
        return nothing
    points, kinds = np.concatenate(centres), np.concatenate(windows, axis=1)
    kinds -= kinds.mean(axis=(2, 3), keepdims=True)
    middle = points.mean(axis=0)
    design = np.column_stack([(points - middle) / box.side, np.ones(len(points))])
    scores = standardise(agreement(kinds))
    scores = combine_kinds(kinds, design @ _fit(design, scores))
    model, peaks = _fit(design, scores), peak_shifts(scores)

    correction = np.eye(3)  # From a fixed point to where ``matrix`` put its counterpart.
    correction[:2] += step * model.T @ np.diag([1 / box.side, 1 / box.side, 1]) @ translation(*-middle)
    agrees = np.linalg.norm(peaks - design @ model, axis=1) < _TOLERANCE_PX
    strength = _at(scores, design @ model).sum() / math.sqrt(len(points))
    return Match(np.linalg.inv(correction) @ matrix, step, points, agrees, float(strength))


def best_shift(fixed: Scan, moving: Scan, matrix: np.ndarray, box: Box, step: float, where: Where = None) -> np.ndarray:
    """``matrix``, after the shift of up to a third of the box at which the two agree best."""
    to_fixed, shape = box.grid(step)
    reach = max(shape) // 3
    side = fft.next_fast_len(max(shape) + reach, real=True)
    here, there = fixed.features(to_fixed, shape), moving.features(np.linalg.inv(matrix) @ to_fixed, shape)
    if where:
        here *= where(grid_points(to_fixed, shape))
    scores = np.roll(agreement(picture_scores(spectra(here, side), spectra(there, side))), (reach, reach), (0, 1))
    y, x = np.divmod(scores[: 2 * reach + 1, : 2 * reach + 1].argmax(), 2 * reach + 1)
    return translation((reach - x) * step, (reach - y) * step) @ matrix


def finest_step(matrix: np.ndarray) -> float:
    """The pixel size of the coarser slide, in fixed pixels: nothing finer can be compared."""
    return max(1.0, scale_of(matrix))


def leap(fixed: Scan, moving: Scan, match: Match, box: Box) -> Match:
    """As :func:`sharpen`, but in long strides on few blocks, for as long as those leave no doubt."""
    while match.step > 1.1 * finest_step(match.matrix) and match.share >= _SURE_SHARE:
        step = max(match.step / 6, finest_step(match.matrix))
        finer = match_blocks(fixed, moving, match.matrix, box, step, quick=True)
        if finer.strength < 2 * MIN_STRENGTH or finer.share < _SURE_SHARE:
            break
        match = finer
    return match


def sharpen(fixed: Scan, moving: Scan, match: Match, box: Box, where: Where = None) -> Match:
    """Go on from ``match`` to ever finer pixels, until full resolution or until the two no longer agree."""
    while match.step > 1.1 * finest_step(match.matrix):
        step = max(match.step / (2 if box.side / match.step < 512 else 3), finest_step(match.matrix))
        finer = match_blocks(fixed, moving, match.matrix, box, step, where=where)
        if finer.strength < MIN_STRENGTH or finer.share < _MIN_SHARE:
            break
        match = finer
    return match
