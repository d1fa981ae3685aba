"""Plain, OME, ImageJ and QPTIFF files, with their values exactly as stored."""

from __future__ import annotations

import logging
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from monai_vstain.slides.base import MAX_CHANNELS, Slide, flatten_alpha, mpp_from_density, unreadable
from monai_vstain.slides.ome import MICRONS_PER_UNIT, OmeFacts, read_ome
from monai_vstain.slides.tiff_planes import Plane, planes_of, raw_planes
from monai_vstain.utils import InputError

_EXTRA_IMAGES = ("thumbnail", "label", "macro", "overview", "map")
_AXIS_NAMES = {"Z": "z-planes", "T": "time points", "R": "regions", "M": "unstitched tiles"}
_RESOLUTION_UNITS = {RESUNIT.INCH: 25400.0, RESUNIT.CENTIMETER: 1e4, RESUNIT.MILLIMETER: 1e3, RESUNIT.MICROMETER: 1.0}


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
        with tifffile.TiffFile(path) as tiff:
            if not tiff.series or complaints:
                raise unreadable(path, complaints[0] if complaints else "it holds no image")
            yield tiff
    except InputError:
        raise
    except (ValueError, LookupError, RuntimeError, TypeError, struct.error, ElementTree.ParseError) as error:
        raise unreadable(path, error) from error
    finally:
        tifffile.logger().removeFilter(note)


def _main_series(path: Path, tiff: tifffile.TiffFile) -> Any:
    largest = max(tiff.series, key=lambda series: series.keyframe.imagelength * series.keyframe.imagewidth)
    for other in tiff.series:
        # Outside OME files, a smaller image is a preview or a level that tifffile did not link.
        rival = other.kind == "ome" or other.keyframe.shaped[2:4] == largest.keyframe.shaped[2:4]
        if other is not largest and rival and not other.name.lower().startswith(_EXTRA_IMAGES):
            raise InputError(f"{path}: holds several images or scenes; export the one to use as its own file.")
    return largest


def _tagged_mpp(tiff: Any, key: Any) -> tuple[float, float] | None:
    if "XResolution" not in key.tags or "YResolution" not in key.tags:
        return None
    x, y = (top / bottom if bottom else 0 for top, bottom in (key.tags[f"{a}Resolution"].value for a in "XY"))
    imagej_unit = MICRONS_PER_UNIT.get(str((tiff.imagej_metadata or {}).get("unit")))
    if imagej_unit and x and y:
        return imagej_unit / y, imagej_unit / x
    unit = _RESOLUTION_UNITS.get(key.resolutionunit)
    return mpp_from_density(y, x, unit) if unit else None


class TiffSlide(Slide):
    """A TIFF file, or the several files of one OME-TIFF."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        with parse_tiff(path) as tiff:
            series = _main_series(path, tiff)
            key = series.keyframe
            ome = read_ome(tiff.ome_metadata, series.name) if tiff.ome_metadata else None
            self.format = {"ome": "OME-TIFF", "imagej": "ImageJ TIFF", "qpi": "QPTIFF"}.get(series.kind, "TIFF")
            self.dtype = np.dtype(np.uint8) if key.dtype == bool else key.dtype
            self.rgb = key.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and key.samplesperpixel <= 4
            stored = self._count_channels(series, ome)
            # tifffile saves a (rows, columns, channels) array as one narrow page for each row.
            self._by_rows = series.ndim == 3 and key.imagewidth <= 8 and stored > max(key.imagewidth, 8)
            self.channel_names = ("",) * (key.imagewidth if self._by_rows else stored)
            self.levels = [series.shape[:2]] if self._by_rows else [n.keyframe.shaped[2:4] for n in series.levels]
            self.check_limits()

            self._planes = [self._planes_of(level) for level in series.levels]
            self.files = tuple(dict.fromkeys([path, *(plane.path for plane in self._planes[0])]))
            self.mpp = (ome.mpp if ome else None) or _tagged_mpp(tiff, key)
            self.provenance = ome.provenance if ome else {}
            self._interpret(key, values_are_intensities=tiff.is_imagej or ome is not None)
            names = ome.channel_names if ome else _other_names(tiff, series)
            if len(names) == self.channels:
                self.channel_names = names

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return TiffSlide, (self.path,)

    def _count_channels(self, series: Any, ome: OmeFacts | None) -> int:
        for axis, size in zip(series.axes, series.shape, strict=True):
            if axis not in "YXCSIQ" and size > 1:
                raise InputError(
                    f"{self.path}: holds {size} {_AXIS_NAMES.get(axis, f'planes along {axis}')}; "
                    "export one plane or a projection, or save them as channels if that is what they are."
                )
        count = math.prod(size for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YX")
        if ome and (count < ome.values or any(page is None for page in series.pages)):
            raise InputError(
                f"{self.path}: some of its {ome.values} channels are missing; "
                "put all files of this OME-TIFF in one folder under their first names, or copy it again."
            )
        return count

    def _planes_of(self, level: Any) -> list[Plane]:
        key = level.keyframe
        if level.dataoffset is not None and not key.is_tiled:  # Large ImageJ files have one directory for all planes.
            count = level.size // math.prod(key.shaped[2:])
            planes = raw_planes(self._file_of(key), level.dataoffset, key, count)
        else:
            fill = self.fill if key.samplesperpixel == 3 else 0
            planes = [plane for page in level.pages for plane in planes_of(self._file_of(page), page, fill)]
        for plane in planes:
            plane.check()
        return planes

    def _file_of(self, page: Any) -> Path:
        return Path(page.parent.filehandle.path)

    def _interpret(self, key: Any, values_are_intensities: bool) -> None:
        """Settle how stored values become channels: palette, inversion and transparency."""
        decoded_to_rgb = key.photometric == PHOTOMETRIC.YCBCR and key.compression == COMPRESSION.JPEG
        if key.photometric > PHOTOMETRIC.PALETTE and not decoded_to_rgb:
            raise InputError(f"{self.path}: is not stored as grey or RGB; convert it to one of those.")
        self._white = 2**key.bitspersample - 1 if key.photometric == PHOTOMETRIC.MINISWHITE else None
        self._palette: np.ndarray | None = None
        self._alpha: int | None = None
        if key.photometric == PHOTOMETRIC.PALETTE and not values_are_intensities and self.channels == 1:
            palette = (key.colormap >> 8 if key.colormap.max() > 255 else key.colormap).astype(np.uint8)
            self.rgb, self.dtype = bool((palette != palette[0]).any()), palette.dtype
            self._palette = palette if self.rgb else palette[:1]
            self.channel_names = ("",) * len(self._palette)
        elif self._has_alpha(key):
            self._alpha, self.channel_names = key.extrasamples[0], self.channel_names[:-1]
        self.rgb = self.rgb and self.channels == 3

    def _has_alpha(self, key: Any) -> bool:
        """Writers tag any fourth channel as alpha. Real alpha is opaque somewhere, and mostly all or nothing."""
        tagged = key.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        if not tagged or self.dtype != np.uint8 or self.channels != key.samplesperpixel:
            return False
        last = self._planes[-1][-1]
        rows, columns, _ = last.shape
        lines = np.unique(np.linspace(0, rows - 1, 16).astype(int))
        alpha = np.concatenate([last.read(int(row), 0, 1, columns)[..., -1] for row in lines])
        return bool((alpha == 255).any() and np.isin(alpha, (0, 255)).mean() > 0.9)

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        if self._by_rows:
            rows = [plane.read(left, 0, width, self.channels) for plane in self._planes[0][top : top + height]]
            return np.stack(rows)[..., 0].transpose(2, 0, 1)
        parts = [plane.read(top, left, height, width).transpose(2, 0, 1) for plane in self._planes[level]]
        pixels = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if self._palette is not None:
            return self._palette[:, pixels[0].astype(np.intp)]
        pixels = pixels.astype(self.dtype, copy=False)
        if self._white is not None:
            pixels = self._white - pixels
        return pixels if self._alpha is None else flatten_alpha(pixels, self._alpha == EXTRASAMPLE.ASSOCALPHA)

    def close(self) -> None:
        for level in self._planes:
            for plane in level:
                plane.close()


def _other_names(tiff: Any, series: Any) -> tuple[str, ...]:
    if series.kind == "qpi":
        descriptions = (page.aspage().description.partition("?>")[2] for page in series.pages[:MAX_CHANNELS])
        return tuple(ElementTree.fromstring(text).findtext("Name", "") if text else "" for text in descriptions)
    labels = (tiff.imagej_metadata or {}).get("Labels", ())
    return tuple(label.partition("\n")[0] for label in labels) if isinstance(labels, list) else ()
