"""The global search: every angle, both mirrors, several scales and every shift, on small pictures."""

from __future__ import annotations

import math

import numpy as np
from scipy import fft

from monai_vstain.registration.affine import Box, distance, rotation, scaling, translation
from monai_vstain.registration.correlation import agreement, picture_scores, spectra
from monai_vstain.registration.scan import Scan

_MAX_SIZE_RATIO = 4
MAX_ELONGATION = 2.5
SCALE_RANGE = 1.25
"""One search covers scales from its guess over this to its guess times this."""


def _views(features: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The eight turns and mirrors of features, each with the map from its pixels to the original's."""
    views, to_original = [], np.eye(3)
    for _ in range(4):
        width, mirrored = features.shape[2], features[:, :, ::-1].copy()
        mirrored[1] *= -1  # A mirror conjugates the doubled direction, and a quarter turn negates it.
        views += [(features, to_original), (mirrored, to_original @ translation(width, 0) @ scaling(-1, 1))]
        features, to_original = (
            np.rot90(features, axes=(1, 2)).copy(),
            to_original @ translation(width, 0) @ rotation(90),
        )
        features[:2] *= -1
    return views


def search_poses(
    fixed: Scan, moving: Scan, guess: float, size_px: int, count: int, one_scale: bool = False
) -> list[np.ndarray]:
    """Up to ``count`` distinct maps from moving to fixed pixels, the most promising first.

    Args:
        fixed: the slide that stays.
        moving: the other.
        guess: the likely size of a moving pixel in fixed ones.
        size_px: the side of the smaller tissue in the search. Angles and scales get finer with it.
        count: how many to return.
        one_scale: try no scale but the guess.
    """
    turned = moving.content.moved(scaling(guess) @ moving.to_square)
    if turned.side > 1.3 * fixed.content.side:  # Turning the smaller one is less work.
        return [np.linalg.inv(pose) for pose in search_poses(moving, fixed, 1 / guess, size_px, count, one_scale)]
    # Neither a much larger slide nor a long needle biopsy may make the pictures, and so the time, grow without bound.
    bounds = max(fixed.content[2:]) / _MAX_SIZE_RATIO, max(turned[2:]) / MAX_ELONGATION
    step = max(min(turned.side, fixed.content.side), *bounds) / size_px
    to_square, shape = fixed.content.moved(fixed.to_square).grid(step)
    to_fixed = np.linalg.inv(fixed.to_square) @ to_square
    views = _views(fixed.features(to_fixed, shape))
    # Shifts that wrap around overlap by less than a third of the turned image, and are not told apart.
    side = fft.next_fast_len(math.ceil(max(shape) + 0.7 * max(turned[2:]) / step), real=True)
    view_spectra = [spectra(view, side) for view, _ in views]

    found = []
    for scale in [1.0] if one_scale else np.geomspace(1 / SCALE_RANGE, SCALE_RANGE, 2 * round(size_px / 28) + 1):
        for angle in np.linspace(0, 90, round(size_px / 5), endpoint=False):
            pose = scaling(guess * scale / step) @ rotation(angle) @ moving.to_square
            reach = moving.content.moved(pose)
            width, height = min(reach.width, side), min(reach.height, side)
            left, top = reach.centre - (width / 2, height / 2)
            to_grid, grid = Box(left, top, width, height).grid(1)
            pose = np.linalg.inv(to_grid) @ pose
            own = spectra(moving.features(np.linalg.inv(pose), grid), side)
            for (view, to_original), other in zip(views, view_spectra, strict=True):
                score = agreement(picture_scores(own, other))
                peak = np.array(divmod(score.argmax(), side))
                centred = (np.array(view.shape[1:]) - grid) / 2
                y, x = (peak - centred + side / 2) % side + centred - side / 2
                found.append((score.max(), to_fixed @ to_original @ translation(x, y) @ pose))

    poses: list[np.ndarray] = []
    points = moving.content.points(3)
    for _, pose in sorted(found, key=lambda item: -item[0]):
        if all(distance(pose, other, points) > 10 * step for other in poses):
            poses.append(pose)
        if len(poses) == count:
            break
    return poses
