"""GeoJSON as transparent tiles. They are drawn here, so the browser's load does not grow with the file."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from skimage.measure import points_in_poly

from monai_vstain.registration.affine import Box
from monai_vstain.utils import InputError
from monai_vstain.viewer.panes import TILE_PX

Colour = tuple[int, ...]
RAMP = [(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)]
_PALETTE = [(0, 158, 115), (230, 100, 0), (0, 114, 178), (240, 200, 0), (86, 180, 233), (204, 0, 102), (60, 60, 60)]
_OVERSAMPLE, _FILL_ALPHA, _MAX_BYTES = 2, 110, 256 << 20


def ramp(values: Any) -> np.ndarray:
    """Values from 0 to 1 as (..., 3) uint8 colours."""
    stops = np.linspace(0, 1, len(RAMP))
    return np.stack([np.interp(values, stops, band) for band in np.transpose(RAMP)], axis=-1).round().astype(np.uint8)


def polygons_of(feature: Any) -> list[list[np.ndarray]]:
    """A feature's polygons, each an outline and then its holes, as (N, 2) points; none for a point or a line."""
    geometry = feature["geometry"] or {"type": None}
    if geometry["type"] not in ("Polygon", "MultiPolygon"):
        return []
    nested = [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]
    polygons = [[np.array(ring, float)[:, :2] for ring in rings] for rings in nested if rings]
    if not all(len(ring) >= 3 and ring.shape[1] == 2 and np.abs(ring).max() < 1e7 for p in polygons for ring in p):
        raise ValueError("a ring needs three points, in pixels")
    return polygons


def holds(rings: Sequence[np.ndarray], point: np.ndarray) -> bool:
    return sum(bool(points_in_poly([point], ring)[0]) for ring in rings) % 2 == 1


def measurements_of(feature: Any) -> dict[str, float]:
    found = (feature.get("properties") or {}).get("measurements")
    numbers = found.items() if isinstance(found, dict) else ()
    return {name: value for name, value in numbers if isinstance(value, int | float) and abs(value) < 1e300}


@contextmanager
def read_as_geojson(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"an object has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: is not GeoJSON with polygons ({cause}); write or export it again.") from error


class Canvas:
    """A transparent tile over ``box`` of the frame, drawn at twice its size to smooth the edges."""

    def __init__(self, box: Box) -> None:
        self._box, self._image = box, Image.new("RGBA", (TILE_PX * _OVERSAMPLE,) * 2)
        self._draw = ImageDraw.Draw(self._image)

    def _points(self, ring: np.ndarray) -> list[float]:
        return ((ring - self._box[:2]) * (self._image.width / self._box.width)).ravel().tolist()

    def fill(self, rings: Sequence[np.ndarray], colour: Colour) -> None:
        if len(rings) == 1:
            self._draw.polygon(self._points(rings[0]), colour)
            return
        mask = Image.new("1", self._image.size)
        for n, ring in enumerate(rings):
            ImageDraw.Draw(mask).polygon(self._points(ring), n == 0)
        self._image.paste(colour, mask=mask)

    def outline(self, rings: Sequence[np.ndarray], colour: Colour, width: int) -> None:
        for ring in rings:
            self._draw.line(self._points(ring), colour, width)

    def finish(self) -> Image.Image:
        return self._image.reduce(_OVERSAMPLE)


class Overlay(ABC):
    """One file's objects, in frame pixels.

    Attributes:
        about: for the page: ``name``, ``title``, a ``summary``, and ``views``, the ways to colour it. A view has a
            ``title``, a ``legend`` of (text, colour), and perhaps a ``ramp``: what its ``low`` and ``high`` ends mean.
            A ``filter`` names a value from 0 to 1 by which objects can be hidden. One that is ``costly`` is
            asked what lies under the pointer only while it is shown.
    """

    about: dict[str, Any]

    @abstractmethod
    def tile(self, box: Box, view: int, least: float = 0) -> Image.Image:
        """RGBA of ``TILE_PX`` a side. With a ``filter``, it shows only the objects that reach ``least``."""

    @abstractmethod
    def at(self, point: np.ndarray) -> list[str]:
        """A line about each object at (x, y)."""


class RegionOverlay(Overlay):
    """Polygons, coloured by ``classification.name`` or by their ``p_CLASS`` measurements.

    Args:
        path: a feature collection, a list of features, or one feature.
        place: takes (N, 2) of its points (x, y) to the frame's.
    """

    def __init__(self, path: Path, place: Callable[[np.ndarray], np.ndarray]) -> None:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path}: is above {_MAX_BYTES >> 20} MiB, the limit for overlays; export fewer objects.")
        self._polygons: list[list[np.ndarray]] = []
        self._labels: list[str] = []
        self._shares: list[dict[str, float]] = []
        self._colours: dict[str, Colour] = {}
        with read_as_geojson(path):
            content = json.loads(path.read_bytes())
            for feature in content if isinstance(content, list) else content.get("features", [content]):
                self._add(feature, place)
        self._bounds = np.reshape(
            [(rings[0].min(axis=0), rings[0].max(axis=0)) for rings in self._polygons], (-1, 2, 2)
        )
        self._classes = list(dict.fromkeys(name for shares in self._shares for name in shares))
        trust, counts = path.name.endswith(".trust.geojson"), Counter(self._labels)
        labels = dict.fromkeys([*self._classes, *sorted(counts)])
        self._colours = {label: _PALETTE[n % len(_PALETTE)] for n, label in enumerate(labels)} | self._colours
        legend = [(f"{label} ({counts[label]:,})", colour) for label, colour in self._colours.items()]
        views: list[dict[str, Any]] = [{"title": "Class", "legend": legend}]
        scale = {"colours": RAMP, "low": "0", "high": "1"}
        views += [{"title": f"Probability of {name}", "legend": [], "ramp": scale} for name in self._classes]
        title = "Trust" if trust else "Classes" if self._classes else "Regions"
        empty, full = (
            ("Nothing is flagged.", "Where the stain is in doubt, and why.") if trust else ("No polygons.", "")
        )
        self.about = {"name": path.name, "title": title, "summary": full if counts else empty, "views": views}

    def _add(self, feature: Any, place: Callable[[np.ndarray], np.ndarray]) -> None:
        properties = feature.get("properties") or {}
        shares = {name[2:]: value for name, value in measurements_of(feature).items() if name.startswith("p_")}
        kind = properties.get("classification") or {}
        likeliest = max(shares, key=shares.__getitem__, default="unclassified")
        label = str(kind.get("name") or properties.get("name") or likeliest)
        for rings in polygons_of(feature):
            self._polygons.append([place(ring) for ring in rings])
            self._labels.append(label)
            self._shares.append(shares)
            if "color" in kind:
                red, green, blue = (range(256).index(value) for value in kind["color"][:3])
                self._colours[label] = red, green, blue

    def _near(self, box: Box) -> np.ndarray:
        low, high = box.points()[[0, -1]]
        return np.flatnonzero(((self._bounds[:, 0] <= high) & (self._bounds[:, 1] >= low)).all(axis=1))

    def tile(self, box: Box, view: int, least: float = 0) -> Image.Image:
        canvas, near = Canvas(box), self._near(box.grown(box.width / TILE_PX))
        if view:
            shares = np.array([self._shares[n].get(self._classes[view - 1], np.nan) for n in near])
            near, colours = near[np.isfinite(shares)], ramp(shares[np.isfinite(shares)]).tolist()
        else:
            colours = [self._colours[self._labels[n]] for n in near]
        for n, colour in zip(near, colours, strict=True):
            canvas.fill(self._polygons[n], (*colour, _FILL_ALPHA + 50 * bool(view)))
        for n, colour in zip(near, colours, strict=True):
            if not self._shares[n]:  # The borders of a grid of tiles would only hide the tissue.
                canvas.outline(self._polygons[n], (*colour, 255), 4)
        return canvas.finish()

    def at(self, point: np.ndarray) -> list[str]:
        return [
            ", ".join([self._labels[n], *(f"p({name}) {share:.2f}" for name, share in self._shares[n].items())])
            for n in self._near(Box(point[0], point[1], 0, 0))
            if holds(self._polygons[n], point)
        ]
