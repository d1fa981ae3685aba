"""Leica LIF files. liffile finds each image, and regions come straight from the file, which is not compressed."""

from __future__ import annotations

import struct
from typing import Any
from xml.etree import ElementTree

import numpy as np

from monai_vstain.slides.base import decoding, import_extra, unreadable
from monai_vstain.slides.choosing import CHANNEL, Choices
from monai_vstain.slides.stack import StackSlide
from monai_vstain.utils import InputError

_X, _Y, _EMISSION, _EXCITATION = "1", "2", "5", "9"
_AXES = {"3": "z", "4": "t", _EMISSION: CHANNEL, "6": "rotation", _EXCITATION: CHANNEL, "10": "tile", "11": "loop"}
_DESCRIPTION = "Data/Image/ImageDescription"


def _size(dimension: Any) -> int:
    return int(dimension.attrib["NumberOfElements"])


def _step_um(dimension: Any) -> float:
    """``Length`` runs from the first pixel's centre to the last one's."""
    known = dimension.get("Unit") == "m" and _size(dimension) > 1
    return float(dimension.attrib["Length"]) / (_size(dimension) - 1) * 1e6 if known else 0.0


def _dye(channel: Any) -> str:
    return channel.findtext("ChannelProperty[Key='DyeName']/Value", "").removeprefix("Leica/")


class LifSlide(StackSlide):
    """One image of a LIF file. A sweep of wavelengths becomes channels, named by them."""

    format = "LIF"

    def __init__(self, choices: Choices) -> None:
        self.path, self.name, self.files = choices.file, str(choices.file), (choices.file,)
        liffile = import_extra("liffile", "lif", self.path, "a Leica LIF file")
        with decoding(self.path, ElementTree.ParseError, struct.error, MemoryError), liffile.LifFile(self.path) as file:
            images = list(file.images)
            if not images:
                raise unreadable(self.path, "it holds no image")
            image = images[choices.scene([image.name for image in images])]
            found = image.xml_element.findall(f"{_DESCRIPTION}/Dimensions/DimensionDescription")
            dimensions = {dimension.get("DimID"): dimension for dimension in found}
            if image.is_flim or not {_X, _Y} <= set(dimensions):
                raise InputError(f"{self.path}: {image.name!r} is not an image in x and y; export one as OME-TIFF.")
            y, x = dimensions.pop(_Y), dimensions.pop(_X)
            self.levels = [(_size(y), _size(x))]
            self._strides, self._stored = (int(y.attrib["BytesInc"]), int(x.attrib["BytesInc"])), image.dtype
            self.mpp = (abs(_step_um(y)), abs(_step_um(x))) if _step_um(y) and _step_um(x) else None
            channels = image.xml_element.findall(f"{_DESCRIPTION}/Channels/ChannelDescription")
            self._lay_out(choices, channels, dimensions, image.memory_block.offset)
            room = min(image.memory_block.offset + image.memory_block.size, self.path.stat().st_size)
        self.check_limits()
        if self._offsets.max() + np.dot(np.subtract(self.shape, 1), self._strides) + self._stored.itemsize > room:
            raise unreadable(self.path, "it ends before its pixels do")

    def _lay_out(self, choices: Choices, channels: list[Any], dimensions: dict[str, Any], start: int) -> None:
        """Find where each plane starts, and name the channels."""
        coloured = sorted(channel.get("ChannelTag") for channel in channels) == ["1", "2", "3"]
        if coloured:  # Red, green and blue, which cameras store in reverse.
            channels = sorted(channels, key=lambda channel: channel.get("ChannelTag"))
        axes = [(_AXES.get(key, f"axis{key}"), _size(dimension)) for key, dimension in dimensions.items()]
        self._choose(choices, [(CHANNEL, len(channels)), *axes], self._stored)
        offsets = np.array([start + int(channel.attrib["BytesInc"]) for channel in channels])
        for dimension in dimensions.values():
            offsets = np.add.outer(offsets, np.arange(_size(dimension)) * int(dimension.attrib["BytesInc"]))
        self._offsets, self.rgb = offsets.ravel(), coloured and self.channels == 3
        self._name_channels([_dye(channel) for channel in channels], 0, offsets.shape)
        for axis, (key, dimension) in enumerate(dimensions.items(), 1):
            if key in (_EMISSION, _EXCITATION) and _step_um(dimension):
                first, step = float(dimension.attrib["Origin"]) * 1e9, _step_um(dimension) * 1e3
                self._name_channels(
                    [f"{first + n * step:.4g} nm" for n in range(_size(dimension))], axis, offsets.shape
                )

    def _plane(self, number: int, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        start = int(self._offsets[number]) + top * self._strides[0] + left * self._strides[1]
        with decoding(self.path, TypeError):
            stored = np.memmap(self.path, np.uint8, "r")
            return np.ndarray((height, width), self._stored, stored, start, self._strides)[None].copy()
