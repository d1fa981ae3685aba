"""Carrying QuPath's GeoJSON from the moving slide to the fixed one."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.registration.affine import scale_of
from monai_vstain.registration.transform import Registration
from monai_vstain.utils import InputError

_MAX_COORDINATE_PX = 1e7


def _subdivided(line: np.ndarray, longest: float) -> np.ndarray:
    """The same line, with no segment longer than that."""
    parts = np.ceil(np.linalg.norm(np.diff(line, axis=0), axis=1) / longest).clip(1, 1000).astype(int)
    ends = np.concatenate([[0], parts.cumsum()])
    return np.column_stack([np.interp(np.arange(ends[-1] + 1), ends, axis) for axis in line.T])


def _carry(coordinates: list, registration: Registration, is_line: bool) -> list:
    if not coordinates or (isinstance(coordinates[0], list) and isinstance(coordinates[0][0], list)):
        return [_carry(part, registration, is_line) for part in coordinates]
    points = np.array(coordinates, float, ndmin=2)[:, [0, 1]]
    if not np.abs(points).max() < _MAX_COORDINATE_PX:
        raise ValueError("a position is not in pixels")
    if is_line and registration.deformation:  # A straight edge has to bend.
        points = _subdivided(points, registration.deformation.spacing_px / scale_of(registration.matrix))
    moved = registration.to_fixed(points).round(2).tolist()
    return moved if isinstance(coordinates[0], list) else moved[0]


def carry_annotations(path: Path, registration: Registration) -> Any:
    """The content of a GeoJSON file drawn on the moving slide, with every geometry moved onto the fixed one."""
    geometries = []

    def collect(entry: dict[str, Any]) -> dict[str, Any]:
        if "coordinates" in entry and "type" in entry:
            geometries.append(entry)
            entry.pop("isEllipse", None)  # QuPath would draw an upright ellipse in the new outline's box.
        entry.pop("bbox", None)
        return entry

    try:
        content = json.loads(path.read_bytes(), object_hook=collect)
        if not geometries:
            raise ValueError("it has no geometry")
        for geometry in geometries:
            geometry["coordinates"] = _carry(geometry["coordinates"], registration, "Point" not in geometry["type"])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: is not GeoJSON with objects ({error}); export it from QuPath again.") from error
    return content
