"""OME-Zarr folders, of versions 0.1 to 0.5, on a local disk."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from monai_vstain.slides.base import check_decoded, decoding, import_extra, per_pixel, plausible_mpp
from monai_vstain.slides.choosing import CHANNEL, Choices, is_side_image
from monai_vstain.slides.ome import MICRONS_PER_UNIT, PROVENANCE_KEY, image_names
from monai_vstain.slides.stack import StackSlide
from monai_vstain.utils import InputError

_AXES = {"channel": CHANNEL, "time": "t", "space": "z"}
_MAX_CHUNKS = 4_000_000
_PLAIN_NAME = re.compile(r"channel.*|[rgb]?|red|green|blue", re.IGNORECASE)


def is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (".zgroup", ".zarray", "zarr.json"))


def _facts(group: Any) -> dict[str, Any]:
    """Version 0.5 moved the attributes under ``ome``."""
    return dict(group.attrs.get("ome", group.attrs))


def _scenes(root: Any, folder: Path) -> list[tuple[str, Any, dict[str, Any]]]:
    """The name, group and pyramid of each image: its own, a plate's fields, or those that bioformats2raw numbered."""
    facts = _facts(root)
    if "multiscales" in facts:
        return [(pyramid.get("name") or "", root, pyramid) for pyramid in facts["multiscales"]]
    if "plate" in facts or "well" in facts:
        wells = [f"{well['path']}/" for well in facts["plate"]["wells"]] if "plate" in facts else [""]
        paths = [w + field["path"] for w in wells for field in _facts(root[w] if w else root)["well"]["images"]]
        return [(path.replace("/", "-"), root[path], _facts(root[path])["multiscales"][0]) for path in paths]
    if "bioformats2raw.layout" not in facts:
        return []
    xml = folder / "OME" / "METADATA.ome.xml"
    names = dict(enumerate(image_names(xml.read_bytes()))) if xml.is_file() else {}
    numbers = sorted(int(path.name) for path in folder.iterdir() if path.name.isdecimal())
    found = [(number, root[str(number)], _facts(root[str(number)])["multiscales"][0]) for number in numbers]
    scenes = [(names.get(number) or pyramid.get("name") or "", group, pyramid) for number, group, pyramid in found]
    return [scene for scene in scenes if not is_side_image(scene[0])] if len(scenes) > 1 else scenes


def _pixel_size(pyramid: dict[str, Any], axes: list[dict[str, str]]) -> tuple[float, float] | None:
    steps = [
        *pyramid["datasets"][0].get("coordinateTransformations", ()),
        *pyramid.get("coordinateTransformations", ()),
    ]
    scales = [step["scale"] for step in steps if "scale" in step]
    y, x = (
        math.prod(scale[n] for scale in scales) * MICRONS_PER_UNIT.get(axes[n].get("unit", ""), 0) for n in (-2, -1)
    )
    return plausible_mpp((y, x)) if scales else None


def _folder_of(array: Any) -> Path:
    return Path(array.store.root, array.path)


def _with_true_separator(array: Any) -> Any:
    """Version 0.2 nests chunks in folders, and was written before Zarr had a key to say so."""
    if getattr(array.metadata, "dimension_separator", "/") == "/":
        return array
    with os.scandir(_folder_of(array)) as entries:
        first = next((entry for entry in entries if entry.name[0].isdecimal()), None)
    if first is None or not first.is_dir():
        return array
    metadata = dataclasses.replace(array.metadata, dimension_separator="/")
    return type(array)(type(array.async_array)(metadata, array.store_path))


def _stored_blocks(array: Any, place: tuple[int, ...]) -> np.ndarray:
    """Which chunks, or shards, of the plane at ``place`` have a file."""
    block, folder = array.shards or array.chunks, _folder_of(array)
    plane = [index // size for index, size in zip(place, block, strict=False)]
    grid = [math.ceil(side / size) for side, size in zip(array.shape[-2:], block[-2:], strict=True)]
    keys = (array.metadata.encode_chunk_key((*plane, *cell)) for cell in np.ndindex(*grid))
    return np.reshape([os.path.exists(f"{folder}/{key}") for key in keys], grid)


class ZarrSlide(StackSlide):
    """One image of an OME-Zarr. An absent chunk reads as the array's fill value, and counts as not written."""

    format = "OME-Zarr"

    def __init__(self, choices: Choices) -> None:
        self._choices, self.name, self.files = choices, str(choices.file), (choices.file,)
        zarr = import_extra("zarr", "zarr", choices.file, "a Zarr folder")
        with decoding(self.name, ElementTree.ParseError, TypeError):
            scenes = _scenes(zarr.open(zarr.storage.LocalStore(choices.file, read_only=True), mode="r"), choices.file)
            if not scenes:
                raise InputError(f"{self.name}: is Zarr without OME's metadata; export it as OME-Zarr or OME-TIFF.")
            _, group, pyramid = scenes[choices.scene([name for name, *_ in scenes])]
            arrays = [_with_true_separator(group[level["path"]]) for level in pyramid["datasets"]]
            axes = [{"name": axis} if isinstance(axis, str) else axis for axis in pyramid.get("axes", "tczyx")]
            if [axis["name"].lower() for axis in axes[-2:]] != ["y", "x"] or len(axes) != arrays[0].ndim:
                raise InputError(f"{self.name}: its last two axes are not y and x; export it as OME-TIFF.")
            self._sizes = arrays[0].shape[:-2]
            self._arrays = [array for array in arrays if array.shape[:-2] == self._sizes]  # Some levels halve z too.
            self.levels = [array.shape[-2:] for array in self._arrays]
            letters = [_AXES.get(axis.get("type", ""), axis["name"].lower()) for axis in axes[:-2]]
            self._choose(choices, list(zip(letters, self._sizes, strict=True)), arrays[0].dtype.newbyteorder("="))
            self.check_limits()
            check_decoded(self.name, max(math.prod(a.chunks) * a.dtype.itemsize for a in self._arrays), "one chunk")
            if (count := math.prod(self.shape / self._block(0)) * self._picks.size) > _MAX_CHUNKS:
                raise InputError(
                    f"{self.name}: has {count:,.0f} chunks, above the limit of {_MAX_CHUNKS:,}; use larger ones."
                )
            self.mpp, self.provenance = _pixel_size(pyramid, axes), dict(group.attrs.get(PROVENANCE_KEY, {}))
            if CHANNEL in letters:
                self._describe_channels(_facts(group).get("omero", {}).get("channels", []), letters.index(CHANNEL))
        self._stored = [{int(n): _stored_blocks(a, self._place(n)) for n in self._picks.flat} for a in self._arrays]
        if self.rgb:  # A false-colour picture may leave a component out altogether.
            used = [number for number, blocks in self._stored[0].items() if blocks.any()]
            for stored in self._stored:
                stored |= {number: np.ones_like(stored[number]) for number in stored if used and number not in used}
        whole = [level for level in range(len(self.levels)) if not level or self._covers_full_size(level)]
        self._arrays, self._stored = [self._arrays[n] for n in whole], [self._stored[n] for n in whole]
        self.levels = [self.levels[n] for n in whole]

    def _place(self, number: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(number, self._sizes)))

    def _block(self, level: int) -> np.ndarray:
        """The (rows, columns) that one file holds."""
        return np.array((self._arrays[level].shards or self._arrays[level].chunks)[-2:])

    def _covers_full_size(self, level: int) -> bool:
        """Whether a reduced level has data wherever the full size has. That of a broken-off copy does not."""
        block = self._block(level) * self.downsample(level) / self._block(0)
        return all(
            per_pixel(self._stored[level][number], block, 0, 0, *full.shape)[full].all()
            for number, full in self._stored[0].items()
        )

    def _plane_written(self, number: int, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        return per_pixel(self._stored[0][number], self._block(0) / self.downsample(level), top, left, height, width)

    def __reduce__(self) -> tuple[type, tuple[Choices]]:
        return ZarrSlide, (self._choices,)

    def _describe_channels(self, channels: list[dict[str, Any]], axis: int) -> None:
        """The format has no mark for RGB: it is three 8-bit channels that have no other names or colours."""
        names = [str(channel.get("label") or "") for channel in channels]
        colours = [str(channel.get("color", "")).upper() for channel in channels]
        plain = all(map(_PLAIN_NAME.fullmatch, names))
        three = self.channels == self._sizes[axis] == 3 and self.dtype == np.uint8
        self.rgb = three and plain and colours in ([], ["FF0000", "00FF00", "0000FF"])
        if not self.rgb:
            self._name_channels(names, axis, self._sizes)

    def _plane(self, number: int, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        with decoding(self.name):
            pixels = self._arrays[level][(*self._place(number), slice(top, top + height), slice(left, left + width))]
        return pixels[None].astype(pixels.dtype.newbyteorder("="), copy=False)
