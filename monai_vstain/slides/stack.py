"""Slides whose channels are picked or projected from a stack of planes."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce

import numpy as np

from monai_vstain.slides.base import Slide, check_planes
from monai_vstain.slides.choosing import Choices


def amplitude_type(dtype: np.dtype) -> np.dtype:
    """The type that holds the absolute value of every value of ``dtype``."""
    return np.dtype(f"u{dtype.itemsize}") if dtype.kind == "i" else np.abs(np.zeros(1, dtype)).dtype


def amplitude(values: np.ndarray) -> np.ndarray:
    """Absolute values. That of the lowest signed integer wraps, and is right again as an unsigned one."""
    return np.abs(values).astype(amplitude_type(values.dtype), copy=False)


class StackSlide(Slide):
    """A subclass calls :meth:`_choose`, and reads single planes. Only those that are asked for are decoded."""

    _picks: np.ndarray
    _samples: int

    def _choose(
        self, choices: Choices, axes: Sequence[tuple[str, int]], dtype: np.dtype, samples: int = 1
    ) -> np.ndarray:
        """Settle the channels, unnamed so far, and their type.

        Args:
            choices: the user's.
            axes: (name, size) of each axis of the stack, slowest first.
            dtype: of the stored values.
            samples: the channels that each plane holds, such as 3 for RGB.

        Returns:
            The numbers of the planes in use, (channels, planes to project).
        """
        check_planes(self.name, math.prod(size for _, size in axes))
        self._picks, self._samples = choices.planes(axes), samples
        self.dtype = amplitude_type(dtype) if self._picks.shape[1] > 1 else dtype
        self.channel_names = ("",) * (len(self._picks) * samples)
        return self._picks

    def _name_channels(self, names: Sequence[str], axis: int, sizes: Sequence[int]) -> None:
        """Name the channels by their place along ``axis`` of the stack, if that tells them apart."""
        places = np.unravel_index(self._picks[:, 0], sizes)[axis]
        if len(names) == sizes[axis] and len(set(places)) == self.channels:
            self.channel_names = tuple(names[place].strip() for place in places)

    @abstractmethod
    def _plane(self, number: int, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        """A region of one plane, (samples, rows, columns)."""

    def _projected(self, group: int, *region: int) -> np.ndarray:
        planes = (self._plane(int(number), *region) for number in self._picks[group])
        return next(planes) if self._picks.shape[1] == 1 else reduce(np.fmax, map(amplitude, planes))

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        parts = [self._projected(group, top, left, height, width, level) for group in range(len(self._picks))]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _plane_written(self, number: int, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        """Where one plane holds data, as far as the file's index says."""
        return np.ones((height, width), bool)

    def _written(self, indices: Sequence[int], *region: int) -> np.ndarray:
        groups = sorted({index * len(self._picks) // self.channels for index in indices})
        planes = (self._plane_written(int(number), *region) for number in self._picks[groups].ravel())
        return reduce(np.logical_and, planes, super()._written(indices, *region))

    def _read_channels(self, indices: Sequence[int], *region: int) -> np.ndarray:
        if self._samples > 1 or self.channels != len(self._picks):
            return super()._read_channels(indices, *region)
        return np.concatenate([self._projected(index, *region) for index in indices])
