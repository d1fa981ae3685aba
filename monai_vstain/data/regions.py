"""The parts of a slide that a manifest's ``regions`` file includes or excludes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from monai_vstain.data.geojson import read_shapes, usable_area


def allowed_cells(path: Path, grid: Sequence[int], cell_px: Sequence[float]) -> np.ndarray:
    """Which cells of a grid over the slide may be used.

    Areas whose class or name starts with ``Exclude`` or ``Ignore`` are out. If there are other areas, so is
    everything outside them. A cell on a border is out.

    Args:
        path: GeoJSON, as (x, y) in full-size pixels of the input file.
        grid: (rows, columns) of cells.
        cell_px: a cell's size in those pixels along (rows, columns).
    """
    shapes = read_shapes(path)
    usable = ndimage.minimum_filter(usable_area(shapes, (0, 0), grid, cell_px), 3, mode="nearest")
    for shape in shapes:
        if shape.excluding:  # One smaller than a cell may hold no cell's centre.
            corners = np.floor(np.concatenate(shape.rings) / cell_px).astype(int)
            usable[tuple(corners[((corners >= 0) & (corners < grid)).all(axis=1)].T)] = False
    return usable
