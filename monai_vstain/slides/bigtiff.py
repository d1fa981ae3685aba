"""The header and directories of our pyramid, which no TIFF library writes in this layout.

The first directory lists the reduced levels as SubIFDs, for OME readers, and the chain of next-directory pointers
runs through those same directories, for OpenSlide.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from fractions import Fraction
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike
from tifffile import TIFF

HEADER = b"II+\0\x08\0\0\0" + bytes(8)
"""A little-endian BigTIFF header that points at no directory yet, so that no reader opens an unfinished file."""

_ASCII, _SHORT, _LONG, _RATIONAL, _LONG8, _IFD8 = 2, 3, 4, 5, 16, 18
_STORAGE = {_ASCII: "u1", _SHORT: "<u2", _LONG: "<u4", _RATIONAL: "<u4", _LONG8: "<u8", _IFD8: "<u8"}
_CODEC_TAGS: dict[str, dict[str, tuple[int, ArrayLike]]] = {
    "jpeg": {
        "Compression": (_SHORT, 7),
        "PhotometricInterpretation": (_SHORT, 6),
        "YCbCrSubSampling": (_SHORT, [2, 2]),
        "ReferenceBlackWhite": (_RATIONAL, [0, 1, 255, 1, 128, 1, 255, 1, 128, 1, 255, 1]),
    },
    "deflate": {"Compression": (_SHORT, 8), "PhotometricInterpretation": (_SHORT, 2), "Predictor": (_SHORT, 2)},
}
COMPRESSIONS = tuple(_CODEC_TAGS)


def _append(file: BinaryIO, data: bytes) -> int:
    file.write(bytes(-file.tell() % 8))
    offset = file.tell()
    file.write(data)
    return offset


def _append_directory(file: BinaryIO, tags: dict[str, tuple[int, ArrayLike]], following: int) -> int:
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


def write_directories(
    file: BinaryIO,
    levels: Sequence[tuple[int, int]],
    tables: Sequence[np.ndarray],
    tile_px: int,
    compression: str,
    mpp: tuple[float, float] | None,
    description: bytes,
) -> None:
    """Append a directory per level to a file of 8-bit RGB tiles, and point the header at the first.

    Args:
        file: positioned after the last tile.
        levels: (rows, columns) of each level, each half the one before.
        tables: for each level, (tile rows, tile columns, 2): every tile's offset and length.
        tile_px: the side of the tiles.
        compression: how they were encoded.
        mpp: µm per full-size pixel along (rows, columns), if known.
        description: the OME-XML.
    """
    smaller: list[int] = []
    for level in reversed(range(len(levels))):
        tags: dict[str, tuple[int, ArrayLike]] = {
            "NewSubfileType": (_LONG, int(level > 0)),
            "ImageWidth": (_LONG, levels[level][1]),
            "ImageLength": (_LONG, levels[level][0]),
            "BitsPerSample": (_SHORT, [8, 8, 8]),
            "SamplesPerPixel": (_SHORT, 3),
            "PlanarConfiguration": (_SHORT, 1),
            "TileWidth": (_LONG, tile_px),
            "TileLength": (_LONG, tile_px),
            "TileOffsets": (_LONG8, tables[level][..., 0]),
            "TileByteCounts": (_LONG8, tables[level][..., 1]),
            "ResolutionUnit": (_SHORT, 3 if mpp else 1),
            "YResolution": _per_centimetre(mpp[0] * 2**level) if mpp else (_RATIONAL, [1, 1]),
            "XResolution": _per_centimetre(mpp[1] * 2**level) if mpp else (_RATIONAL, [1, 1]),
            **_CODEC_TAGS[compression],
        }
        if level == 0:
            tags["ImageDescription"] = (_ASCII, np.frombuffer(description + b"\0", np.uint8))
            if smaller:
                tags["SubIFDs"] = (_IFD8, smaller)
        smaller = [_append_directory(file, tags, smaller[0] if smaller else 0), *smaller]
    file.seek(8)
    file.write(struct.pack("<Q", smaller[0]))
