"""Points that a user has marked on both slides."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from monai_vstain.registration.affine import fit_affine, move, stretch_of
from monai_vstain.slides import Slide
from monai_vstain.utils import InputError

LANDMARK_COLUMNS = ("fixed_x", "fixed_y", "moving_x", "moving_y")


def _point_pair(where: str, cells: Mapping[str, str], fixed: Slide, moving: Slide) -> list[float]:
    values = []
    for column, side in zip(LANDMARK_COLUMNS, (*fixed.shape[::-1], *moving.shape[::-1]), strict=True):
        text = cells[column]
        whole, comma, fraction = text.partition(",")
        if (
            comma
            and len(fraction) == 3
            and len(whole) <= 3
            and (whole + fraction).isdecimal()
            and int(whole + fraction) <= side
        ):
            raise InputError(f"{where}: {column} is {text!r}, which can be read in two ways; write it without a comma.")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not 0 <= value <= side:
            raise InputError(f"{where}: {column} is {text!r}; write a position in full-size pixels, from 0 to {side}.")
        values.append(value)
    return values


def fit_landmarks(lines: Sequence[tuple[str, Mapping[str, str]]], name: str, fixed: Slide, moving: Slide) -> np.ndarray:
    """The affine from moving to fixed pixels through a table of landmarks, which is checked for slips.

    Args:
        lines: for each, where it stands, and the text of its ``LANDMARK_COLUMNS``.
        name: of the table, for messages.
        fixed: the slide that stays.
        moving: the other.
    """
    table = np.array([_point_pair(where, cells, fixed, moving) for where, cells in lines])
    if len(table) < 3:
        raise InputError(f"{name}: has {len(table)} landmarks; mark three or more, spread over the tissue.")
    here, there = table[:, :2], table[:, 2:]
    for points in (here, there):
        long, short = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
        if short <= 0.03 * long:
            raise InputError(f"{name}: its landmarks lie on one line; add one far from it.")
    matrix = fit_affine(there, here)
    errors = np.linalg.norm(move(matrix, there) - here, axis=1)
    if errors.max() > 0.05 * np.linalg.norm(np.ptp(here, axis=0)) or stretch_of(matrix) > 2:
        place = lines[int(errors.argmax())][0] if len(table) > 4 else name
        raise InputError(
            f"{place}: the landmarks do not fit one affine; check that each line marks the same spot on both slides."
        )
    return matrix
