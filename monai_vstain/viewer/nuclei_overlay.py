"""A slide's nuclei as an overlay: outlines from near, their density from afar."""

from __future__ import annotations

import functools
import itertools
import json
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from monai_vstain.registration.affine import Box, move
from monai_vstain.viewer.overlays import (
    RAMP,
    Canvas,
    Colour,
    Overlay,
    holds,
    measurements_of,
    polygons_of,
    ramp,
    read_as_geojson,
)
from monai_vstain.viewer.panes import TILE_PX, Pane

_HEAD = b'{"type":"FeatureCollection","features":[\n{"type":"Feature","geometry":{"type":"Polygon"'
_FIRST_POINT = re.compile(rb'"coordinates":\[\[\[([^,]+),([^\]]+)\]')
_P_REAL = re.compile(rb'"p_real":([-+.\de]+)')
_OUTLINES = [(0, 230, 90), (255, 225, 0), (0, 235, 255), (255, 255, 255), (150, 90, 255), (255, 150, 200), (0, 0, 0)]
_INVENTED, _MISSING = (255, 30, 30), (0, 90, 255)
_LEAST_OUTLINED_PX, _MAX_CELLS, _DISTINCT = 4, 1024, 90
_BLOCK_NUCLEI, _NUCLEUS_PX = 24, 16
Rings = list[np.ndarray]


def outline_colour(taken: Sequence[Colour]) -> Colour:
    """The first that is clearly unlike all ``taken``, else the least like them."""
    return max(_OUTLINES, key=lambda own: min([_DISTINCT, *(math.dist(own, other) for other in taken)]))


def is_nuclei_file(path: Path) -> bool:
    """Whether it is as ``vstain infer nuclei`` writes it, with one nucleus a line."""
    with path.open("rb") as file:
        return path.name.endswith(".nuclei.geojson") and file.read(len(_HEAD)) == _HEAD


class NucleiOverlay(Overlay):
    """Keeps each nucleus's place and its offset in the file, and parses only those that a tile shows.

    Args:
        path: a file that :func:`is_nuclei_file`.
        pane: the slide that they were found on.
        colour: of their outlines.

    Attributes:
        usual: the median width of a nucleus, in frame pixels.
    """

    def __init__(self, path: Path, pane: Pane, colour: Colour) -> None:
        self._path, self.pane, self.colour = path, pane, colour
        with read_as_geojson(path):
            points, offsets, chances = self._index()
            order = np.argsort(points[:, 1])
            self._xs, self._ys, self._offsets = points[order, 0], points[order, 1], offsets[order]
            self._chances = chances[order]
            sample = self._features(np.arange(0, len(order), len(order) // 500 + 1))
            sizes = [np.ptp(rings[0], axis=0).max() for rings, _ in sample]
            self.usual, self._reach = max(float(np.median(sizes)), 1e-3), 4 * max(sizes)
            self._cell = max(3 * self.usual, points.max() / _MAX_CELLS)
        self._cells = (points[order].clip(0) / self._cell).astype(int)
        self._density = functools.lru_cache(2)(self._density_picture)
        self._full = np.percentile(self._densities(0)[tuple(self._cells.T[::-1])], 99)
        title = "Virtual nuclei" if pane.origin else "Real nuclei" if pane.is_real_stain else "Nuclei of the input"
        legend = [("A nucleus; from afar, where they crowd", colour)]
        views: list[dict[str, Any]] = [{"title": "One colour", "legend": legend}]
        self.about = {"name": path.name, "title": title, "summary": f"{len(order):,} nuclei.", "views": views}
        if np.isfinite(chances).any():
            scale = {"colours": RAMP, "low": "invented", "high": "real"}
            views.append({"title": "Probability of being real", "legend": [], "ramp": scale})
            self.about["filter"] = "Probability of being real, at least"

    def _index(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        numbers, offsets, chances = array("d"), array("q"), array("f")
        with self._path.open("rb") as file:
            offset, line = len(file.readline()), b""
            for line in file:
                if found := _FIRST_POINT.search(line):
                    numbers.extend((float(found[1]), float(found[2])))
                    offsets.append(offset)
                    chances.append(float(found[1]) if (found := _P_REAL.search(line)) else math.nan)
                offset += len(line)
        if line.strip() != b"]}":
            raise ValueError("it is cut short")
        return self.pane.place(np.reshape(numbers, (-1, 2))), np.array(offsets), np.array(chances)

    def _kept(self, least: float, part: slice = slice(None)) -> np.ndarray:
        return ~(self._chances[part] < np.float32(least))

    def _densities(self, least: float, weights: np.ndarray | None = None) -> np.ndarray:
        counts, kept = np.zeros(self._cells.max(axis=0)[::-1] + 1, np.float32), self._kept(least)
        np.add.at(counts, tuple(self._cells[kept].T[::-1]), 1 if weights is None else weights[kept])
        return ndimage.gaussian_filter(counts, 1)

    def _density_picture(self, view: int, least: float) -> Image.Image:
        density = self._densities(least)
        colours = np.broadcast_to(np.array(self.colour, np.uint8), (*density.shape, 3))
        if view:
            colours = ramp(self._densities(least, np.nan_to_num(self._chances)) / np.maximum(density, 1e-6))
        return Image.fromarray(np.dstack([colours, (200 * np.sqrt(density / self._full).clip(0, 1)).astype(np.uint8)]))

    def _features(self, indices: np.ndarray) -> Iterator[tuple[Rings, Any]]:
        with self._path.open("rb") as file:
            for offset in np.sort(self._offsets[indices]):
                file.seek(offset)
                feature = json.loads(file.readline().rstrip(b",\r\n"))
                yield [self.pane.place(ring) for ring in polygons_of(feature)[0]], feature

    def near(self, box: Box, least: float = 0) -> list[tuple[Rings, Any]]:
        """The outline and the feature of each nucleus that may touch ``box``."""
        box = box.grown(self._reach)
        first, last = np.searchsorted(self._ys, (box.y, box.y + box.height))
        within = np.abs(self._xs[first:last] - box.centre[0]) <= box.width / 2
        with read_as_geojson(self._path):
            return list(self._features(first + np.flatnonzero(within & self._kept(least, slice(first, last)))))

    def tile(self, box: Box, view: int, least: float = 0) -> Image.Image:
        size_px = self.usual * TILE_PX / box.width
        if size_px < _LEAST_OUTLINED_PX:
            extent = (box.points()[[0, -1]] / self._cell).ravel().tolist()
            return self._density(view, least).transform(
                (TILE_PX, TILE_PX), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
            )
        canvas = Canvas(box)
        for rings, feature in self.near(box, least):
            colour = ramp(measurements_of(feature).get("p_real", 0)).tolist() if view else self.colour
            canvas.outline(rings, (*colour, 255), (2 if size_px < 20 else 3) + 2 * view)
        return canvas.finish()

    def at(self, point: np.ndarray) -> list[str]:
        return [
            ", ".join(f"{name} {value:.10g}" for name, value in measurements_of(feature).items())
            for rings, feature in self.near(Box(point[0], point[1], 0, 0))
            if holds(rings, point)
        ]


class NucleiComparison(Overlay):
    """The nuclei that only one of two aligned slides has, matched as ``vstain evaluate`` does, a block at a time."""

    def __init__(self, virtual: NucleiOverlay, real: NucleiOverlay) -> None:
        self._both, self._usual = (virtual, real), real.usual
        self._side, self._block = _BLOCK_NUCLEI * real.usual, functools.lru_cache(256)(self._match)
        legend = [("Invented: only in the virtual stain", _INVENTED), ("Missing: only in the real stain", _MISSING)]
        self.about = {
            "name": f"{virtual.pane.name} against {real.pane.name}",
            "title": "Invented and missing",
            "costly": True,
            "summary": "Shown from near. It holds only where the slides are one section, aligned to a nucleus.",
            "views": [{"title": "Invented and missing", "legend": legend}],
        }

    def _match(self, column: int, row: int) -> list[tuple[str, Rings]]:
        from monai_vstain.analysis.agreement import NucleiAgreement  # Loads PyTorch.

        block = Box(column * self._side, row * self._side, self._side, self._side)
        box, scale = block.grown(4 * self._usual), _NUCLEUS_PX / self._usual
        outlines, labels = [[rings for rings, _ in nuclei.near(box)] for nuclei in self._both], []
        for found in outlines:
            image = Image.new("I", (math.ceil(box.width * scale),) * 2)
            for number, rings in enumerate(found, 1):
                ImageDraw.Draw(image).polygon(((rings[0] - box[:2]) * scale).ravel().tolist(), number)
            labels.append(np.asarray(image))
        matched, lone = NucleiAgreement.of(*labels), []
        for side, (kind, mask) in enumerate((("invented", matched.invented), ("missing", matched.missing))):
            other = self._both[1 - side].pane
            for rings in (outlines[side][number - 1] for number in np.unique(labels[side][mask > 0])):
                centre = rings[0].mean(axis=0)
                there = move(np.linalg.inv(other.to_frame), centre[None])[0]
                if (centre // self._side == (column, row)).all() and (there // other.slide.shape[::-1] == 0).all():
                    lone.append((kind, rings))
        return lone

    def _near(self, box: Box) -> Iterator[tuple[str, Rings]]:
        (left, top), (right, bottom) = (box.grown(2 * self._usual).points()[[0, -1]] // self._side).astype(int).tolist()
        for place in itertools.product(range(left, right + 1), range(top, bottom + 1)):
            yield from self._block(*place)

    def tile(self, box: Box, view: int, least: float = 0) -> Image.Image:
        canvas = Canvas(box)
        for kind, rings in self._near(box) if self._usual * TILE_PX / box.width >= _LEAST_OUTLINED_PX else ():
            colour = _INVENTED if kind == "invented" else _MISSING
            canvas.fill(rings, (*colour, 90))
            canvas.outline(rings, (*colour, 255), 4)
        return canvas.finish()

    def at(self, point: np.ndarray) -> list[str]:
        return [kind for kind, rings in self._near(Box(point[0], point[1], 0, 0)) if holds(rings, point)]
