"""Writing an RGB slide of any size, tile by tile, in flat memory."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from PIL import Image

from monai_vstain.slides.bigtiff import COMPRESSIONS, HEADER, write_directories
from monai_vstain.slides.ome import write_ome
from monai_vstain.utils import InputError, Unfinished, blamed_on, digest_values

TILE_PX = 512
_RESUME_VERSION = 1
_QUEUED = -1


def quadtree_order(rows: int, columns: int) -> Iterator[tuple[int, int]]:
    """Every (row, column) of a grid, so that each aligned 2 x 2, 4 x 4, ... group is finished before the next."""

    def visit(row: int, column: int, side: int) -> Iterator[tuple[int, int]]:
        if row >= rows or column >= columns:
            return
        if side == 1:
            yield row, column
            return
        for down, across in np.ndindex(2, 2):
            yield from visit(row + down * side // 2, column + across * side // 2, side // 2)

    return visit(0, 0, 1 << (max(rows, columns) - 1).bit_length())


def _filled_out(pixels: np.ndarray, side: int) -> np.ndarray:
    """Repeating the edge keeps JPEG and the halving from bleeding padding into the image."""
    if pixels.shape[:2] == (side, side):
        return pixels
    return np.pad(pixels, [(0, side - pixels.shape[0]), (0, side - pixels.shape[1]), (0, 0)], "edge")


class PyramidWriter:
    """Writes an 8-bit RGB pyramid as an OME-TIFF that OpenSlide, tifffile and Bio-Formats all open.

    Use it as a context manager, hand it every 512 px tile once, and call :meth:`finish`. Any order works;
    :func:`quadtree_order` keeps memory flat. Until then the data lies in ``NAME.part``, which no reader opens.

    Args:
        path: the file to make.
        shape: (rows, columns) at full size.
        mpp: µm per pixel along (rows, columns), if known.
        compression: ``jpeg`` (quality 90, 4:2:0) or ``deflate`` (lossless).
        background: the colour of blank tiles, which are stored once.
        provenance: text stored in the metadata; ``title`` and ``description`` also become the image's own.
        fingerprint: identifies the job. A writer with the same one goes on from the last :meth:`checkpoint`.
        threads: that encode. The file does not depend on it. Above 1, leave a tile's array alone once it is given.
    """

    def __init__(
        self,
        path: Path | str,
        shape: tuple[int, int],
        mpp: tuple[float, float] | None = None,
        compression: str = "jpeg",
        background: Sequence[int] = (255, 255, 255),
        provenance: Mapping[str, str] | None = None,
        fingerprint: str | None = None,
        threads: int = 1,
    ) -> None:
        if compression not in COMPRESSIONS:
            raise InputError(f"compression must be one of {', '.join(COMPRESSIONS)}, got {compression!r}.")
        self.path, self.mpp, self.compression, self.provenance = Path(path), mpp, compression, provenance or {}
        self.levels = [shape]
        while max(self.levels[-1]) > TILE_PX:
            self.levels.append((math.ceil(self.levels[-1][0] / 2), math.ceil(self.levels[-1][1] / 2)))
        job = fingerprint and digest_values(_RESUME_VERSION, fingerprint, shape, compression, list(background))
        self._unfinished = Unfinished(self.path, job)
        self._blank = np.full((TILE_PX, TILE_PX, 3), background, np.uint8)
        self._encoded_blank = self._encode(self._blank)
        self._tables = [np.zeros((-(-r // TILE_PX), -(-c // TILE_PX), 2), np.int64) for r, c in self.levels]
        self._waiting: dict[tuple[int, ...], np.ndarray] = {}  # Reduced tiles that still lack a quarter.
        self._encoders, self._backlog = ThreadPoolExecutor(threads), 4 * (threads - 1)
        self._queue: deque[tuple[int, int, int, Future[bytes]]] = deque()
        self._file: BinaryIO

    def __enter__(self) -> Self:
        (self._file,) = self._unfinished.__enter__().files
        if state := self._unfinished.state:
            self._tables = [state[f"table {level}"] for level in range(len(self.levels))]
            self._waiting = {tuple(map(int, k.split()[1:])): v for k, v in state.items() if k.startswith("waiting")}
        return self

    def __exit__(self, *error: Any) -> None:
        self._encoders.shutdown(cancel_futures=True)
        self._unfinished.__exit__(*error)

    def has(self, row: int, column: int) -> bool:
        """Whether the full-size tile at that position of the tile grid is written."""
        return bool(self._tables[0][row, column, 1])

    def write(self, row: int, column: int, pixels: np.ndarray | None, halved: np.ndarray | None = None) -> None:
        """Store the tile at that position of the tile grid.

        Args:
            row: of the tile.
            column: likewise.
            pixels: (rows, columns, 3) uint8, or None for background.
            halved: the rounded mean of each 2 x 2 of those, if that is at hand.
        """
        expected = (min(TILE_PX, self.levels[0][0] - row * TILE_PX), min(TILE_PX, self.levels[0][1] - column * TILE_PX))
        if pixels is not None and (pixels.shape != (*expected, 3) or pixels.dtype != np.uint8):
            raise ValueError(f"tile must be uint8 {(*expected, 3)}, got {pixels.dtype} {pixels.shape}.")
        with blamed_on(self.path):
            self._store(0, row, column, pixels, halved)
            self._drain(self._backlog)

    def _drain(self, backlog: int = 0) -> None:
        """Append encoded tiles in the order that they were given."""
        while len(self._queue) > backlog:
            level, row, column, encoding = self._queue[0]
            data, offset = encoding.result(), self._file.tell()
            self._file.write(data)
            self._tables[level][row, column] = offset, len(data)
            self._queue.popleft()

    def _store(
        self, level: int, row: int, column: int, pixels: np.ndarray | None, halved: np.ndarray | None = None
    ) -> None:
        if not self._file.tell():
            self._file.write(HEADER + self._encoded_blank)
        if pixels is None:
            self._tables[level][row, column] = len(HEADER), len(self._encoded_blank)
        else:
            pixels = _filled_out(pixels, TILE_PX)
            self._tables[level][row, column] = _QUEUED
            self._queue.append((level, row, column, self._encoders.submit(self._encode, pixels)))
        if level + 1 == len(self.levels):
            return
        parent, half = (level + 1, row // 2, column // 2), TILE_PX // 2
        if pixels is not None:
            if parent not in self._waiting:
                self._waiting[parent] = self._blank.copy()
            halved = np.asarray(Image.fromarray(pixels).reduce(2)) if halved is None else halved
            top, left = row % 2 * half, column % 2 * half
            self._waiting[parent][top : top + len(halved), left : left + halved.shape[1]] = halved
        if self._tables[level][row & ~1 : (row | 1) + 1, column & ~1 : (column | 1) + 1, 1].all():
            reduced, (rows, columns) = self._waiting.pop(parent, None), self.levels[level + 1]
            inside = np.s_[: rows - parent[1] * TILE_PX, : columns - parent[2] * TILE_PX]
            self._store(*parent, None if reduced is None else reduced[inside])

    def _encode(self, pixels: np.ndarray) -> bytes:
        import imagecodecs

        pixels = np.ascontiguousarray(pixels)
        if self.compression == "jpeg":
            return bytes(imagecodecs.jpeg8_encode(pixels, level=90, outcolorspace="YCbCr", subsampling="420"))
        return bytes(imagecodecs.deflate_encode(imagecodecs.delta_encode(pixels, axis=1).tobytes(), level=1))

    def checkpoint(self) -> None:
        """Make all tiles so far survive a kill, if the writer has a fingerprint."""
        with blamed_on(self.path):
            self._drain()
        arrays: dict[str, Any] = {f"table {level}": table for level, table in enumerate(self._tables)}
        arrays |= {"waiting {} {} {}".format(*key): pixels for key, pixels in self._waiting.items()}
        self._unfinished.checkpoint(**arrays)

    def finish(self) -> None:
        """Write the directories and give the file its name."""
        if missing := int((self._tables[0][..., 1] == 0).sum()):
            raise ValueError(f"{self.path}: {missing} tiles were never written.")
        description = write_ome(self.levels[0], self.mpp, self.provenance)
        with blamed_on(self.path):
            self._drain()
            write_directories(self._file, self.levels, self._tables, TILE_PX, self.compression, self.mpp, description)
        self._unfinished.finish()
