"""Refining one field's affine, with a margin around it, from the whole slide's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monai_vstain.registration.affine import Box, stretch_of
from monai_vstain.registration.correlation import agreement
from monai_vstain.registration.matching import (
    BLOCK_PX,
    MIN_STRENGTH,
    Match,
    best_shift,
    finest_step,
    leap,
    match_blocks,
    sharpen,
)
from monai_vstain.registration.mutual_information import maximise_mutual_information
from monai_vstain.registration.scan import Scan

_COARSE_PX, _CHECKED_PX = 160, 768
_MAX_STRETCH = 1.12
_SETTLED_SHARE = 0.5
"""Where this share of blocks agrees at full resolution, mutual information has nothing to add."""


class FieldAlignment(NamedTuple):
    """How a moving slide lies on one field.

    Attributes:
        matrix: from moving to fixed full-size pixels.
        method: what settled it: ``slide`` where refining failed, ``blocks`` or ``mutual information``.
        agreement: the share of the field's own blocks that it fits; 0 where refining failed.
        resolution_px: the finest pixel size at which they bore it out.
    """

    matrix: np.ndarray
    method: str
    agreement: float
    resolution_px: float | None


def _by_blocks(fixed: Scan, moving: Scan, start: np.ndarray, around: Box) -> Match | None:
    step = max(around.side / _COARSE_PX, finest_step(start))
    match = match_blocks(fixed, moving, start, around, step)
    if match.strength < 1.5 * MIN_STRENGTH:  # Beside a tear, the tissue may lie further off than blocks reach.
        further = match_blocks(fixed, moving, best_shift(fixed, moving, start, around, step), around, step)
        match = further if further.strength > 1.3 * match.strength else match
    if match.strength < MIN_STRENGTH:  # A small field has too few blocks to convince at that size.
        match = match_blocks(fixed, moving, match.matrix, around, max(step / 2, finest_step(start)))
    if match.strength < MIN_STRENGTH or stretch_of(match.matrix @ np.linalg.inv(start)) > _MAX_STRETCH:
        return None
    return match


def likeness(fixed: Scan, moving: Scan, matrices: Sequence[np.ndarray], box: Box, step: float) -> list[float]:
    """How well the structure in ``box`` agrees under each matrix. It shares nothing with mutual information."""
    to_fixed, shape = box.grid(step)
    here, scores = fixed.features(to_fixed, shape).reshape(-1, math.prod(shape)), []
    for matrix in matrices:
        there = moving.features(np.linalg.inv(matrix) @ to_fixed, shape).reshape(-1, math.prod(shape))
        products = here @ there.T / (np.linalg.norm(here) * np.linalg.norm(there) + 1e-9)
        scores.append(float(agreement(np.append(products[0, 0] + products[1, 1], products[2:, 2:]))))
    return scores


def _by_mutual_information(fixed: Scan, moving: Scan, match: Match, field: Box, around: Box) -> np.ndarray | None:
    """ITK's refinement of a match, if the field itself then agrees better."""
    step = max(match.step, around.side / _CHECKED_PX)
    to_fixed, shape = around.within(moving.frame.moved(match.matrix)).grid(step)
    here, there = fixed.planes(to_fixed, shape)[0], moving.planes(np.linalg.inv(match.matrix) @ to_fixed, shape)[0]
    found = maximise_mutual_information(here[0], there[0])
    if found is None:
        return None
    matrix = to_fixed @ found[0] @ np.linalg.inv(to_fixed) @ match.matrix
    before, after = likeness(fixed, moving, [match.matrix, matrix], field, max(match.step, field.side / _CHECKED_PX))
    return matrix if after > before else None


def align_field(
    fixed: Scan,
    moving: Scan,
    starts: Sequence[np.ndarray],
    field: Box,
    margin_px: float,
    mutual_information: bool = True,
) -> FieldAlignment:
    """Refine the affine over one field of the fixed slide.

    Args:
        fixed: the slide that stays.
        moving: the other.
        starts: the whole slide's matrix, then those of any pieces that moved separately.
        field: in fixed full-size pixels.
        margin_px: tissue this far around the field helps to fit it.
        mutual_information: where blocks leave doubt, also try ITK's refinement, and keep it if it scores better.
    """
    around = field.grown(margin_px).within(fixed.frame)
    matches = [match for start in starts if (match := _by_blocks(fixed, moving, start, around))]
    if not matches:
        return FieldAlignment(starts[0], "slide", 0.0, None)
    coarse = max(matches, key=lambda match: match.strength)
    match = sharpen(fixed, moving, leap(fixed, moving, coarse, around), around)
    # The margin can fit while the field is torn, so the field's own blocks give the verdict.
    depth = (np.array(field[2:]) / 2 - np.abs(coarse.points - field.centre)).min(axis=1)
    own = depth >= min(0.4 * BLOCK_PX * coarse.step, max(depth.max(), 0))
    share = float(coarse.agrees[own].mean()) if own.any() else 0.0
    settled = match.step <= 1.1 * finest_step(match.matrix) and match.share >= _SETTLED_SHARE
    better = _by_mutual_information(fixed, moving, match, field, around) if mutual_information and not settled else None
    if better is None:
        return FieldAlignment(match.matrix, "blocks", share, match.step)
    return FieldAlignment(better, "mutual information", share, match.step)
