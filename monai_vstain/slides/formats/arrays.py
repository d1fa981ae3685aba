"""Images and volumes saved as arrays, as photoacoustic microscopes' are. A volume is projected along its depth.

- ``axes`` lists them as MATLAB's ``size`` or NumPy's ``shape`` does: ``y`` rows, ``x`` columns, ``z`` depth, ``c``
  channels, ``t`` time. An array whose first or last axis, of at most 4, holds channels needs none, except in NIfTI.
- ``variable`` picks one of a ``.mat`` file's matrices. In version 7.3, ``scan.signal`` is a struct's field.
- A 2D NIfTI image has x first, as in ITK. Its intensity scaling is applied, and its orientation is not. It has a pixel
  size where it states its units, unless that is the default of exactly 1 mm.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from monai_vstain.slides.base import Slide, check_decoded, decoding
from monai_vstain.slides.choosing import CHANNEL, Choices
from monai_vstain.slides.formats.array_files import StoredArray
from monai_vstain.slides.stack import amplitude, amplitude_type
from monai_vstain.utils import InputError

MAX_VOLUME_BYTES = 1 << 38
_MAX_PLAIN_CHANNELS = 4
_SLAB_BYTES = 1 << 25


def _axes_of(stored: StoredArray, choices: Choices) -> str:
    """A letter for each axis, and ``-`` for an unnamed one of length 1. Depth is never guessed."""
    long = [size for size in stored.shape if size != 1]
    shown, plane = " x ".join(map(str, long or stored.shape)), stored.plane
    given = (choices.take("axes") or "").lower()
    if len(long) < 2 and not given:
        raise InputError(f"{choices.file}: holds {shown or 1} values in a row, not an image; save it as a matrix.")
    usual = plane if len(long) == 2 else ""
    if len(long) == 3 and stored.format != "NIfTI":  # NIfTI's third axis is one of space.
        few = [size <= _MAX_PLAIN_CHANNELS for size in long]
        usual = CHANNEL + plane if few == [True, False, False] else plane + CHANNEL * (few == [False, False, True])
    given = given or usual
    if given != usual:
        choices.made["axes"] = given
    valid = len(set(given)) == len(given) and {"x", "y"} <= set(given) <= set("xyzct")
    if valid and len(given) == len(stored.shape):
        return given
    if valid and len(given) == len(long):
        letters = iter(given)
        return "".join("-" if size == 1 else next(letters) for size in stored.shape)
    rest = "ct"[: max(len(long) - 3, 0)]
    cause = f"which ::axes={given} does not fit" if choices.take("axes") else "and does not say which axis is depth"
    raise InputError(
        f"{choices.file}: holds {shown} values, {cause}; after its path name each axis (y rows, x columns, z depth, "
        f"c channels, t time), as ::axes={plane}z{rest} or ::axes=z{plane}{rest}."
    )


def _slabs(stored: StoredArray, spans: Sequence[range]) -> Iterator[tuple[slice, ...]]:
    """Pieces of whole chunks that cover ``spans`` in the file's order, so that nothing is unpacked twice."""
    slow_first = list(range(len(spans)))[:: -1 if stored.fortran else 1]
    steps = [min(step, len(span)) for step, span in zip(stored.chunk or [1] * len(spans), spans, strict=True)]
    for axis in reversed(slow_first):
        room = max(1, _SLAB_BYTES // (math.prod(steps) * stored.dtype.itemsize))
        steps[axis] = min(steps[axis] * room, len(spans[axis]))
    for starts in product(*(spans[axis][:: steps[axis]] for axis in slow_first)):
        corner = starts[:: -1 if stored.fortran else 1]
        yield tuple(slice(at, min(at + step, span.stop)) for at, step, span in zip(corner, steps, spans, strict=True))


class ArrayFileSlide(Slide):
    """A NIfTI, NumPy or MATLAB array. It is read once, a slab at a time, and only the 2D result is kept.

    Args:
        describe: gives the stored array, for this format.
        choices: the file, with ``axes`` where it is a volume. Depth is reduced to its largest absolute value,
            unless ``z`` picks a plane.
    """

    def __init__(self, describe: Callable[[Choices], StoredArray], choices: Choices) -> None:
        self._recipe, self.name, self.files = (describe, choices), str(choices.file), (choices.file,)
        self._stored = stored = describe(choices)
        self._pixels: np.ndarray | None = None
        self._lock = threading.Lock()
        axes = _axes_of(stored, choices)
        self._actions = [self._action(axis, size, choices) for axis, size in zip(axes, stored.shape, strict=True)]
        projected = "max" in self._actions
        self.format = stored.format + ", maximum-amplitude projection" * projected
        self.dtype = stored.dtype.newbyteorder("=")
        if self.dtype.kind == "b" or self.dtype == np.float16:
            self.dtype = np.dtype(np.uint8 if self.dtype.kind == "b" else np.float32)
        if projected and self.dtype.kind in "ifc":
            self.dtype = amplitude_type(self.dtype)
        self.levels = [(stored.shape[axes.index("y")], stored.shape[axes.index("x")])]
        channels = math.prod(size for size, act in zip(stored.shape, self._actions, strict=True) if act == "channels")
        self.check_limits(channels)
        self.channel_names, self.rgb = ("",) * channels, channels == 3 and self.dtype == np.uint8 and not projected
        check_decoded(self.name, channels * math.prod(self.shape) * self.dtype.itemsize, "the image")
        check_decoded(self.name, math.prod(stored.shape) * stored.dtype.itemsize, "the volume", MAX_VOLUME_BYTES)
        if stored.spacing_um and all(sizes := [stored.spacing_um[axes.index(axis)] for axis in "yx"]):
            self.mpp = sizes[0], sizes[1]

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return ArrayFileSlide, self._recipe

    @staticmethod
    def _action(axis: str, size: int, choices: Choices) -> int | str:
        if axis in "xy":
            return axis
        if axis == "z" and choices.take("z") is None:
            return choices.record(axis, size, "max") if size > 1 else 0
        return 0 if axis == "-" else choices.along(axis, size)

    def _load(self) -> np.ndarray:
        stored, actions = self._stored, self._actions
        projected = tuple(axis for axis, action in enumerate(actions) if action == "max")
        spans = [
            range(a, a + 1) if isinstance(a, int) else range(n) for n, a in zip(stored.shape, actions, strict=True)
        ]
        single = [axis in projected or len(span) == 1 for axis, span in enumerate(spans)]
        pixels = np.zeros([1 if one else len(span) for one, span in zip(single, spans, strict=True)], self.dtype)
        with stored.open() as values:
            for region in _slabs(stored, spans):
                slab = np.asarray(values[region])
                target = pixels[tuple(slice(None) if one else part for one, part in zip(single, region, strict=True))]
                if projected:
                    np.fmax(target, np.fmax.reduce(amplitude(slab), projected, keepdims=True), target, casting="unsafe")
                elif slab.dtype.kind == "c":
                    raise InputError(f"{self.name}: holds complex values; save their absolute value.")
                else:
                    target[...] = slab
        return np.moveaxis(pixels, [actions.index("y"), actions.index("x")], [-2, -1]).reshape(-1, *self.shape)

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        with self._lock, decoding(self.name):
            pixels = self._pixels = self._load() if self._pixels is None else self._pixels
        return pixels[:, top : top + height, left : left + width].copy()

    def close(self) -> None:
        self._pixels = None
