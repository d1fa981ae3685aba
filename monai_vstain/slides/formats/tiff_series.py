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


@contextmanager
def parse_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    """Open a TIFF's directories. tifffile only logs much of the damage that it meets; here it is an error."""
    complaints: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        if "invalid page offset" in record.getMessage() or "corrupted" in record.getMessage():
            complaints.append("a directory lies beyond its end")
        return False

    tifffile.logger().addFilter(note)
    try:
        with decoding(path, TypeError, struct.error, ElementTree.ParseError), tifffile.TiffFile(path) as tiff:
            if len(tiff.pages) and tiff.ome_metadata:  # tifffile makes a list of every plane that the XML claims.
                check_planes(path, count_planes(tiff.ome_metadata))
            if not tiff.series or complaints:
                raise unreadable(path, complaints[0] if complaints else "it holds no image")
            yield tiff
    finally:
        tifffile.logger().removeFilter(note)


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
