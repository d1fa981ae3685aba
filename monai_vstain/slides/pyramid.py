"""Writing a slide of any size, tile by tile, in flat memory.

Tiles are 512 px, and levels are halved until they fit one tile. JPEG is quality 90 at 4:2:0, since Bio-Formats shows
4:4:4 as pink. A TIFF's reduced levels are both SubIFDs, for OME readers, and in the main chain, for OpenSlide.

The provenance (``synthetic``, ``model``, ``software``, ``origin``, ``fingerprint``) stands under
``monai-vstain/provenance``: in an OME map annotation, a Zarr attribute, DICOM's Image Comments or a PNG text chunk.
DICOM is ``DERIVED``, and names the model as its synthesizing equipment. Of the input's metadata only the pixel size is
copied, and in an enlargement the ICC profile, which OME-Zarr gets applied instead.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import DTypeLike

from monai_vstain.slides.containers.base import TILE_PX, Container
from monai_vstain.slides.containers.ome_zarr import ZarrContainer
from monai_vstain.slides.containers.tiff import TiffContainer
from monai_vstain.utils import InputError, Unfinished, blamed_on, digest_values
from monai_vstain.utils.files import remove

COMPRESSIONS = "jpeg", "deflate"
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


def _halved(pixels: np.ndarray) -> np.ndarray:
    """The mean of each 2 x 2 of a whole tile, rounded for integers."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        import cv2  # Only writing needs it, and every command loads this module.

        return cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    rows = pixels[::2].astype(np.float32) + pixels[1::2]
    return ((rows[:, ::2] + rows[:, 1::2]) / 4 + (0 if pixels.dtype.kind == "f" else 0.5)).astype(pixels.dtype)


def _container_for(path: Path) -> type[Container]:
    if path.suffix.lower() == ".dcm":
        from monai_vstain.slides.containers.dicom import DicomContainer  # pydicom is slow to import.

        return DicomContainer
    return ZarrContainer if path.suffix.lower() == ".zarr" else TiffContainer


class PyramidWriter:
    """Writes a pyramid of 8-bit RGB or of named channels, as OME-TIFF, OME-Zarr or DICOM.

    Use it as a context manager, hand it every 512 px tile once, and call :meth:`finish`. Any order works;
    :func:`quadtree_order` keeps memory flat. Until then the data lies in ``NAME.part``, which no reader opens.

    Args:
        path: the result. One that ends in ``.zarr`` or ``.dcm`` is a folder of that format; any other is a TIFF.
        shape: (rows, columns) at full size.
        mpp: µm per pixel along (rows, columns), if known. DICOM needs it.
        compression: ``jpeg`` (quality 90, 4:2:0), or ``deflate`` for the format's lossless one. OME-Zarr and named
            channels are always lossless.
        background: the values of blank tiles; by default white for RGB, and otherwise zero.
        provenance: text stored in the metadata; ``title`` and ``description`` also become the image's own.
        fingerprint: identifies the job. A writer with the same one goes on from the last :meth:`checkpoint`.
        threads: that encode. The file does not depend on it. Above 1, leave a tile's array alone once it is given.
        channel_names: one for each channel, which may be empty; None for RGB.
        dtype: of named channels: uint8, uint16 or, but for DICOM, float32.
        icc: the ICC profile of RGB colours that are not sRGB.
        study: a DICOM file, whose patient and study a DICOM result joins.

    Example:
        >>> import tempfile
        >>> from monai_vstain.slides import open_slide
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = Path(folder, "nuclei.ome.tif")
        ...     with PyramidWriter(path, (4, 6), channel_names=["DAPI"], dtype="uint16") as writer:
        ...         writer.write(0, 0, np.full((4, 6, 1), 4000, np.uint16))
        ...         writer.finish()
        ...     open_slide(path).channel_names
        ('DAPI',)
    """

    def __init__(
        self,
        path: Path | str,
        shape: tuple[int, int],
        mpp: tuple[float, float] | None = None,
        compression: str = "jpeg",
        background: Sequence[float] | None = None,
        provenance: Mapping[str, str] | None = None,
        fingerprint: str | None = None,
        threads: int = 1,
        channel_names: Sequence[str] | None = None,
        dtype: DTypeLike = np.uint8,
        icc: bytes = b"",
        study: Path | None = None,
    ) -> None:
        if compression not in COMPRESSIONS:
            raise InputError(f"compression must be one of {', '.join(COMPRESSIONS)}, got {compression!r}.")
        self.path, self.levels, dtype, rgb = Path(path), [shape], np.dtype(dtype), channel_names is None
        if dtype not in ([np.uint8] if rgb else [np.uint8, np.uint16, np.float32]):
            raise ValueError(f"dtype must be uint8, or for named channels uint16 or float32 too; got {dtype}.")
        while max(self.levels[-1]) > TILE_PX:
            self.levels.append((math.ceil(self.levels[-1][0] / 2), math.ceil(self.levels[-1][1] / 2)))
        lossy, icc = rgb and compression == "jpeg", icc if rgb else b""
        facts = self.path, self.levels, mpp, channel_names, dtype, lossy, icc, provenance or {}, study
        self._container = container = _container_for(self.path)(*facts)
        channels = 3 if channel_names is None else len(channel_names)
        background = np.broadcast_to(255 * rgb if background is None else background, channels).tolist()
        kind = [] if rgb else [dtype.name]
        job = fingerprint and digest_values(_RESUME_VERSION, fingerprint, shape, compression, background, *kind)
        self._unfinished = Unfinished(self.path, job, spools=int(container.folder), folder=container.folder)
        self._blank = np.full((1, TILE_PX, channels), background, dtype).repeat(TILE_PX, axis=0)
        self._encoded_blank = self._encode(self._blank)
        self._blank_places = self._places(len(container.header), self._encoded_blank)
        grids = [(-(-rows // TILE_PX), -(-columns // TILE_PX)) for rows, columns in self.levels]
        self._tables = [np.zeros((*grid, *self._blank_places.shape), np.int64) for grid in grids]
        self._waiting: dict[tuple[int, ...], np.ndarray] = {}  # Reduced tiles that still lack a quarter.
        self._encoders, self._backlog = ThreadPoolExecutor(threads), 4 * (threads - 1)
        self._queue: deque[tuple[int, int, int, Future[list[bytes]]]] = deque()
        self._file: BinaryIO

    def __enter__(self) -> Self:
        (self._file,) = self._unfinished.__enter__().files
        if state := self._unfinished.state:
            self._tables = [state[f"table {level}"].reshape(table.shape) for level, table in enumerate(self._tables)]
            self._waiting = {tuple(map(int, k.split()[1:])): v for k, v in state.items() if k.startswith("waiting")}
        return self

    def __exit__(self, *error: Any) -> None:
        self._encoders.shutdown(cancel_futures=True)
        self._unfinished.__exit__(*error)

    def has(self, row: int, column: int) -> bool:
        """Whether the full-size tile at that position of the tile grid is written."""
        return bool(self._tables[0][row, column, 0, 1])

    def write(self, row: int, column: int, pixels: np.ndarray | None, halved: np.ndarray | None = None) -> None:
        """Store the tile at that position of the tile grid.

        Args:
            row: of the tile.
            column: likewise.
            pixels: (rows, columns, channels), or None for background.
            halved: the rounded mean of each 2 x 2 of those, if that is at hand.
        """
        size = min(TILE_PX, self.levels[0][0] - row * TILE_PX), min(TILE_PX, self.levels[0][1] - column * TILE_PX)
        expected, dtype = (*size, self._blank.shape[2]), self._blank.dtype
        if pixels is not None and (pixels.shape != expected or pixels.dtype != dtype):
            raise ValueError(f"tile must be {dtype} {expected}, got {pixels.dtype} {pixels.shape}.")
        with blamed_on(self.path):
            self._store(0, row, column, pixels, halved)
            self._drain(self._backlog)

    def _encode(self, pixels: np.ndarray) -> list[bytes]:
        planes = self._container.planes(pixels)
        in_rows = self._container.lossy and planes[0][0].flags.c_contiguous  # JPEG takes a window of a larger array.
        return [self._container.encode(plane if in_rows else np.ascontiguousarray(plane)) for plane in planes]

    @staticmethod
    def _places(offset: int, planes: Sequence[bytes]) -> np.ndarray:
        """The offset and length of each of a tile's planes, stored one after another."""
        lengths = np.array([len(plane) for plane in planes])
        return np.column_stack([offset + lengths.cumsum() - lengths, lengths])

    def _drain(self, backlog: int = 0) -> None:
        """Append encoded tiles in the order that they were given."""
        while len(self._queue) > backlog:
            level, row, column, encoding = self._queue[0]
            planes, offset = encoding.result(), self._file.tell()
            self._file.writelines(planes)
            self._tables[level][row, column] = self._places(offset, planes)
            self._queue.popleft()

    def _store(
        self, level: int, row: int, column: int, pixels: np.ndarray | None, halved: np.ndarray | None = None
    ) -> None:
        if not self._file.tell():
            self._file.writelines([self._container.header, *self._encoded_blank])
        if pixels is None:
            self._tables[level][row, column] = self._blank_places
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
            halved = _halved(pixels) if halved is None else halved
            top, left = row % 2 * half, column % 2 * half
            self._waiting[parent][top : top + len(halved), left : left + halved.shape[1]] = halved
        if self._tables[level][row & ~1 : (row | 1) + 1, column & ~1 : (column | 1) + 1, 0, 1].all():
            reduced, (rows, columns) = self._waiting.pop(parent, None), self.levels[level + 1]
            inside = np.s_[: rows - parent[1] * TILE_PX, : columns - parent[2] * TILE_PX]
            self._store(*parent, None if reduced is None else reduced[inside])

    def checkpoint(self) -> None:
        """Make all tiles so far survive a kill, if the writer has a fingerprint."""
        with blamed_on(self.path):
            self._drain()
            if self._container.folder:
                self._unfinished.part.mkdir(exist_ok=True)
        arrays: dict[str, Any] = {f"table {level}": table for level, table in enumerate(self._tables)}
        arrays |= {"waiting {} {} {}".format(*key): pixels for key, pixels in self._waiting.items()}
        self._unfinished.checkpoint(**arrays)

    def finish(self) -> None:
        """Write the metadata and give the result its name."""
        if missing := int((self._tables[0][..., 0, 1] == 0).sum()):
            raise ValueError(f"{self.path}: {missing} tiles were never written.")
        with blamed_on(self.path):
            self._drain()
            self._file.flush()
            if self._container.folder:
                remove(self._unfinished.part)  # An earlier run may have been stopped while it filled this.
                self._unfinished.part.mkdir()
            self._container.finish(self._file, self._tables, self._unfinished.part)
        self._unfinished.finish()
