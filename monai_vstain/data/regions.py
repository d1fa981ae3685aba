"""The parts of a slide that a QuPath GeoJSON file includes or excludes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from monai_vstain.utils import InputError

_EXCLUDING = ("exclude", "ignore")


def _draw(feature: Any, grid: Sequence[int], cell_px: Sequence[float], onto: np.ndarray) -> None:
    geometry = feature.get("geometry") or feature
    if geometry["type"] not in ("Polygon", "MultiPolygon"):
        return
    for rings in [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]:
        cells = [np.array(ring, float)[:, :2] / (cell_px[1], cell_px[0]) for ring in rings]
        left, top = np.clip(cells[0].min(axis=0), 0, (grid[1], grid[0])).astype(int)
        right, bottom = np.clip(cells[0].max(axis=0) + 1, 0, (grid[1], grid[0])).astype(int)
        canvas = Image.new("1", (right - left, bottom - top))
        for index, ring in enumerate(cells):  # The first ring is the outline, and the others are holes.
            ImageDraw.Draw(canvas).polygon((ring - (left, top)).ravel().tolist(), fill=int(index == 0))
        onto[top:bottom, left:right] |= np.asarray(canvas).reshape(bottom - top, right - left)


def allowed_cells(path: Path, grid: Sequence[int], cell_px: Sequence[float]) -> np.ndarray:
    """Which cells of a grid over the slide may be used.

    Areas whose class or name starts with ``Exclude`` or ``Ignore`` are out. If there are other areas, so is
    everything outside them. A cell on a border is out.

    Args:
        path: GeoJSON, as (x, y) in full-size pixels of the input file.
        grid: (rows, columns) of cells.
        cell_px: a cell's size in those pixels along (rows, columns).
    """
    included, excluded, includes = np.zeros(grid, bool), np.zeros(grid, bool), False
    try:
        content = json.loads(path.read_bytes())
        for feature in content if isinstance(content, list) else content.get("features", [content]):
            properties = feature.get("properties") or {}
            names = (properties.get("classification") or {}).get("name"), properties.get("name")
            out = any(str(name).casefold().startswith(_EXCLUDING) for name in names)
            includes |= not out and "Polygon" in (feature.get("geometry") or feature)["type"]
            _draw(feature, grid, cell_px, excluded if out else included)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: is not GeoJSON with polygons ({error}); export it from QuPath again.") from error
    return (ndimage.minimum_filter(included, 3, mode="nearest") if includes else True) & ~excluded
