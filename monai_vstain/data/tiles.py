"""The square tiles that a classifier sees, and the labels that a manifest gives them.

Tiles lie side by side over the image, or over each region. A region's class overrides the row's ``label``, unless it
ends in ``*``. A tile is left out if it has 20% tissue or less, if under half of it lies in its class, or if over a
tenth lies in another class or an excluded area. A last strip of up to a quarter tile is not classified.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monai_vstain.data.classes import class_key
from monai_vstain.data.geojson import Shape, read_shapes
from monai_vstain.data.manifest import Row
from monai_vstain.slides import TissueMask
from monai_vstain.slides.window import Window
from monai_vstain.utils import InputError

MIN_TISSUE = 0.2
"""A tile with this share of tissue, or less, is left out."""
_MIN_INSIDE, _MAX_FOREIGN = 0.5, 0.1
_OUTSIDE, _EXCLUDED = -1, -2

Edges = tuple[int, int, int, int]
"""Top, left, bottom and right; the last two lie just outside."""


class Tile(NamedTuple):
    """One tile, in pixels of the model's grid.

    Attributes:
        seen: what the network sees: a whole field, unless the image is smaller.
        cell: what the result stands for. Cells do not overlap; at an edge, ``seen`` reaches back over a neighbour.
        tissue: the share of tissue in ``seen``.
        label: its class as the user spelled it, if it has one.
    """

    seen: Edges
    cell: Edges
    tissue: float
    label: str = ""


@dataclass
class Case:
    """A manifest's row with its labelled tiles.

    Attributes:
        row: where it comes from.
        tiles: at least one.
        labels: (tiles,) their classes, by number.
        sources: the images that it has: any of ``label_free``, ``virtual`` and ``real``.
        step: pixels of the input file per pixel of the model's grid, along (rows, columns).
        fold: the one whose network never saw its patient; None if none did.
    """

    row: Row
    tiles: list[Tile]
    labels: np.ndarray
    sources: tuple[str, ...]
    step: tuple[float, float]
    fold: int | None = None


def file_box(cell: Edges, step: Sequence[float]) -> dict[str, int]:
    """A cell's ``x``, ``y``, ``width`` and ``height`` in the input file's full-size pixels."""
    top, left, bottom, right = (round(edge * step[index % 2]) for index, edge in enumerate(cell))
    return {"x": left, "y": top, "width": right - left, "height": bottom - top}


def _spans(
    start: int, stop: int, least: int, most: int, side: int
) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """Along one axis, what each tile sees and stands for. A last strip of up to a quarter field is left out."""
    for edge in range(start, max(stop - side // 4, start + 1), side):
        end = min(edge + side, stop)
        first = end - side if stop - start >= side else (start + stop - side) // 2
        first = max(min(first, most - side), least)
        yield (first, min(first + side, most)), (edge, end)


def lay_tiles(mask: TissueMask, shape: Sequence[int], side: int, box: Edges | None = None) -> list[Tile]:
    """The tiles of ``side`` px over a slide, or over ``box`` in it, row by row, that hold enough tissue.

    A blank margin round the picture gets none.
    """
    picture = mask.picture(shape)
    part = picture.overlap(Window(*box)) if box else picture
    if mask.frame and not min(part.size):
        return []
    spans = itertools.product(*(_spans(part[n], part[n + 2], picture[n], picture[n + 2], side) for n in (0, 1)))
    tiles = []
    for (rows, down), (columns, across) in spans:
        share = mask.share((rows[0], columns[0]), (rows[1] - rows[0], columns[1] - columns[0]))
        if share > MIN_TISSUE:
            tiles.append(
                Tile((rows[0], columns[0], rows[1], columns[1]), (down[0], across[0], down[1], across[1]), share)
            )
    return tiles


def _label_of(shape: Shape, default: str) -> str:
    """QuPath ends the classes that only mark an area, such as ``Region*``, with an asterisk."""
    return shape.label if shape.label.strip() and not shape.label.endswith("*") else default


def _annotations(row: Row) -> list[Shape]:
    shapes = read_shapes(row.paths("regions")[0]) if row.get("regions") else []
    return [shape for shape in shapes if not shape.detection]


def labels_of(row: Row) -> list[str]:
    """The classes that a row names: those of its regions, or else its ``label``. No image is opened."""
    drawn = [_label_of(shape, row.get("label")) for shape in _annotations(row) if not shape.excluding]
    labels = [label for label in drawn or [row.get("label")] if label]
    if not labels:
        raise InputError("has no label; fill in its label column, or give its regions a class in QuPath.")
    return labels


def tiles_in_regions(
    row: Row, mask: TissueMask, shape: Sequence[int], side: int, step: Sequence[float], by_class: bool = True
) -> list[Tile]:
    """The tiles of a row's regions, or of its whole image, each with its region's class or else the row's label.

    Tiles are laid over each region. One is kept if at least half of it lies in its class, and at most a tenth in
    another class or an excluded area. A region drawn inside another holds there.

    Args:
        row: with any of ``label`` and ``regions``.
        mask: the slide's tissue.
        shape: the slide's, on the model's grid.
        side: of a tile there.
        step: pixels of the input file per pixel of that grid.
        by_class: otherwise regions only include and exclude, and tiles get no label.
    """
    shapes, default = _annotations(row), row.get("label") * by_class
    regions = [(drawn, _label_of(drawn, default) * by_class) for drawn in shapes if not drawn.excluding]
    numbers = {key: n for n, key in enumerate({class_key(label) for _, label in regions} or {class_key(default)})}
    owner = np.full(mask.cells.shape, _OUTSIDE if regions else 0, np.int32)
    regions.sort(key=lambda region: -np.ptp(np.concatenate(region[0].rings), axis=0).prod())
    marks = [(drawn, numbers[class_key(label)]) for drawn, label in regions]
    for drawn, number in [*marks, *((drawn, _EXCLUDED) for drawn in shapes if drawn.excluding)]:
        part, inside = drawn.cells((0, 0), owner.shape, np.multiply(mask.cell_px, step).tolist())
        owner[part][inside] = number

    tiles: dict[Edges, Tile] = {}
    boxes = [(_bounds(drawn, shape, step), label) for drawn, label in regions]
    for box, label in boxes or [((0, 0, shape[0], shape[1]), default)]:
        for tile in lay_tiles(mask, shape, side, box) if label or not by_class else ():
            top, left, bottom, right = np.rint(np.divide(tile.seen, np.tile(mask.cell_px, 2))).astype(int)
            under = owner[top : max(bottom, top + 1), left : max(right, left + 1)]
            own = under == numbers[class_key(label)]
            if own.mean() >= _MIN_INSIDE and (~own & (under != _OUTSIDE)).mean() <= _MAX_FOREIGN:
                tiles.setdefault(tile.seen, tile._replace(label=label))
    return list(tiles.values())


def _bounds(drawn: Shape, shape: Sequence[int], step: Sequence[float]) -> Edges:
    points = np.concatenate(drawn.rings) / step
    (top, left), (bottom, right) = np.rint([points.min(axis=0), points.max(axis=0)]).clip(0, shape).astype(int).tolist()
    return top, left, bottom, right
