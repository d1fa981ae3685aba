"""A slide's nuclei as an overlay: outlines from near, their density from afar."""

from __future__ import annotations

import json
import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from monai_vstain.registration.affine import Box, move
from monai_vstain.viewer.overlays import (
    RAMP,
    Canvas,
    Overlay,
    holds,
    measurements_of,
    polygons_of,
    ramp,
    read_as_geojson,
)
from monai_vstain.viewer.panes import TILE_PX

_HEAD = b'{"type":"FeatureCollection","features":[\n{"type":"Feature","geometry":{"type":"Polygon"'
_FIRST_POINT = re.compile(rb'"coordinates":\[\[\[([^,]+),([^\]]+)\]')
_GREEN, _LEAST_OUTLINED_PX, _MAX_CELLS = (0, 230, 90), 4, 1024


def is_nuclei_file(path: Path) -> bool:
    """Whether it is as ``vstain infer nuclei`` writes it, with one nucleus a line."""
    with path.open("rb") as file:
        return path.name.endswith(".nuclei.geojson") and file.read(len(_HEAD)) == _HEAD


class NucleiOverlay(Overlay):
    """Keeps each nucleus's place and its offset in the file, and parses only those that a tile shows.

    Args:
        path: a file that :func:`is_nuclei_file`.
        to_frame: 3 x 3, from its (x, y) to the frame's.
    """

    def __init__(self, path: Path, to_frame: np.ndarray) -> None:
        self._path, self._to_frame = path, to_frame
        with read_as_geojson(path):
            points, offsets = self._index()
            order = np.argsort(points[:, 1])
            self._xs, self._ys, self._offsets = points[order, 0], points[order, 1], offsets[order]
            sample = self._features(np.arange(0, len(order), len(order) // 500 + 1))
            sizes = [np.ptp(rings[0], axis=0).max() for rings, _ in sample]
            self._usual, self._reach = max(float(np.median(sizes)), 1e-3), 4 * max(sizes)
            self._cell = max(3 * self._usual, points.max() / _MAX_CELLS)
            self._density = self._density_picture((points.clip(0) / self._cell).astype(int))
        scale = {"colours": RAMP, "low": "sparse", "high": "dense"}
        views = [{"title": "Outlines", "legend": [("outline; from afar, density:", _GREEN)], "ramp": scale}]
        self.about = {"name": path.name, "title": "Nuclei", "summary": f"{len(order):,} nuclei.", "views": views}

    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        numbers, offsets = array("d"), array("q")
        with self._path.open("rb") as file:
            offset, line = len(file.readline()), b""
            for line in file:
                if found := _FIRST_POINT.search(line):
                    numbers.extend((float(found[1]), float(found[2])))
                    offsets.append(offset)
                offset += len(line)
        if line.strip() != b"]}":
            raise ValueError("it is cut short")
        return move(self._to_frame, np.reshape(numbers, (-1, 2))), np.array(offsets)

    @staticmethod
    def _density_picture(cells: np.ndarray) -> Image.Image:
        counts = np.zeros(cells.max(axis=0)[::-1] + 1, np.float32)
        np.add.at(counts, (cells[:, 1], cells[:, 0]), 1)
        density = ndimage.gaussian_filter(counts, 1)
        density /= np.percentile(density[counts > 0], 99)
        return Image.fromarray(np.dstack([ramp(density), (170 * (5 * density).clip(0, 1)).astype(np.uint8)]))

    def _features(self, indices: np.ndarray) -> Iterator[tuple[list[np.ndarray], Any]]:
        with self._path.open("rb") as file:
            for offset in np.sort(self._offsets[indices]):
                file.seek(offset)
                feature = json.loads(file.readline().rstrip(b",\r\n"))
                yield [move(self._to_frame, ring) for ring in polygons_of(feature)[0]], feature

    def _near(self, box: Box) -> np.ndarray:
        box = box.grown(self._reach)
        first, last = np.searchsorted(self._ys, (box.y, box.y + box.height))
        return first + np.flatnonzero(np.abs(self._xs[first:last] - box.centre[0]) <= box.width / 2)

    def tile(self, box: Box, view: int) -> Image.Image:
        size_px = self._usual * TILE_PX / box.width
        if size_px < _LEAST_OUTLINED_PX:
            extent = (box.points()[[0, -1]] / self._cell).ravel().tolist()
            return self._density.transform(
                (TILE_PX, TILE_PX), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
            )
        canvas = Canvas(box)
        with read_as_geojson(self._path):
            for rings, _ in self._features(self._near(box)):
                canvas.outline(rings, (*_GREEN, 255), 2 if size_px < 20 else 3)
        return canvas.finish()

    def at(self, point: np.ndarray) -> list[str]:
        with read_as_geojson(self._path):
            return [
                ", ".join(f"{name} {value:.10g}" for name, value in measurements_of(feature).items())
                for rings, feature in self._features(self._near(Box(point[0], point[1], 0, 0)))
                if holds(rings, point)
            ]
