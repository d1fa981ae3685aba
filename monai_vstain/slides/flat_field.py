"""Correcting uneven illumination with a picture of an empty or uniform field.

Each channel is multiplied by the flat field's mean over its value. The value type stays, so integers saturate, and no
dark frame is subtracted. After the last of several channel files, a flat field serves them all. After a folder or
manifest, its path is relative to the working folder. ``flat.tif::repeat=yes`` serves a grid of such fields without
overlap; correct overlapping tiles before they are stitched.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence

import numpy as np

from monai_vstain.slides.base import Slide, check_decoded
from monai_vstain.slides.channels import match_channels
from monai_vstain.slides.views import SlideView
from monai_vstain.utils import InputError

_DEAD_LEVEL, _MAX_DEAD_SHARE = 0.05, 0.001
_KEPT = 4
_gains: dict[object, np.ndarray] = {}
"""The latest few, by flat field. A training set's thousand images share one, and so must not each hold it."""
_lock = threading.Lock()


def _measure_gain(flat: Slide) -> np.ndarray:
    with flat:
        values = flat.read().astype(np.float32)
    mean = values.mean(axis=(1, 2), keepdims=True, dtype=np.float64).astype(np.float32)
    dead = values <= _DEAD_LEVEL * mean
    if (mean <= 0).any() or dead.mean(axis=(1, 2)).max() > _MAX_DEAD_SHARE:
        raise InputError(f"{flat.name}: has black areas, unlike a flat field; image an evenly lit, empty field.")
    return mean / np.where(dead, mean, values)


def require_flat_field(slide: Slide, unlike: str = "the model learned from images with one") -> None:
    """Refuse a file whose shading is not known to be corrected, where that of others is."""
    if slide.files and not slide.flat_fielded:
        raise InputError(
            f"{slide.name}: has no flat field, but {unlike}; add ::flat_field=FILE after its path, "
            "or ::flat_field=done if its shading needs no correction."
        )


class FlatFieldSlide(SlideView):
    """``source`` times the mean of ``flat`` over ``flat``, per channel. The type stays, so integers saturate.

    Args:
        source: the shaded image.
        flat: of the same size, with the same channels or one for all. Its few dead pixels correct nothing.
        repeat: ``source`` is a grid of such fields, side by side from its top left corner.
    """

    def __init__(self, source: Slide, flat: Slide, repeat: bool = False) -> None:
        super().__init__(source)
        if flat.shape != source.shape and not repeat:
            raise InputError(
                f"{flat.name}: is {flat.shape[1]} x {flat.shape[0]} px, but {source.name} is {source.shape[1]} x "
                f"{source.shape[0]}; give a flat field of that size, or add ::repeat=yes after its path if the image "
                "is a grid of such fields with no overlap."
            )
        advice = "give a flat field with those channels, or with one for all"
        self.flat = (
            flat if flat.channels == 1 else match_channels(flat, source.channel_names, source.name, None, advice)
        )
        size = self.flat.channels * math.prod(flat.shape) * 4
        check_decoded(flat.name, size, "this flat field", way_out="give that of one camera field")
        self.files, self.choices = (*source.files, *flat.files), f"{source.choices} flat {flat.choices}"
        self._key = flat.choices, source.channel_names, *((f.resolve(), f.stat().st_mtime_ns) for f in flat.files)
        self._own = None if flat.files else _measure_gain(self.flat)
        self.flat_fielded = True
        self._gain()

    def _gain(self) -> np.ndarray:
        if self._own is not None:
            return self._own
        with _lock:
            gain = _gains[self._key] = _gains.pop(self._key) if self._key in _gains else _measure_gain(self.flat)
            if len(_gains) > _KEPT:
                del _gains[next(iter(_gains))]
        return gain

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        return self._read_channels(range(self.channels), top, left, height, width, level)

    def _read_channels(self, indices: Sequence[int], *region: int) -> np.ndarray:
        (top, left, height, width, level), gain = region, self._gain()
        rows, columns = (
            ((np.arange(start, start + count) + 0.5) * self.downsample(level)).astype(int).clip(max=whole - 1) % side
            for start, count, whole, side in zip((top, left), (height, width), self.shape, gain.shape[1:], strict=True)
        )
        gain = gain[np.ix_(list(indices) if len(gain) > 1 else [0], rows, columns)]
        values = self.source._read_channels(indices, *region) * gain
        if self.dtype.kind != "f":
            values = np.rint(values).clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        return values.astype(self.dtype)
