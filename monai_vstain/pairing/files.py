"""Names for results, care for what is already on disk, and the small tables that users write."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_vstain.data import Row, check_each, read_manifest
from monai_vstain.registration import LANDMARK_COLUMNS, fit_landmarks
from monai_vstain.slides import Slide, stem_of
from monai_vstain.utils import InputError, describe
from monai_vstain.utils.choices import on_disk


def _safe(text: str) -> str:
    """Fit for a file name, and unchanged by a spreadsheet once a field's position follows it."""
    return re.sub(r"[^\w.-]+", "_", text)[:60].strip("._-") or "slide"


def name_rows(rows: Sequence[Row], column: str) -> list[str]:
    """A distinct name for each row: its id, else its file's name, with the folder's where those repeat."""
    paths = check_each(rows, lambda row: row.paths(column)[0])
    stems = [stem_of(path) for path in paths]
    repeats = Counter(stem.casefold() for stem in stems)
    names = [
        _safe(row.get("id") or (stem if repeats[stem.casefold()] == 1 else f"{path.parent.name}_{stem}"))
        for row, path, stem in zip(rows, [on_disk([path])[0] for path in paths], stems, strict=True)
    ]
    first: dict[str, Row] = {}
    for row, name in zip(rows, names, strict=True):
        if (other := first.setdefault(name.casefold(), row)) is not row:
            raise InputError(
                f"{row.where}: would share the name {name!r} with {other.where}; "
                "give each row of a manifest its own id, of letters and digits."
            )
    return names


def failure_of(row: Row, error: Exception) -> str:
    """One line for a slide that failed while others go on."""
    cause = describe(error) or f"failed with {error!r}; please report this."
    return f"{row.where}: {cause}" if not cause.startswith(row.where) else cause


def read_landmarks(path: Path, fixed: Slide, moving: Slide) -> np.ndarray:
    """The affine from moving to fixed pixels through the landmarks in a table."""
    rows = read_manifest(path, LANDMARK_COLUMNS)
    return fit_landmarks([(row.where, row.values) for row in rows], str(path), fixed, moving)
