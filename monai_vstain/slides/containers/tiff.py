"""OME-TIFF, in a layout that no TIFF library writes.

Each plane's directory lists its reduced levels as SubIFDs, for OME readers. For RGB, the chain of next-directory
pointers runs through those same directories, for OpenSlide.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike
from tifffile import TIFF

from monai_vstain.slides.containers.base import TILE_PX, Container, jpeg
from monai_vstain.slides.ome import write_ome

_ASCII, _SHORT, _LONG, _RATIONAL, _UNDEFINED, _LONG8, _IFD8 = 2, 3, 4, 5, 7, 16, 18
_STORAGE = {_ASCII: "u1", _SHORT: "<u2", _LONG: "<u4", _RATIONAL: "<u4", _UNDEFINED: "u1", _LONG8: "<u8", _IFD8: "<u8"}
_Tags = dict[str, tuple[int, ArrayLike]]
_JPEG_TAGS: _Tags = {
    "Compression": (_SHORT, 7),
    "PhotometricInterpretation": (_SHORT, 6),
    "YCbCrSubSampling": (_SHORT, [2, 2]),
    "ReferenceBlackWhite": (_RATIONAL, [0, 1, 255, 1, 128, 1, 255, 1, 128, 1, 255, 1]),
}


def _append(file: BinaryIO, data: bytes) -> int:
    file.write(bytes(-file.tell() % 8))
    offset = file.tell()
    file.write(data)
    return offset


def _append_directory(file: BinaryIO, tags: _Tags, following: int) -> int:
    entries = []
    for name in sorted(tags, key=TIFF.TAGS.__getitem__):
        kind, values = tags[name]
        array = np.asarray(values, _STORAGE[kind])
        data = array.tobytes() if array.nbytes <= 8 else struct.pack("<Q", _append(file, array.tobytes()))
        entries.append(struct.pack("<HHQ8s", TIFF.TAGS[name], kind, array.size // (1 + (kind == _RATIONAL)), data))
    return _append(file, struct.pack("<Q", len(entries)) + b"".join(entries) + struct.pack("<Q", following))


def _per_centimetre(mpp: float) -> tuple[int, ArrayLike]:
    density = 1e4 / mpp
    return _RATIONAL, Fraction(density).limit_denominator(int(2**31 / max(density, 1))).as_integer_ratio()


class TiffContainer(Container):
    """A BigTIFF. Its header points at no directory until the end, so that no reader opens an unfinished file."""

    folder, header = False, b"II+\0\x08\0\0\0" + bytes(8)

    def encode(self, plane: np.ndarray) -> bytes:
        import imagecodecs

        if self.lossy:
            return jpeg(plane)
        predict = imagecodecs.floatpred_encode if self.dtype.kind == "f" else imagecodecs.delta_encode
        return bytes(imagecodecs.deflate_encode(predict(plane, axis=1).tobytes(), level=1))

    def _tags(self, level: int, table: np.ndarray) -> _Tags:
        mpp, samples, floats = self.mpp, 3 if self.rgb else 1, self.dtype.kind == "f"
        deflate: _Tags = {
            "Compression": (_SHORT, 8),
            "PhotometricInterpretation": (_SHORT, 2 if self.rgb else 1),
            "Predictor": (_SHORT, 3 if floats else 2),
        }
        return {
            "NewSubfileType": (_LONG, int(level > 0)),
            "ImageWidth": (_LONG, self.levels[level][1]),
            "ImageLength": (_LONG, self.levels[level][0]),
            "BitsPerSample": (_SHORT, [8 * self.dtype.itemsize] * samples),
            "SampleFormat": (_SHORT, [3 if floats else 1] * samples),
            "SamplesPerPixel": (_SHORT, samples),
            "PlanarConfiguration": (_SHORT, 1),
            "TileWidth": (_LONG, TILE_PX),
            "TileLength": (_LONG, TILE_PX),
            "TileOffsets": (_LONG8, table[..., 0]),
            "TileByteCounts": (_LONG8, table[..., 1]),
            "ResolutionUnit": (_SHORT, 3 if mpp else 1),
            "YResolution": _per_centimetre(mpp[0] * 2**level) if mpp else (_RATIONAL, [1, 1]),
            "XResolution": _per_centimetre(mpp[1] * 2**level) if mpp else (_RATIONAL, [1, 1]),
            **(_JPEG_TAGS if self.lossy else deflate),
        }

    def finish(self, tiles: BinaryIO, tables: Sequence[np.ndarray], part: Path) -> None:
        xml = write_ome(self.levels[0], self.mpp, self.provenance, self.channel_names, self.dtype.name)
        following = 0
        for plane in reversed(range(tables[0].shape[2])):
            smaller = [0]
            for level in range(len(tables) - 1, 0, -1):
                smaller.insert(0, _append_directory(tiles, self._tags(level, tables[level][:, :, plane]), smaller[0]))
            tags = self._tags(0, tables[0][:, :, plane])
            if smaller[0]:
                tags["SubIFDs"] = (_IFD8, smaller[:-1])
            if not plane:
                tags["ImageDescription"] = (_ASCII, np.frombuffer(xml + b"\0", np.uint8))
            if self.icc:
                tags["InterColorProfile"] = (_UNDEFINED, np.frombuffer(self.icc, np.uint8))
            following = _append_directory(tiles, tags, smaller[0] if self.rgb else following)
        tiles.seek(8)
        tiles.write(struct.pack("<Q", following))
