"""Finding pieces of tissue that have slipped by less than the global search can tell apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from monai_vstain.registration.affine import distance, grid_points
from monai_vstain.registration.block_grid import match_grid
from monai_vstain.registration.matching import MIN_STRENGTH, Match, best_shift, finest_step, match_blocks, sharpen
from monai_vstain.registration.scan import Scan
from monai_vstain.utils.filters import box_blur

_SIDE_PX = 320
_MAX_PIECES = 6
_FITS = 3.0
"""Tissue fits a matrix where its blocks agree by this many standard deviations, in the mean over neighbours."""


def _unexplained(
    fixed: Scan, moving: Scan, matrices: Sequence[np.ndarray], step: float
) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
    """A test of which (..., 2) fixed points none of the matrices fits, and how many blocks of tissue those hold."""
    grids = [match_grid(fixed, moving, matrix, step, 0) for matrix in matrices]
    fits = [box_blur(grid.in_place(), 3) >= _FITS * np.maximum(box_blur(grid.found, 3), 0.3) for grid in grids]
    left, corner = ~np.any(fits, axis=0), grid_points(grids[0].to_fixed, (1, 1))[0, 0]

    def is_left(points: np.ndarray) -> np.ndarray:
        cells = np.rint((points - corner) / grids[0].to_fixed[0, 0]).astype(int).clip(0, np.array(left.shape[::-1]) - 1)
        return left[cells[..., 1], cells[..., 0]]

    return is_left, int(np.count_nonzero(left & grids[0].found))


def find_pieces(fixed: Scan, moving: Scan, known: Sequence[Match]) -> list[Match]:
    """Matches for more pieces than the ``known`` ones, of which the first is the slide's.

    A piece fits its own affine far more closely than that lies to any other piece's, which stretched tissue does not.
    """
    pieces, box = list(known), fixed.content
    step = max(box.side / _SIDE_PX, finest_step(known[0].matrix))
    while len(pieces) < _MAX_PIECES:
        where, blocks = _unexplained(fixed, moving, [piece.matrix for piece in pieces], step)
        if blocks < 12:
            break
        start = best_shift(fixed, moving, pieces[0].matrix, box, 2 * step, where)
        match = match_blocks(fixed, moving, start, box, step, where=where)
        match = match_blocks(fixed, moving, match.matrix, box, step, where=where)
        if match.strength < 1.5 * MIN_STRENGTH:
            break
        match = sharpen(fixed, moving, match, box, where)
        back = np.linalg.inv(match.matrix)
        apart = min(distance(piece.matrix @ back, np.eye(3), match.points[match.agrees]) for piece in pieces)
        if match.share < 0.5 or apart < 10 * max(match.step, pieces[0].step):
            break
        pieces.append(match)
    return pieces[len(known) :]
