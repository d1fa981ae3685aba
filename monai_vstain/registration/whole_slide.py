"""Aligning two whole slides, or refusing to.

Small pictures are correlated over all shifts and angles, both mirrors, and scales within 25% of what the pixel sizes
say. Edges of either sign count, so the two need not share a contrast. The best pose must lie 10 standard deviations
above chance, and be 1.6 times as strong as any rival or hold at a finer resolution. Its affine then goes up the pyramid
until the two stop agreeing, as serial sections do.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.spatial import KDTree

from monai_vstain.registration.affine import distance, move, scale_of, stretch_of
from monai_vstain.registration.matching import BLOCK_PX, MIN_STRENGTH, Match, finest_step, match_blocks, sharpen
from monai_vstain.registration.pieces import find_pieces
from monai_vstain.registration.scan import Scan
from monai_vstain.registration.search import MAX_ELONGATION, SCALE_RANGE, search_poses
from monai_vstain.registration.transform import Registration
from monai_vstain.slides import Slide
from monai_vstain.utils import InputError

_QUICK_PX, _THOROUGH_PX = 84, 126
_MIN_LEAD = 1.6
_CLEAR = 1.5 * MIN_STRENGTH
_MAX_STRETCH, _SAME_SCALE = 1.35, 1.05
_NO_POSE, _SEVERAL_POSES = "no pose matches their tissue", "several poses match their tissue about equally well"


class AlignmentError(InputError):
    """Two slides that could not be aligned with confidence."""


def _guesses(fixed: Scan, moving: Scan, stated: float) -> Iterator[tuple[float, int]]:
    """The searches to try in turn: the likely size of a moving pixel in fixed ones, and the search's size."""
    here, there = fixed.slide.mpp, moving.slide.mpp
    by_tissue = fixed.content.side / moving.content.side
    scales = [stated]
    yield stated, _QUICK_PX
    # Tissue of one size is the next guess. Without pixel sizes, one scan may also show only a part of the other.
    for scale in by_tissue * SCALE_RANGE ** np.array([0] if here and there else [0, -2, 2]):
        if min(abs(math.log(scale / tried)) for tried in scales) > math.log(SCALE_RANGE) / 2:
            scales.append(scale)
            yield scale, _QUICK_PX
    far_apart = not (here and there) and abs(math.log(by_tissue)) > 2 * math.log(SCALE_RANGE)
    yield by_tissue if far_apart else stated, _THOROUGH_PX


def _try_pose(fixed: Scan, moving: Scan, matrix: np.ndarray) -> Match:
    """Fit an affine near a rough pose, and weigh it on finer detail than the search saw."""
    side = max(min(fixed.content.side, moving.content.side * scale_of(matrix)), fixed.content.side / 4)
    side = min(side, MAX_ELONGATION * min(fixed.content[2:]))  # Blocks must fit across a narrow strip.
    matches: list[Match] = []
    for size in (128, 128, 170, 224):
        step = max(side / size, finest_step(matrix))
        match = match_blocks(fixed, moving, matrix, fixed.content, step)
        if stretch_of(fixed.to_square @ match.matrix @ np.linalg.inv(moving.to_square)) > _MAX_STRETCH:
            return replace(match, strength=0.0)
        matches.append(match)
        matrix = match.matrix
        if len(matches) == 2 and match.strength < MIN_STRENGTH / 2:
            break
    # Chance can look strong at one resolution, but seldom at three.
    strongest = max(matches[1:], key=lambda match: match.strength)
    return replace(strongest, strength=sum(match.strength for match in matches[1:]) / 3)


def _searches(fixed: Scan, moving: Scan) -> Iterator[list[Match]]:
    """The matches of ever wider searches."""
    here, there = fixed.slide.mpp, moving.slide.mpp
    stated = math.sqrt(math.prod(there) / math.prod(here)) if here and there else 1.0
    # Where tissue clearly matches at the stated scale, any second section or loose piece has that scale too.
    tried = (_try_pose(fixed, moving, pose) for pose in search_poses(fixed, moving, stated, _QUICK_PX, 8, True))
    first = list(islice(tried, 2))
    if any(m.strength >= _CLEAR and 1 / _SAME_SCALE < scale_of(m.matrix) / stated < _SAME_SCALE for m in first):
        yield [*first, *tried]
    for guess, size_px in _guesses(fixed, moving, stated):
        yield [_try_pose(fixed, moving, pose) for pose in search_poses(fixed, moving, guess, size_px, 8)]


def _is_apart(one: Match, other: Match) -> bool:
    """Whether two matches explain different tissue in both slides, as when two pieces have moved separately."""
    if not (one.agrees.any() and other.agrees.any()):
        return False
    ours, theirs = one.points[one.agrees], other.points[other.agrees]
    theirs_as_ours = move(one.matrix @ np.linalg.inv(other.matrix), theirs)
    near = 0.5 * BLOCK_PX * one.step
    return all(np.mean(KDTree(ours).query(points)[0] < near) < 0.3 for points in (theirs, theirs_as_ours))


def _conclude(fixed: Scan, moving: Scan, method: str, coarse: Match, pieces: list[Match]) -> Registration:
    """The registration of the first of the sharpened ``pieces``, with any more that the rest of the tissue holds."""
    best, *others = *pieces, *find_pieces(fixed, moving, pieces)
    return Registration(best.matrix, method, best.step, coarse.strength, coarse.share, tuple(m.matrix for m in others))


def _decide(fixed: Scan, moving: Scan, matches: list[Match]) -> Registration | str:
    """The registration that the matches bear out, or why there is none."""
    distinct: list[Match] = []
    for match in sorted(matches, key=lambda match: -match.strength):
        points = move(np.linalg.inv(match.matrix), match.points[match.agrees])
        if len(points) and all(distance(match.matrix, kept.matrix, points) > 6 * kept.step for kept in distinct):
            distinct.append(match)
    if not distinct or distinct[0].strength < MIN_STRENGTH:
        return _NO_POSE
    pieces = distinct[:1]
    rivals: list[Match] = []
    for match in distinct[1:]:
        is_piece = match.strength >= _CLEAR and all(_is_apart(piece, match) for piece in pieces)
        (pieces if is_piece else rivals).append(match)
    best = sharpen(fixed, moving, pieces[0], fixed.content)
    for rival in rivals:
        # Serial sections on one slide look alike until cells show, so a close rival is compared at that detail.
        if rival.strength * _MIN_LEAD > pieces[0].strength:
            if pieces[0].strength < _CLEAR:
                return _NO_POSE
            if sharpen(fixed, moving, rival, fixed.content).step < 1.5 * best.step:
                return _SEVERAL_POSES
    others = [sharpen(fixed, moving, piece, fixed.content) for piece in pieces[1:]]
    return _conclude(fixed, moving, "search", pieces[0], [best, *others])


def as_scan(slide: Slide | Scan) -> Scan:
    """``slide`` ready for registration. A blank one is refused."""
    scan = slide if isinstance(slide, Scan) else Scan(slide)
    if scan.blank:
        raise AlignmentError(f"{scan.slide.name}: shows no tissue; check that it is the right scan and channel.")
    return scan


def register_slides(fixed: Slide | Scan, moving: Slide | Scan, start: np.ndarray | None = None) -> Registration:
    """Find the affine that lays ``moving`` onto ``fixed``, whatever their angle, mirror, pixel size and contrast.

    Args:
        fixed: the slide that stays.
        moving: another scan of the same section, or of a neighbouring one.
        start: a 3 x 3 map from moving to fixed pixels, fitted to landmarks, in place of the search. Where the tissue
            does not bear it out, it is returned unchanged and unconfirmed.

    Raises:
        AlignmentError: a slide is blank, no pose matches, or several do.
    """
    fixed, moving = as_scan(fixed), as_scan(moving)
    if start is not None:
        match = _try_pose(fixed, moving, start)
        if match.strength < MIN_STRENGTH:
            return Registration(start, "landmarks", None, match.strength, match.share)
        return _conclude(fixed, moving, "landmarks", match, [sharpen(fixed, moving, match, fixed.content)])

    if tiny := [scan.slide.name for scan in (fixed, moving) if min(scan.slide.shape) < 2 * BLOCK_PX]:
        raise AlignmentError(f"{tiny[0]}: is under {2 * BLOCK_PX} px a side, too small to align; use a larger scan.")
    for matches in _searches(fixed, moving):
        outcome = _decide(fixed, moving, matches)
        if isinstance(outcome, Registration):
            return outcome
        if outcome == _SEVERAL_POSES:
            break  # Another search might miss one of them, and so look certain.
    raise AlignmentError(
        f"{moving.slide.name}: cannot be aligned with {fixed.slide.name}, as {outcome}; "
        "check that they show the same section, or mark three or more points: by --landmarks in 'vstain register', "
        "or by a landmarks column in 'vstain pair'."
    )
