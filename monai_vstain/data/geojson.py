"""Polygons in GeoJSON as QuPath exports them: (x, y) in full-size pixels."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from skimage.measure import grid_points_in_poly

from monai_vstain.utils import InputError
from monai_vstain.utils.text import read_text

_EXCLUDING = ("exclude", "ignore")


class Shape(NamedTuple):
    """One object.

    Attributes:
        rings: its outlines and holes, each (N, 2) as (row, column). A cell's are those of its nucleus.
        excluding: whether its class, a part of that, or its name starts with ``Exclude`` or ``Ignore``.
        detection: whether QuPath calls it a detection or a cell, and not an annotation.
        label: the name of its class; empty if it has none.
    """

    rings: list[np.ndarray]
    excluding: bool
    detection: bool
    label: str = ""

    def cells(
        self, origin: Sequence[float], grid: Sequence[int], cell_px: Sequence[float] = (1, 1)
    ) -> tuple[tuple[slice, slice], np.ndarray]:
        """The box of a grid that holds this shape, and which cells of that box have their centre inside it."""
        rings = [(ring - origin) / cell_px - 0.5 for ring in self.rings]
        points = np.concatenate(rings)
        start, stop = (np.clip(edge, 0, grid).astype(int) for edge in (np.floor(points.min(0)), points.max(0) + 1))
        inside = np.zeros(stop - start, bool)
        for ring in rings if inside.size else ():
            inside ^= grid_points_in_poly(inside.shape, ring - start)  # A hole cancels its outline.
        return (slice(start[0], stop[0]), slice(start[1], stop[1])), inside


def _class_name(classification: Any) -> str:
    """QuPath writes a derived class, such as ``Tumor: G3``, as the list of its parts. Scripts write bare names."""
    if isinstance(classification, dict):
        classification = classification.get("names") or classification.get("name")
    return ": ".join(map(str, classification)) if isinstance(classification, list) else str(classification or "")


def _shape(feature: Any) -> Shape | None:
    geometry = feature.get("nucleusGeometry") or feature.get("geometry") or feature
    if geometry["type"] not in ("Polygon", "MultiPolygon"):
        return None
    polygons = [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]
    properties = feature.get("properties") or {}
    label = _class_name(properties.get("classification"))
    rings = [np.array(ring, float)[:, 1::-1] for polygon in polygons for ring in polygon]
    excluding = any(
        str(name).casefold().startswith(_EXCLUDING) for name in (*label.split(": "), properties.get("name"))
    )
    kind = properties.get("objectType") or properties.get("object_type")
    return Shape(rings, excluding, kind in ("detection", "cell"), label) if rings else None


def read_shapes(path: Path) -> list[Shape]:
    """The areas in a feature collection, a list of features, or one feature. Points and lines are passed over."""
    text = read_text(path)
    try:
        content = json.loads(text)
        features = content if isinstance(content, list) else content.get("features", [content])
        return [shape for shape in map(_shape, features) if shape]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: is not GeoJSON with polygons ({error}); export it from QuPath again.") from error


def usable_area(
    shapes: Sequence[Shape], origin: Sequence[float], grid: Sequence[int], cell_px: Sequence[float] = (1, 1)
) -> np.ndarray:
    """Which cells of a grid lie in no excluding shape and, if there are other shapes, in one of those."""
    usable = np.full(grid, all(shape.excluding for shape in shapes))
    for shape in sorted(shapes, key=lambda shape: shape.excluding):
        box, inside = shape.cells(origin, grid, cell_px)
        usable[box][inside] = not shape.excluding
    return usable
