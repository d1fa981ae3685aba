"""Nikon ND2 files, through the nd2 package."""

from __future__ import annotations

import math
import struct
import threading
from functools import partial
from typing import Any

import numpy as np

from monai_vstain.slides.base import check_decoded, decoding, import_extra, plausible_mpp
from monai_vstain.slides.choosing import CHANNEL, Choices
from monai_vstain.slides.formats.handles import Handle
from monai_vstain.slides.stack import StackSlide

_ERRORS = struct.error, TypeError, AssertionError


class _Frames:
    """An open file that keeps its last frame, since a compressed one is decoded whole."""

    def __init__(self, file: Any) -> None:
        self.file, self._lock = file, threading.Lock()
        self._last: dict[int, np.ndarray] = {}

    def crop(self, frame: int, shape: tuple[int, ...], region: tuple[Any, ...]) -> np.ndarray:
        with self._lock:
            if frame not in self._last:
                self._last = {frame: self.file.read_frame(frame).reshape(shape)}
            return self._last[frame][region].copy()

    def __del__(self) -> None:
        self._last = {}  # An uncompressed frame is a view of the mapped file.
        self.file.close()


class Nd2Slide(StackSlide):
    """One stage position of an ND2 file, which is chosen as a scene."""

    format = "ND2"

    def __init__(self, choices: Choices) -> None:
        self._choices, self.name, self.files = choices, str(choices.file), (choices.file,)
        open_ = partial(import_extra("nd2", "nd2", choices.file, "a Nikon ND2 file").ND2File, choices.file)
        self._frames = Handle(lambda: _Frames(open_()))
        with decoding(self.name, *_ERRORS), open_() as file:
            sizes = dict(file.sizes)
            self.levels = [(sizes.pop("Y", 1), sizes.pop("X", 1))]
            samples, channels = sizes.pop("S", 1), sizes.pop("C", 1)
            loops = [loop for loop in file.experiment if loop.type == "XYPosLoop"]
            places = [point.name or "" for loop in loops for point in loop.parameters.points]
            scene = choices.scene(places if len(places) == sizes.get("P") else [""] * sizes.get("P", 1))
            frames = np.arange(math.prod(sizes.values())).reshape(list(sizes.values()))
            self._numbers = frames[tuple(scene if axis == "P" else slice(None) for axis in sizes)].ravel()
            axes = [*((axis.lower(), size) for axis, size in sizes.items() if axis != "P"), (CHANNEL, channels)]
            self._choose(choices, axes, file.dtype, samples)
            self._shape, self.rgb = (channels, *self.shape, samples), samples == self.channels == 3
            self.check_limits()
            if file.is_legacy or file.attributes.compressionType:
                check_decoded(self.name, math.prod(self._shape) * file.dtype.itemsize, "one compressed frame")
            described = getattr(file.metadata, "channels", None) or []
            self._name_channels([item.channel.name for item in described], len(axes) - 1, [size for _, size in axes])
            if described and all(described[0].volume.axesCalibrated[:2]):  # Otherwise the library says 1 µm.
                self.mpp = plausible_mpp((file.voxel_size().y, file.voxel_size().x))

    def __reduce__(self) -> tuple[type, tuple[Choices]]:
        return Nd2Slide, (self._choices,)

    def _plane(self, number: int, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        frame, channel = divmod(number, self._shape[0])
        region = np.s_[channel, top : top + height, left : left + width, ::-1]  # Colour is stored blue first.
        with decoding(self.name, *_ERRORS):
            return self._frames().crop(int(self._numbers[frame]), self._shape, region).transpose(2, 0, 1)

    def close(self) -> None:
        self._frames.drop()
