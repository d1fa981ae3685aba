"""A classified slide's results: tiles for QuPath, a table, a map and a summary."""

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
_OPACITY = 0.6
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


def _legend(classes: Sequence[str], colours: np.ndarray) -> Image.Image:
    lines = [f"{name}: probability 1" if len(classes) == 2 else name for name in classes]
    note = "Between them the colours mix." if len(classes) == 2 else "The paler a tile, the less certain."
    image = Image.new("RGB", (_LEGEND_PX, _LINE_PX * (len(classes) + 3)), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(15)
    for number, (line, colour) in enumerate(zip(lines, colours, strict=True)):
        draw.rectangle([10, 8 + number * _LINE_PX, 40, 26 + number * _LINE_PX], tuple(colour))
        draw.text((48, 8 + number * _LINE_PX), line, "black", font)
    text = f"{note}\nGrey: not classified.\nA model's estimate; not for diagnosis."
    draw.multiline_text((10, 12 + len(classes) * _LINE_PX), text, "dimgrey", font)
    return image


def class_map(slide: Slide, tiles: Sequence[Mapping[str, Any]], classes: Sequence[str]) -> Image.Image:
    """The tiles' probabilities in colour over the slide's grey thumbnail, with a legend on its right."""
    grey, colours = _backdrop(slide), class_colours(len(classes))
    picture, (down, across) = np.repeat(grey[..., None], 3, axis=2), np.divide(grey.shape, slide.shape)
    for tile in tiles:
        chances = np.array([tile[f"p_{name}"] for name in classes])
        two = len(classes) == 2
        colour, opacity = (
            (chances @ colours, _OPACITY) if two else (colours[chances.argmax()], _OPACITY * chances.max())
        )
        top, left = int(tile["y"] * down), int(tile["x"] * across)
        bottom, right = int((tile["y"] + tile["height"]) * down), int((tile["x"] + tile["width"]) * across)
        part = np.s_[top : max(bottom, top + 1), left : max(right, left + 1)]
        picture[part] = grey[part][..., None] * (1 - opacity) + colour * opacity
    legend = _legend(classes, colours)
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
        summary: with the ``classes``.
    """
    classes, picture = list(summary["classes"]), io.BytesIO()
    colours = class_colours(len(classes))
    class_map(slide, tiles, classes).save(picture, "PNG")
    features = ",\n".join(json.dumps(_feature(tile, classes, colours)) for tile in tiles)
    with all_or_nothing():
        write_atomically(files.tiles, f'{{"type":"FeatureCollection","features":[\n{features}\n]}}\n')
        if tiles:
            write_csv(files.table, tiles)
        else:
            write_atomically(files.table, "x,y,width,height,tissue,label\r\n")
        write_atomically(files.picture, picture.getbuffer())
        write_json(files.summary, {"format_version": FORMAT_VERSION, **summary})
