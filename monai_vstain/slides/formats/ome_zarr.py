"""OME-Zarr folders, of versions 0.1 to 0.5, on a local disk."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from monai_vstain.slides.base import check_decoded, decoding, import_extra
from monai_vstain.slides.choosing import CHANNEL, Choices, is_side_image
from monai_vstain.slides.ome import MICRONS_PER_UNIT, image_names
from monai_vstain.slides.stack import StackSlide
from monai_vstain.utils import InputError

_AXES = {"channel": CHANNEL, "time": "t", "space": "z"}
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
    return (y, x) if scales and y > 0 and x > 0 else None


class ZarrSlide(StackSlide):
    """One image of an OME-Zarr. A chunk that was never written has the array's fill value, as the format says."""

    format = "OME-Zarr"

    def __init__(self, choices: Choices) -> None:
        self._choices, self.name, self.files = choices, str(choices.file), (choices.file,)
        zarr = import_extra("zarr", "zarr", choices.file, "a Zarr folder")
        with decoding(self.name, ElementTree.ParseError, TypeError):
            scenes = _scenes(zarr.open(zarr.storage.LocalStore(choices.file, read_only=True), mode="r"), choices.file)
            if not scenes:
                raise InputError(f"{self.name}: is Zarr without OME's metadata; export it as OME-Zarr or OME-TIFF.")
            _, group, pyramid = scenes[choices.scene([name for name, *_ in scenes])]
            arrays = [group[level["path"]] for level in pyramid["datasets"]]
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
            self.mpp = _pixel_size(pyramid, axes)
            if CHANNEL in letters:
                self._describe_channels(_facts(group).get("omero", {}).get("channels", []), letters.index(CHANNEL))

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
        place = map(int, np.unravel_index(number, self._sizes))
        with decoding(self.name):
            pixels = self._arrays[level][(*place, slice(top, top + height), slice(left, left + width))]
        return pixels[None].astype(pixels.dtype.newbyteorder("="), copy=False)
