"""Points that a user has marked on both slides."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from monai_vstain.registration.affine import fit_affine, move, stretch_of
from monai_vstain.slides import Slide
from monai_vstain.utils import InputError

LANDMARK_COLUMNS = ("fixed_x", "fixed_y", "moving_x", "moving_y")


def _readings(text: str, side: int) -> dict[str, float]:
    """The position from 0 to ``side`` that ``text`` gives under each decimal mark; the other may group thousands."""
    found = {}
    for mark, other in (".,", ",."):
        group = rf"[{other}'\s]"
        if re.fullmatch(rf"\+?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?", text):
            plain = re.sub(group, "", text)
        else:
            plain = "" if other in text else text
        with suppress(ValueError):
            if 0 <= (value := float(plain.replace(mark, "."))) <= side:
                found[mark] = value
    return found


def _positions(lines: Sequence[tuple[str, Mapping[str, str]]], sides: Sequence[int]) -> np.ndarray:
    """(landmarks, 4). A number such as 1.200 is read by the decimal mark that the table's other numbers show."""
    cells = [
        (f"{where}: {column} is {row[column]!r}", side, _readings(row[column], side))
        for where, row in lines
        for column, side in zip(LANDMARK_COLUMNS, sides, strict=True)
    ]
    shown = {mark for *_, readings in cells if len(readings) == 1 for mark in readings}
    values = []
    for what, side, readings in cells:
        if not readings:
            raise InputError(f"{what}; write a position in full-size pixels, from 0 to {side}.")
        possible = {value for mark, value in readings.items() if not shown or mark in shown}
        if len(possible) > 1:
            raise InputError(f"{what}, which can be read in two ways; write one decimal, and no thousands separator.")
        values.append(possible.pop())
    return np.reshape(values, (-1, 4))


def fit_landmarks(lines: Sequence[tuple[str, Mapping[str, str]]], name: str, fixed: Slide, moving: Slide) -> np.ndarray:
    """The affine from moving to fixed pixels through a table of landmarks, which is checked for slips.

    Args:
        lines: for each, where it stands, and the text of its ``LANDMARK_COLUMNS``.
        name: of the table, for messages.
        fixed: the slide that stays.
        moving: the other.
    """
    table = _positions(lines, (*fixed.shape[::-1], *moving.shape[::-1]))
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
