"""Parsing a TIFF's directories, and finding the image in it that is meant."""

from __future__ import annotations

import logging
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import tifffile

from monai_vstain.slides.base import check_planes, decoding, unreadable
from monai_vstain.slides.choosing import Choices, is_side_image
from monai_vstain.slides.ome import count_planes

_DESCRIPTION = 270


def _number_at(tiff: tifffile.TiffFile, offset: int, layout: str) -> int:
    tiff.filehandle.seek(offset)
    return int(struct.unpack(layout, tiff.filehandle.read(struct.calcsize(layout)))[0])


def _damage(tiff: tifffile.TiffFile) -> str | None:
    """What a truncated file lacks. tifffile makes do with the rest."""
    layout, first, last_link = tiff.tiff, tiff.pages.first, tiff.pages.next_page_offset
    if last_link and _number_at(tiff, last_link, layout.offsetformat):
        return "a directory lies beyond its end"
    count, start = _number_at(tiff, first.offset, layout.tagnoformat), first.offset + layout.tagnosize
    codes = (_number_at(tiff, start + index * layout.tagsize, f"{layout.byteorder}H") for index in range(count))
    if _DESCRIPTION not in first.tags and _DESCRIPTION in codes:
        return "its description lies beyond its end"
    if tiff.ome_metadata:  # tifffile makes a list of every plane that the XML claims.
        check_planes(tiff.filehandle.path, count_planes(tiff.ome_metadata))
    elif tiff.imagej_metadata and len(tiff.pages) == 1 and first.is_final:  # One directory serves all planes.
        end = first.dataoffsets[0] + tiff.imagej_metadata.get("images", 1) * first.nbytes
        if end > tiff.filehandle.size:
            return "it ends before its pixels do"
    return None if tiff.series else "it holds no image"


@contextmanager
def parse_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    """Open a TIFF's directories, and refuse a damaged file in one line, without tifffile's log."""

    def quiet(_: logging.LogRecord) -> bool:
        return False

    tifffile.logger().addFilter(quiet)
    try:
        with decoding(path, TypeError, struct.error, ElementTree.ParseError), tifffile.TiffFile(path) as tiff:
            if cause := _damage(tiff) if len(tiff.pages) else "it holds no image":
                raise unreadable(path, cause)
            yield tiff
    finally:
        tifffile.logger().removeFilter(quiet)


def _is_preview(series: Any, largest: Any) -> bool:
    """Outside OME files, a much smaller image of the same proportions is a preview, or a level that is not linked."""
    (rows, columns), (all_rows, all_columns) = series.keyframe.shaped[2:4], largest.keyframe.shaped[2:4]
    alike = abs(rows - columns * all_rows / all_columns) <= 1 + all_rows / all_columns
    smaller = rows <= all_rows // 2 + 1 and (rows, columns) != (all_rows, all_columns)
    return series is not largest and series.kind != "ome" and (series.keyframe.is_reduced or (alike and smaller))


def choose_series(tiff: tifffile.TiffFile, choices: Choices) -> Any:
    """The file's one scene, or the chosen one. A label or macro image is never it, however large."""
    scans = [series for series in tiff.series if not is_side_image(series.name)] or tiff.series
    largest = max(scans, key=lambda series: series.keyframe.imagelength * series.keyframe.imagewidth)
    scenes = [series for series in scans if not _is_preview(series, largest)]
    return scenes[choices.scene([series.name for series in scenes])]
