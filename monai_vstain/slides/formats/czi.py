"""Zeiss CZI files, through Zeiss's pylibCZIrw."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from monai_vstain.slides.base import check_decoded, decoding, import_extra
from monai_vstain.slides.choosing import CHANNEL, Choices
from monai_vstain.slides.formats.handles import Handle
from monai_vstain.slides.stack import StackSlide
from monai_vstain.utils import InputError

_AXES = {
    "C": CHANNEL,
    "T": "t",
    "Z": "z",
    "R": "rotation",
    "I": "illumination",
    "H": "phase",
    "V": "view",
    "B": "block",
}
_PIXEL_TYPES = {
    "Gray8": ("u1", 1),
    "Gray16": ("u2", 1),
    "Gray32Float": ("f4", 1),
    "Bgr24": ("u1", 3),
    "Bgr48": ("u2", 3),
    "Bgr96Float": ("f4", 3),
}
_CACHE_BYTES = 64 << 20


class _Tile(NamedTuple):
    place: dict[str, int]
    box: tuple[int, int, int, int]
    pixels: int
    reduction: int
    pixel_type: str


def _tiles_by_scene(reader: Any) -> dict[int | None, list[_Tile]]:
    scenes = defaultdict(list)

    def note(_: int, tile: Any) -> bool:
        place, area, size = tile.coordinate.to_dict(), tile.logicalRect, tile.physicalSize
        box = area.y, area.x, area.y + area.h, area.x + area.w
        reduction = round(max(area.w, area.h) / max(size.w, size.h, 1))
        scenes[place.get("S")].append(_Tile(place, box, size.w * size.h, reduction, tile.pixelType.name))
        return True

    reader.enumerate_subblocks(note)
    return scenes


def _open(path: Path) -> Any:
    czi = import_extra("pylibCZIrw.czi", "czi", path, "a Zeiss CZI file")
    return czi.CziReader(str(path), cache_options=czi.CacheOptions(max_memory_usage=_CACHE_BYTES))


class CziSlide(StackSlide):
    """One scene of a CZI file. A mosaic's tiles lie where the file places them, without blending."""

    format = "CZI"

    def __init__(self, choices: Choices) -> None:
        self._choices, self.name, self.files = choices, str(choices.file), (choices.file,)
        self._open = Handle(partial(_open, choices.file))
        with decoding(self.name, ElementTree.ParseError):
            scenes, root = _tiles_by_scene(self._open()), ElementTree.fromstring(self._open().raw_metadata)
            dimensions = "Metadata/Information/Image/Dimensions"
            names = {item.get("Index"): item.get("Name", "") for item in root.findall(f"{dimensions}/S/Scenes/Scene")}
            numbers = sorted(scenes, key=lambda number: number or 0)
            self._scene = numbers[choices.scene([names.get(str(number), "") for number in numbers])]
            self._lay_out(scenes[self._scene])
            channels = [item.get("Name", "") for item in root.findall(f"{dimensions}/Channels/Channel")]
            present = [channels[number] for number in self._places["C"] if 0 <= number < len(channels)]
            self._name_channels(present, 0, self._sizes)
            y, x = (float(root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") or 0) for axis in "YX")
        self.mpp = (y * 1e6, x * 1e6) if y > 0 and x > 0 else None
        self.close()

    def __reduce__(self) -> tuple[type, tuple[Choices]]:
        return CziSlide, (self._choices,)

    def _lay_out(self, tiles: list[_Tile]) -> None:
        """Take the planes, size and levels from the scene's own tiles: scenes differ, and numbers may have gaps."""
        kinds = {tile.pixel_type for tile in tiles}
        if len(kinds) > 1 or not kinds <= set(_PIXEL_TYPES):
            raise InputError(f"{self.name}: holds pixels of {' and '.join(sorted(kinds))}; export it as OME-TIFF.")
        self._pixel_type = kinds.pop()
        dtype, samples = np.dtype(_PIXEL_TYPES[self._pixel_type][0]), _PIXEL_TYPES[self._pixel_type][1]
        check_decoded(self.name, max(tile.pixels for tile in tiles) * samples * dtype.itemsize, "one tile")
        self._places = {letter: sorted({tile.place.get(letter, 0) for tile in tiles}) for letter in _AXES}
        self._sizes = [len(places) for places in self._places.values()]
        self._choose(self._choices, list(zip(_AXES.values(), self._sizes, strict=True)), dtype, samples)
        self.rgb = samples == self.channels == 3
        self._reductions = sorted({tile.reduction for tile in tiles} - {0} | {1})
        boxes = np.array([tile.box for tile in tiles if tile.reduction <= 1] or [(0, 0, 0, 0)])
        self._origin = boxes[:, :2].min(axis=0).tolist()
        self._boxes = np.unique(boxes, axis=0) - self._origin * 2
        rows, columns = (boxes[:, 2:].max(axis=0) - self._origin).tolist()
        self.levels = [(math.ceil(rows / step), math.ceil(columns / step)) for step in self._reductions]
        self.check_limits()

    def downsample(self, level: int) -> float:
        return self._reductions[level]

    def _plane(self, number: int, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        indices, step = np.unravel_index(number, self._sizes), self._reductions[level]
        plane = {letter: places[index] for (letter, places), index in zip(self._places.items(), indices, strict=True)}
        area = self._origin[1] + left * step, self._origin[0] + top * step, width * step, height * step
        zoom = math.ceil(2**24 / step) / 2**24  # Rounded up, since the library rounds the size that it gives down.
        with decoding(self.name):
            pixels = self._open().read(area, plane, self._scene, zoom, self._pixel_type, (self.fill / 255,) * 3)
        return pixels[:height, :width, ::-1].transpose(2, 0, 1).copy()

    def _plane_written(self, number: int, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        written, boxes = np.zeros((height, width), bool), self._boxes / self._reductions[level] - (top, left) * 2
        boxes = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).clip(0, (height, width) * 2).astype(int)
        for y, x, bottom, right in boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]:
            written[y:bottom, x:right] = True
        return written

    def close(self) -> None:
        self._open.drop()
