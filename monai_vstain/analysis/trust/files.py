"""A trust map's three files: the verdict, the flagged outlines and a picture."""

from __future__ import annotations

import json
import math
import re
import textwrap
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from contourpy import contour_generator
from PIL import Image, ImageDraw, ImageFont

from monai_vstain.analysis.trust.calibration import REASONS
from monai_vstain.analysis.trust.map import REVIEW_ABOVE, TrustMap
from monai_vstain.analysis.trust.quality import Expectation
from monai_vstain.slides import write_png
from monai_vstain.slides.window import Window
from monai_vstain.utils import all_or_nothing, staged_file, stored_value, write_json

FORMAT_VERSION = 1
MISSING = "missing nuclei"
_OKABE_ITO = (240, 228, 66), (86, 180, 233), (213, 94, 0), (204, 121, 167), (0, 114, 178), (0, 158, 115)
_COLOURS = dict(zip((*REASONS, MISSING), _OKABE_ITO, strict=True))
_CHUNK_CELLS = 256
_LEAST_PICTURE_PX, _MARGIN_PX, _LINE_PX = 640, 12, 22
_SHADES = 32
_BLACK, _WHITE = len(_COLOURS) * _SHADES, (len(_COLOURS) + 1) * _SHADES - 1


class TrustFiles(NamedTuple):
    """The files of one map. ``summary`` is written last, and marks the map as finished."""

    outlines: Path
    picture: Path
    summary: Path

    @classmethod
    def beside(cls, stain: Path) -> TrustFiles:
        """Those of ``NAME.stained.ome.tif``, or of a stain with any other name."""
        name = re.sub(r"(\.stained)?(\.ome)?$", "", stain.stem, count=1, flags=re.IGNORECASE)
        return cls(*(stain.with_name(f"{name}.trust.{ending}") for ending in ("geojson", "png", "json")))

    @property
    def fingerprint(self) -> str | None:
        return stored_value(self.summary, "fingerprint")

    def made_by(self, job: str | None) -> bool:
        """Whether all three exist, and have that fingerprint."""
        return job is not None and self.fingerprint == job and all(path.exists() for path in self)

    def remove(self) -> None:
        """Delete them, if they are a trust map."""
        if stored_value(self.summary, "verdict") and stored_value(self.summary, "software"):
            for path in reversed(self):
                path.unlink(missing_ok=True)

    def write(self, trust: TrustMap, provenance: Mapping[str, str], job: str | None = None) -> None:
        """Write all three or none. ``provenance`` is the stain's, and ``job`` the fingerprint."""
        about = {key: provenance.get(key) for key in ("model", "software", "origin")} | {"fingerprint": job}
        described = {"title": "Trust map", "description": "The trust map of a synthetic stain. Not for diagnosis."}
        with all_or_nothing():
            with staged_file(self.outlines) as file:
                file.write(b'{"type":"FeatureCollection","format_version":%d,"features":[' % FORMAT_VERSION)
                for index, feature in enumerate(_features(trust)):
                    file.write(f"{',' if index else ''}\n{json.dumps(feature, separators=(',', ':'))}".encode())
                file.write(b"\n]}\n")
            write_png(self.picture, _picture(trust), provenance={**provenance, **described})
            write_json(self.summary, {"format_version": FORMAT_VERSION, **_summary(trust), **about})


def _summary(trust: TrustMap) -> dict[str, Any]:
    height, width = np.divide(trust.input_shape, trust.shape).tolist()
    quality = trust.promise.quality
    return {
        "verdict": trust.verdict,
        "reason": trust.explain(),
        "input_fits": trust.input_fits,
        "input_reason": trust.input_reason,
        **(trust.promise.expected if trust.areas.any() else Expectation()).as_data(),
        **({"channels": channels} if (channels := trust.promise.channels(trust.input_fits)) else {}),
        "min_quality": trust.promise.level,
        "measured": quality and {name: value for name, value in quality.measured.items() if name != "p_real"},
        "flagged_fraction": trust.flagged_fraction,
        "flagged_by_reason": trust.fractions,
        "review_above": REVIEW_ABOVE,
        "tissue_px": round(int(trust.areas.sum()) * width * height),
        "cell_px": [trust.cell_px * width, trust.cell_px * height],
        "input_size": trust.input_shape[::-1],
    }


def _classes(trust: TrustMap) -> np.ndarray:
    """Each cell's index in ``_COLOURS``, or one beyond. A flag goes before the hint at missing nuclei."""
    return trust.reason + ((trust.reason == len(REASONS)) & ~trust.missing)


def _polygons(cells: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> Iterator[list[list[list[float]]]]:
    """The rings of each patch of true ``cells``, whose edges lie at ``xs`` and ``ys``.

    Each cell is sampled just inside its four corners. An outline then follows the cells' edges but cuts each corner
    by a quarter pixel, so that no ring touches itself where cells meet diagonally, which QuPath would call invalid.
    """
    x, y = (np.add.outer(edges, [-0.25, 0.25]).ravel() for edges in (xs, ys))
    inside = np.pad(cells.repeat(2, axis=0).repeat(2, axis=1), 1)
    patches = contour_generator(x, y, inside, fill_type="OuterOffset").filled(0.501, 2)
    for points, offsets in zip(*patches, strict=True):
        yield [_corners(ring.round(2) + 0.0) for ring in np.split(points, offsets[1:-1])]


def _corners(ring: np.ndarray) -> list[list[float]]:
    heading = np.sign(np.diff(ring, axis=0))
    corners = ring[:-1][(heading != np.roll(heading, 1, axis=0)).any(axis=1)].tolist()
    return [*corners, corners[0]]


def _features(trust: TrustMap) -> Iterator[dict[str, Any]]:
    ys, xs = (
        np.append(np.arange(0, side, trust.cell_px), side) * stored / side
        for side, stored in zip(trust.shape, trust.input_shape, strict=True)
    )
    whole, classes = Window(0, 0, len(ys) - 1, len(xs) - 1), _classes(trust)
    for index, name in enumerate(_COLOURS):
        properties = {"objectType": "annotation", "classification": {"name": name, "color": _COLOURS[name]}}
        for part in whole.split(_CHUNK_CELLS):
            if (cells := classes[part.within(whole)] == index).any():
                for rings in _polygons(cells, xs[part.left : part.right + 1], ys[part.top : part.bottom + 1]):
                    geometry = {"type": "Polygon", "coordinates": rings}
                    yield {"type": "Feature", "geometry": geometry, "properties": properties}


@cache
def _palette() -> bytes:
    """32 shades under each class's tint, 32 of grey, and the legend's colours. It saves eight times as fast as RGB."""
    tint = np.array([0.55] * len(REASONS) + [0.3, 0])[:, None, None]
    shades = (1 - tint) * np.linspace(0, 255, _SHADES)[:, None] + tint * np.array([*_OKABE_ITO, (0, 0, 0)])[:, None]
    return np.vstack([*shades, _OKABE_ITO]).astype(np.uint8).tobytes()


def _tinted(trust: TrustMap) -> Image.Image:
    """The overview under the flags' colours. Where a pixel holds several cells, any flag among them shows."""
    zoom = max(1, _LEAST_PICTURE_PX // 2 // max(trust.preview.shape))
    grey = trust.preview.repeat(zoom, axis=0).repeat(zoom, axis=1)
    reason = _classes(trust)
    for axis, length in enumerate(grey.shape):
        reason = np.minimum.reduceat(reason, np.arange(length) * trust.preview_px // (zoom * trust.cell_px), axis)
    return Image.fromarray(reason * _SHADES + grey // (256 // _SHADES))


@lru_cache(4096)
def _lettered(word: str) -> Image.Image:
    """With a space after it. Drawing text takes longer than staining a small tile, and the words recur."""
    font = ImageFont.load_default(15)
    image = Image.new("L", (round(font.getlength(f"{word} ")), _LINE_PX), _WHITE)
    ImageDraw.Draw(image).text((0, 0), word, _BLACK, font)
    return image


def _picture(trust: TrustMap) -> Image.Image:
    def write(text: str, left: int, top: int) -> int:
        for word in map(_lettered, text.split()):
            page.paste(word, (left, top))
            left += word.width
        return left

    overview = _tinted(trust)
    width = max(overview.width, _LEAST_PICTURE_PX)
    lines = textwrap.wrap(f"{trust.verdict.upper()}: {trust.explain()}", math.floor(width / 8))
    lines.append("Trust map of a synthetic stain, over its input. Tissue without a flag can still be wrong.")
    legend = _MARGIN_PX + len(lines) * _LINE_PX
    top = legend + _LINE_PX + _MARGIN_PX
    page = Image.new("L", (width + 2 * _MARGIN_PX, top + overview.height + _MARGIN_PX), _WHITE)
    page.paste(overview, (_MARGIN_PX, top))
    for index, line in enumerate(lines):
        write(line, _MARGIN_PX, _MARGIN_PX + index * _LINE_PX)
    left = _MARGIN_PX
    for colour, name in enumerate(_COLOURS, _WHITE + 1):
        page.paste(colour, (left, legend + 2, left + 15, legend + 17))
        left = write(name, left + 20, legend) + 12
    page.putpalette(_palette())
    return page
