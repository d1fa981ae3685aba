"""Saving a moved slide, or a field of one, with its values and pixel size."""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile

from monai_vstain.registration.deformation import Deformation
from monai_vstain.registration.warping import WarpedSlide
from monai_vstain.slides import TILE_PX, ChannelView, PyramidWriter, Slide, quadtree_order
from monai_vstain.utils import InputError, progress_bar, staged_file

_TIFF_TILE_PX = 256


def _tiles(slide: Slide) -> Iterator[np.ndarray]:
    """In TIFF's order: colour interleaved, other channels one after another."""
    for part in [slide] if slide.rgb else [ChannelView(slide, [index]) for index in range(slide.channels)]:
        for top in range(0, slide.shape[0], _TIFF_TILE_PX):
            for left in range(0, slide.shape[1], _TIFF_TILE_PX):
                yield np.moveaxis(part.read((top, left), (_TIFF_TILE_PX, _TIFF_TILE_PX)), 0, -1)


def write_lossless(file: BinaryIO, levels: list[Slide]) -> None:
    """Write a tiled OME-TIFF of any type and channels, from one slide for each level."""
    full = levels[0]
    metadata: dict[str, Any] = {"axes": "YXS" if full.rgb else "CYX"}
    if full.mpp:
        metadata |= {"PhysicalSizeY": full.mpp[0], "PhysicalSizeX": full.mpp[1]}
    if all(full.channel_names) and not full.rgb:
        metadata["Channel"] = {"Name": list(full.channel_names)}
    with tifffile.TiffWriter(file, bigtiff=True, ome=True) as tiff:
        for level in levels:
            role: dict[str, Any] = (
                {"subifds": len(levels) - 1, "metadata": metadata} if level is full else {"subfiletype": 1}
            )
            tiff.write(
                _tiles(level),
                shape=(*level.shape, 3) if full.rgb else (full.channels, *level.shape),
                dtype=full.dtype,
                photometric="rgb" if full.rgb else "minisblack",
                tile=(_TIFF_TILE_PX, _TIFF_TILE_PX),
                compression="deflate",
                compressionargs={"level": 1},
                predictor=full.dtype.kind != "f" and full.dtype.itemsize <= 4,
                iccprofile=full.icc if full.rgb and full.icc else None,
                maxworkers=1,
                **role,
            )


def _write_colour(path: Path, moved: Slide, compression: str, progress: bool) -> None:
    grid = math.ceil(moved.shape[0] / TILE_PX), math.ceil(moved.shape[1] / TILE_PX)

    def read(tile: tuple[int, int]) -> np.ndarray:
        location = np.multiply(tile, TILE_PX)
        size = np.minimum(TILE_PX, moved.shape - location)
        return np.moveaxis(moved.read(location.tolist(), size.tolist()), 0, -1)

    provenance = {key: text for key, text in moved.provenance.items() if key != "fingerprint"}
    order = quadtree_order(*grid)
    with (
        PyramidWriter(path, moved.shape, moved.mpp, compression, provenance=provenance, icc=moved.icc) as writer,
        ThreadPoolExecutor(4) as pool,
        progress_bar(progress, total=math.prod(grid), unit="tile") as bar,
    ):
        while tiles := list(islice(order, 16)):
            for tile, pixels in zip(tiles, pool.map(read, tiles), strict=True):
                writer.write(*tile, pixels)
            bar.update(len(tiles))
        writer.finish()


def is_plain_colour(slide: Slide) -> bool:
    return slide.rgb and slide.dtype == np.uint8


def check_compression(moving: Slide, compression: str | None) -> None:
    if compression == "jpeg" and not is_plain_colour(moving):
        raise InputError(f"{moving.name}: is not 8-bit colour, which JPEG needs; leave --compression out.")


def write_moved(
    path: Path,
    fixed: Slide,
    moving: Slide,
    matrix: np.ndarray,
    compression: str | None = None,
    progress: bool = False,
    deformation: Deformation | None = None,
) -> None:
    """Write ``moving`` on the grid of ``fixed`` as a pyramid, in flat memory.

    8-bit colour is JPEG unless ``compression`` is ``deflate``. Anything else keeps its type and channels, losslessly.
    """
    check_compression(moving, compression)
    moved = WarpedSlide(moving, matrix, fixed.shape, fixed.mpp, deformation)
    if is_plain_colour(moving):
        _write_colour(path, moved, compression or "jpeg", progress)
        return
    levels: list[Slide] = [moved]
    while max(levels[-1].shape) > TILE_PX:
        rows, columns = (math.ceil(side / 2) for side in levels[-1].shape)
        levels.append(WarpedSlide(moving, matrix, (rows, columns), None, deformation, 2 ** len(levels)))
    with staged_file(path) as file:
        write_lossless(file, levels)
