"""Reading a region of one TIFF plane. Files are opened for each read, so workers never share a file position."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import threading
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from monai_vstain.slides.base import check_decoded, per_pixel, unreadable
from monai_vstain.slides.decoded import decoded
from monai_vstain.slides.recent import RECENT
from monai_vstain.utils import InputError, blamed_on

_MAX_DIRECT_STRIP_BYTES = 1 << 22
_MAX_DIRECT_STRIP_WIDTH = 4096
_FEW_SEGMENTS = 16


class Plane:
    """(rows, columns, samples) values stored row after row, uncompressed, from ``offset`` of a file."""

    def __init__(self, path: Path, offset: int, shape: tuple[int, int, int], dtype: np.dtype) -> None:
        self.path, self.offset, self.shape, self.dtype = path, offset, shape, dtype

    def check(self) -> None:
        """Refuse a file that ends before this plane does."""
        self._check_end(self.offset + math.prod(self.shape) * self.dtype.itemsize)

    def _check_end(self, end: int) -> None:
        size = self.path.stat().st_size
        if end > size:
            raise unreadable(self.path, f"its pixels end at byte {end:,}, but the file at {size:,}")

    def read(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        with self.path.open("rb", buffering=0) as file:
            return self._read_rows(file.fileno(), top, left, height, width)

    def written(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        return np.ones((height, width), bool)

    def _read_rows(self, descriptor: int, top: int, left: int, height: int, width: int) -> np.ndarray:
        pixel = self.shape[2] * self.dtype.itemsize
        starts = (self.offset + (row * self.shape[1] + left) * pixel for row in range(top, top + height))
        data = bytearray().join([os.pread(descriptor, width * pixel, start) for start in starts])
        if len(data) != height * width * pixel:
            raise unreadable(self.path, "it ends before its pixels do")
        region = np.frombuffer(data, self.dtype).reshape(height, width, -1)
        return region.astype(self.dtype.newbyteorder("="), copy=False)

    def close(self) -> None:
        """Let go of anything that reading has built."""


class SegmentedPlane(Plane):
    """A plane of tiles or strips, each decoded when a region needs it.

    Args:
        path: the file.
        page: tifffile's page or frame.
        index: which of the page's separately stored samples this is.
        fill: the value of segments that were never written.
    """

    def __init__(self, path: Path, page: Any, index: int, fill: int) -> None:
        key = page.keyframe
        super().__init__(path, 0, key.shaped[2:], key.dtype)
        self.fill, self.decode, self.tables = fill, key.decode, page.jpegtables
        self.segment = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, key.imagewidth)
        self.across = math.ceil(self.shape[1] / self.segment[1])
        self.count = math.ceil(self.shape[0] / self.segment[0]) * self.across
        self.first = index * self.count
        self.offsets = np.array(page.dataoffsets[self.first : self.first + self.count], np.int64)
        self.lengths = np.array(page.databytecounts[self.first : self.first + self.count], np.int64)
        self.segment_bytes = math.prod(self.segment) * self.shape[2] * self.dtype.itemsize
        self._identity, self._has_gaps = object(), not self.lengths.all()

    def check(self) -> None:
        if not len(self.offsets) == len(self.lengths) == self.count:
            raise unreadable(self.path, "its table of tiles or strips is incomplete")
        self._check_end(int((self.offsets + self.lengths).max()))
        check_decoded(self.path, self.segment_bytes, "one compressed piece")

    def read(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        region = np.empty((height, width, self.shape[2]), self.dtype)
        if self._has_gaps:
            region.fill(self.fill)
        down, across = self.segment
        # A pass with a halo soon comes back to a tile, and is the last. One without, such as the survey, is not.
        soon_again = bool(top % down or left % across) or self.count <= _FEW_SEGMENTS
        with self.path.open("rb", buffering=0) as file:
            for y in range(top - top % down, top + height, down):
                for x in range(left - left % across, left + width, across):
                    index = y // down * self.across + x // across
                    if self.lengths[index]:
                        key = self._identity, index
                        decode = partial(decoded, key, partial(self._decode, file.fileno(), index), not soon_again)
                        piece = RECENT.get(key, decode) if soon_again else decode()
                        piece = piece[max(top - y, 0) : top + height - y, max(left - x, 0) : left + width - x]
                        row, column = max(y - top, 0), max(x - left, 0)
                        region[row : row + piece.shape[0], column : column + piece.shape[1]] = piece
        return region

    def written(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        return per_pixel(self.lengths.reshape(-1, self.across) > 0, self.segment, top, left, height, width)

    def _decode(self, descriptor: int, index: int) -> np.ndarray:
        data = os.pread(descriptor, int(self.lengths[index]), int(self.offsets[index]))
        try:
            return self.decode(data, self.first + index, jpegtables=self.tables)[0][0]
        except (ValueError, RuntimeError) as error:  # Each codec has a RuntimeError of its own.
            raise unreadable(self.path, error) from error


class SpooledPlane(SegmentedPlane):
    """Large compressed strips, decoded once into a temporary file: each region would decode them all again."""

    def __init__(self, path: Path, page: Any, index: int, fill: int) -> None:
        super().__init__(path, page, index, fill)
        self._spool: IO[bytes] | None = None
        self._lock = threading.Lock()

    def read(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        with self._lock:
            spool = self._spool = self._spool or self._unpack()
        return self._read_rows(spool.fileno(), top, left, height, width)

    def _unpack(self) -> IO[bytes]:
        rows, columns, step = self.shape[0], self.shape[1], self.segment[0]
        size, folder = math.prod(self.shape) * self.dtype.itemsize, tempfile.gettempdir()
        if size > shutil.disk_usage(folder).free:
            raise InputError(
                f"{self.path}: its strips unpack to {size >> 20:,} MiB, more than {folder} has free; "
                "save it as a tiled TIFF, or set TMPDIR to a larger disk."
            )
        spool = tempfile.TemporaryFile()  # noqa: SIM115
        for top in range(0, rows, step):
            strip = super().read(top, 0, min(step, rows - top), columns)
            with blamed_on(Path(folder)):
                spool.write(strip.data)
                spool.flush()
        return spool

    def close(self) -> None:
        if self._spool is not None:
            self._spool.close()
        self._spool = None


def planes_of(path: Path, page: Any, fill: int) -> list[Plane]:
    """The planes of a tifffile page: one, or one per sample where samples are stored apart."""
    key = page.keyframe
    if key.is_final and not key.is_tiled:
        return raw_planes(path, page.dataoffsets[0], key, key.shaped[0])
    strip_bytes = key.rowsperstrip * key.imagewidth * key.shaped[4] * key.dtype.itemsize
    large = strip_bytes > _MAX_DIRECT_STRIP_BYTES or key.imagewidth > _MAX_DIRECT_STRIP_WIDTH
    kind = SpooledPlane if large and not key.is_tiled else SegmentedPlane
    return [kind(path, page, index, fill) for index in range(key.shaped[0])]


def raw_planes(path: Path, offset: int, key: Any, count: int) -> list[Plane]:
    """``count`` uncompressed planes like those of the page ``key``, one after another from ``offset``."""
    dtype = key.dtype.newbyteorder(key.parent.byteorder)
    size = math.prod(key.shaped[2:]) * dtype.itemsize
    return [Plane(path, offset + index * size, key.shaped[2:], dtype) for index in range(count)]
