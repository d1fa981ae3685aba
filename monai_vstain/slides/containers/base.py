"""What a file format must do for :class:`PyramidWriter`."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

TILE_PX = 512


@dataclass
class Container(ABC):
    """Encodes tiles, which the writer appends to one file, and in the end makes the slide of them.

    Attributes:
        path: the result, for messages.
        levels: (rows, columns) of each level, each half the one before.
        mpp: µm per full-size pixel along (rows, columns), if known.
        channel_names: None for 8-bit RGB.
        dtype: of the values.
        lossy: whether JPEG may be used.
        icc: the profile of RGB colours; empty for sRGB.
        provenance: text for the metadata.
        study: a DICOM file whose patient and study the result joins.
    """

    path: Path
    levels: Sequence[tuple[int, int]]
    mpp: tuple[float, float] | None
    channel_names: Sequence[str] | None
    dtype: np.dtype
    lossy: bool
    icc: bytes
    provenance: Mapping[str, str]
    study: Path | None

    folder = True
    """Whether the result is a folder. Otherwise the file of tiles itself becomes the result."""
    header = b""
    """What the file of tiles starts with."""

    @property
    def rgb(self) -> bool:
        return self.channel_names is None

    def planes(self, tile: np.ndarray) -> list[np.ndarray]:
        """The parts of a (rows, columns, channels) tile that are stored apart: RGB as one, or else each channel."""
        return [tile] if self.rgb else list(tile.transpose(2, 0, 1))

    @abstractmethod
    def encode(self, plane: np.ndarray) -> bytes:
        """The bytes of one part from :meth:`planes`. It is contiguous, or with ``lossy`` its rows are."""

    @abstractmethod
    def finish(self, tiles: BinaryIO, tables: Sequence[np.ndarray], part: Path) -> None:
        """Complete the result at ``part``.

        Args:
            tiles: the file of tiles, flushed and positioned at its end.
            tables: for each level, (tile rows, tile columns, planes, 2): offsets and lengths in that file.
            part: the result's place until it is published; an empty folder, if it is one.
        """


def jpeg(pixels: np.ndarray) -> bytes:
    """RGB at quality 90 and 4:2:0. Bio-Formats shows 4:4:4 as pink."""
    import imagecodecs

    return bytes(imagecodecs.jpeg8_encode(pixels, level=90, outcolorspace="YCbCr", subsampling="420"))


def stored_tile(tiles: BinaryIO, offset: int, length: int) -> bytes:
    return os.pread(tiles.fileno(), length, offset)


@contextmanager
def synced(path: Path) -> Iterator[BinaryIO]:
    """A new file that is on the disk once the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
