"""OME-Zarr 0.5: lossless, with a chunk for each tile and channel, in shards of 8 x 8."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from monai_vstain.slides.base import ArraySlide, import_extra
from monai_vstain.slides.containers.base import TILE_PX, Container, stored_tile, synced
from monai_vstain.slides.icc import in_srgb
from monai_vstain.slides.ome import PROVENANCE_KEY

_SHARD_TILES, _ZSTD_LEVEL = 8, 1
_RGB = {"Red": "FF0000", "Green": "00FF00", "Blue": "0000FF"}
_COLOURS = "0000FF", "00FF00", "FF0000", "FF00FF", "00FFFF", "FFFF00"


class ZarrContainer(Container):
    """zarr describes the arrays. The chunks are encoded already, so they are copied into their shards."""

    def __init__(self, *facts: Any) -> None:
        super().__init__(*facts)
        self._zarr = import_extra("zarr", "zarr", self.path, "OME-Zarr", "write .ome.tif")

    def planes(self, tile: np.ndarray) -> list[np.ndarray]:
        """The format has no place for an ICC profile, so that is applied."""
        if not self.icc:
            return list(tile.transpose(2, 0, 1))
        colours = ArraySlide(tile.transpose(2, 0, 1))
        colours.icc = self.icc
        return list(in_srgb(colours).read())

    def encode(self, plane: np.ndarray) -> bytes:
        import imagecodecs

        return bytes(imagecodecs.zstd_encode(plane.tobytes(), level=_ZSTD_LEVEL))

    def finish(self, tiles: BinaryIO, tables: Sequence[np.ndarray], part: Path) -> None:
        zarr = self._zarr
        for level, (shape, table) in enumerate(zip(self.levels, tables, strict=True)):
            down, across = (min(count, _SHARD_TILES) for count in table.shape[:2])
            array = zarr.create_array(
                part / str(level),
                shape=(table.shape[2], *shape),
                dtype=self.dtype,
                chunks=(1, TILE_PX, TILE_PX),
                shards=(1, down * TILE_PX, across * TILE_PX),
                compressors=zarr.codecs.ZstdCodec(level=_ZSTD_LEVEL),
                dimension_names=tuple("cyx"),
            )
            for channel, row, column in np.ndindex(
                array.shape[0], -(-len(table) // down), -(-table.shape[1] // across)
            ):
                key = array.metadata.encode_chunk_key((channel, row, column))
                inside = table[row * down : (row + 1) * down, column * across : (column + 1) * across, channel]
                _write_shard(part / str(level) / key, tiles, inside, (down, across))
        facts = {"version": "0.5", "multiscales": [self._pyramid()], "omero": self._display(tiles, tables[-1][0, 0])}
        zarr.create_group(part, attributes={"ome": facts, PROVENANCE_KEY: dict(self.provenance)})

    def _pyramid(self) -> dict[str, Any]:
        size, unit = np.array(self.mpp or (1.0, 1.0)), {"unit": "micrometer"} if self.mpp else {}
        datasets = [
            {
                "path": str(level),
                "coordinateTransformations": [
                    {"type": "scale", "scale": [1.0, *(size * 2**level).tolist()]},
                    # Coordinates are those of pixels' centres.
                    {"type": "translation", "translation": [0.0, *(size * (2**level - 1) / 2).tolist()]},
                ],
            }
            for level in range(len(self.levels))
        ]
        axes = [{"name": "c", "type": "channel"}, *({"name": name, "type": "space", **unit} for name in "yx")]
        return {"name": self.provenance.get("title", "Image"), "axes": axes, "datasets": datasets, "type": "mean"}

    def _display(self, tiles: BinaryIO, smallest: np.ndarray) -> dict[str, Any]:
        """Each channel's name and colour, and the range of its values in the smallest level."""
        import imagecodecs

        named = _RGB.items() if self.channel_names is None else zip(self.channel_names, itertools.cycle(_COLOURS))
        channels = []
        for (name, colour), place in zip(named, smallest, strict=True):
            values = np.frombuffer(imagecodecs.zstd_decode(stored_tile(tiles, *place)), self.dtype)
            low, high = (0, 255) if self.rgb else (float(values.min()), float(values.max()))
            limits = (low, high) if self.dtype.kind == "f" else (0, np.iinfo(self.dtype).max)
            window = {"min": limits[0], "max": limits[1], "start": low, "end": high}
            channels.append({"label": name, "color": colour, "active": True, "window": window})
        return {"channels": channels, "rdefs": {"model": "color"}}


def _write_shard(path: Path, tiles: BinaryIO, table: np.ndarray, grid: tuple[int, int]) -> None:
    """The chunks, with the blank one only once, and then their index with its checksum."""
    import google_crc32c

    index, copied = np.full((*grid, 2), 2**64 - 1, "<u8"), dict[int, int]()
    with synced(path) as file:
        for cell in np.ndindex(table.shape[:2]):
            offset, length = table[cell].tolist()
            if offset not in copied:
                copied[offset] = file.tell()
                file.write(stored_tile(tiles, offset, length))
            index[cell] = copied[offset], length
        file.write(index.tobytes() + google_crc32c.value(index.tobytes()).to_bytes(4, "little"))
