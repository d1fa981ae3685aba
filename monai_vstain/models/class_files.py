"""A classified slide's results: tiles for QuPath, a table, a map and a summary.

- ``NAME.classes.png`` is the map, whose colours fade to pale yellow where the model is undecided.
- ``NAME.classes.geojson`` has a QuPath tile per polygon, with its class and ``p_CLASS`` measurements.
- ``NAME.classes.csv`` adds each tile's tissue share, and its nuclei's ``count``, mean ``area`` and mean ``distance``.
- ``NAME.classes.json`` has the ``label``, mean ``probabilities``, ``counts`` and ``review``, as ``predictions.csv`` has
  for every input. Without tissue, the label and probabilities are empty.
"""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from monai_vstain.slides import Slide, thumbnail
from monai_vstain.utils import all_or_nothing, write_atomically, write_csv, write_json

FORMAT_VERSION = 1
_MAP_PX, _LEGEND_PX, _LINE_PX = 1536, 360, 26
_OPACITY, _UNDECIDED = 0.6, np.array((250, 240, 170))
_FIRST_COLOURS = ((0, 130, 255), (190, 0, 170), (255, 160, 0), (0, 170, 90), (230, 40, 30), (120, 90, 40))


class ClassFiles(NamedTuple):
    """The four results of a slide. The summary is written last, and marks the slide as finished."""

    tiles: Path
    table: Path
    picture: Path
    summary: Path

    @classmethod
    def beside(cls, geojson: Path) -> ClassFiles:
        """Those that go with ``NAME.classes.geojson``."""
        return cls(geojson, *(geojson.with_suffix(suffix) for suffix in (".csv", ".png", ".json")))


def class_colours(count: int) -> np.ndarray:
    """(count, 3): blue and purple for the first two classes, as in the paper's map."""
    further = [ImageColor.getrgb(f"hsv({number * 137 % 360},70%,80%)") for number in range(len(_FIRST_COLOURS), count)]
    return np.array([*_FIRST_COLOURS, *further][:count])


def _feature(tile: Mapping[str, Any], classes: Sequence[str], colours: np.ndarray) -> dict[str, Any]:
    left, top, right, bottom = tile["x"], tile["y"], tile["x"] + tile["width"], tile["y"] + tile["height"]
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    properties = {
        "objectType": "tile",
        "classification": {"name": tile["label"], "color": colours[classes.index(tile["label"])].tolist()},
        "measurements": {f"p_{name}": tile[f"p_{name}"] for name in classes},
    }
    return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties}


def _backdrop(slide: Slide) -> np.ndarray:
    """The slide as (rows, columns) grey levels, stretched."""
    grey = thumbnail(slide, _MAP_PX).mean(axis=0)
    low, high = np.percentile(grey, [0.5, 99.5])
    return 60 + 195 * ((grey - low) / max(high - low, 1e-12)).clip(0, 1)


def _shade(chances: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """The likeliest class's colour when it is certain, fading to a neutral one where all are equally likely."""
    certainty = (chances.max() * len(chances) - 1) / (len(chances) - 1)
    return _UNDECIDED + (colours[chances.argmax()] - _UNDECIDED) * certainty


def _legend(classes: Sequence[str], colours: np.ndarray, review: bool) -> Image.Image:
    """For each class, a bar of its shades."""
    count = len(classes)
    notes = [
        f"Bars: probability from {1 / count:.2f} to 1.",
        "Grey: not classified.",
        "An estimate; not for diagnosis.",
    ]
    notes += ["REVIEW: see predictions.csv."] * review
    image = Image.new("RGB", (_LEGEND_PX, _LINE_PX * (count + len(notes))), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(15)
    for number, name in enumerate(classes):
        top = 8 + number * _LINE_PX
        for x, chances in enumerate(np.linspace(np.full(count, 1 / count), np.eye(count)[number], 100), 10):
            draw.line([x, top, x, top + 18], tuple(_shade(chances, colours).astype(int)))
        draw.text((118, top), name, "black", font)
    draw.multiline_text((10, 12 + count * _LINE_PX), "\n".join(notes), "dimgrey", font)
    return image


def class_map(
    slide: Slide, tiles: Sequence[Mapping[str, Any]], classes: Sequence[str], review: bool = False
) -> Image.Image:
    """The tiles' probabilities in colour over the slide's grey thumbnail, with a legend on its right."""
    grey, colours = _backdrop(slide), class_colours(len(classes))
    picture, (down, across) = np.repeat(grey[..., None], 3, axis=2), np.divide(grey.shape, slide.shape)
    for tile in tiles:
        colour = _shade(np.array([tile[f"p_{name}"] for name in classes]), colours)
        top, left = int(tile["y"] * down), int(tile["x"] * across)
        bottom, right = int((tile["y"] + tile["height"]) * down), int((tile["x"] + tile["width"]) * across)
        part = np.s_[top : max(bottom, top + 1), left : max(right, left + 1)]
        picture[part] = grey[part][..., None] * (1 - _OPACITY) + colour * _OPACITY
    legend = _legend(classes, colours, review)
    page = Image.new("RGB", (grey.shape[1] + legend.width, max(len(grey), legend.height)), "white")
    page.paste(Image.fromarray(np.rint(picture).astype(np.uint8)))
    page.paste(legend, (grey.shape[1], 0))
    return page


def write_class_files(
    files: ClassFiles, slide: Slide, tiles: Sequence[Mapping[str, Any]], summary: Mapping[str, Any]
) -> None:
    """Write all four, or none.

    Args:
        files: their paths.
        slide: the input, at its own size.
        tiles: each with its box in that size, its ``label`` and a ``p_CLASS`` for each class.
        summary: with the ``classes``, and any reasons for ``review``.
    """
    classes, picture = list(summary["classes"]), io.BytesIO()
    colours = class_colours(len(classes))
    class_map(slide, tiles, classes, bool(summary["review"])).save(picture, "PNG")
    features = ",\n".join(json.dumps(_feature(tile, classes, colours)) for tile in tiles)
    with all_or_nothing():
        write_atomically(files.tiles, f'{{"type":"FeatureCollection","features":[\n{features}\n]}}\n')
        if tiles:
            write_csv(files.table, tiles)
        else:
            write_atomically(files.table, "x,y,width,height,tissue,label\r\n")
        write_atomically(files.picture, picture.getbuffer())
        write_json(files.summary, {"format_version": FORMAT_VERSION, **summary})
