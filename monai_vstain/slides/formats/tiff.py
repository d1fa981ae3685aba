"""Plain, OME, ImageJ and QPTIFF files, with their values exactly as stored."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from monai_vstain.slides.base import flatten_alpha, mpp_from_density
from monai_vstain.slides.choosing import CHANNEL, Choices
from monai_vstain.slides.formats.tiff_planes import Plane, planes_of, raw_planes
from monai_vstain.slides.formats.tiff_series import choose_series, parse_tiff
from monai_vstain.slides.ome import MICRONS_PER_UNIT, OmeFacts, read_ome
from monai_vstain.slides.stack import StackSlide
from monai_vstain.utils import InputError

_AXES = dict.fromkeys("CSE", CHANNEL) | dict.fromkeys("RM", "tile") | {"A": "rotation", "P": "phase", "H": "lifetime"}
_MAX_UNLABELLED_CHANNELS = 16
_SOURCE_LABEL = re.compile(r"^[czt]:\d+/\d+|\.(tiff?|png|jpe?g|czi|lif|nd2)\b", re.IGNORECASE)
"""ImageJ labels planes by the file that they came from. That is no channel's name, and may be a patient's."""
_RESOLUTION_UNITS = {RESUNIT.INCH: 25400.0, RESUNIT.CENTIMETER: 1e4, RESUNIT.MILLIMETER: 1e3, RESUNIT.MICROMETER: 1.0}


def _stack_axes(series: Any, choices: Choices) -> list[tuple[str, int]]:
    """The axes before the rows. Pages of no stated meaning are channels if they are few, unless ``z`` is chosen."""
    leading = list(zip(series.axes.partition("Y")[0], series.shape, strict=False))
    unlabelled = [index for index, (letter, _) in enumerate(leading) if letter in "IQ"]
    axes = [(CHANNEL if letter in "IQ" else _AXES.get(letter, letter.lower()), size) for letter, size in leading]
    pages = math.prod(leading[index][1] for index in unlabelled)
    if unlabelled and "Z" not in series.axes and ("z" in choices.given or pages > _MAX_UNLABELLED_CHANNELS):
        axes[unlabelled[0]] = "z", leading[unlabelled[0]][1]
    return axes


def _tagged_mpp(tiff: Any, key: Any) -> tuple[float, float] | None:
    if "XResolution" not in key.tags or "YResolution" not in key.tags:
        return None
    x, y = (top / bottom if bottom else 0 for top, bottom in (key.tags[f"{a}Resolution"].value for a in "XY"))
    imagej_unit = MICRONS_PER_UNIT.get(str((tiff.imagej_metadata or {}).get("unit")))
    unit = imagej_unit or _RESOLUTION_UNITS.get(key.resolutionunit)
    return mpp_from_density(y, x, unit) if unit else None


class TiffSlide(StackSlide):
    """One scene of a TIFF file, or of the several files of one OME-TIFF."""

    def __init__(self, choices: Choices) -> None:
        self._choices, self.path, self.name = choices, choices.file, str(choices.file)
        with parse_tiff(self.path) as tiff:
            series = choose_series(tiff, choices)
            key, namesakes = series.keyframe, [other for other in tiff.series if other.name == series.name]
            number = [other is series for other in namesakes].index(True)
            ome = read_ome(tiff.ome_metadata, series.name, number) if tiff.ome_metadata else None
            self.format = {"ome": "OME-TIFF", "imagej": "ImageJ TIFF", "qpi": "QPTIFF"}.get(series.kind, "TIFF")
            self.rgb = key.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and key.samplesperpixel <= 4
            axes = self._lay_out(series, ome)
            self.check_limits()

            self._planes = [self._planes_of(level) for level in series.levels[: len(self.levels)]]
            self.files = tuple(dict.fromkeys([self.path, *(plane.path for plane in self._planes[0].values())]))
            self.mpp = (ome.mpp if ome else None) or _tagged_mpp(tiff, key)
            self.provenance = ome.provenance if ome else {}
            self.orientation = int(key.tags.valueof("Orientation", 1))
            self.icc = bytes(key.tags.valueof("InterColorProfile", b""))
            self._interpret(key, as_stored=tiff.is_imagej or ome is not None or choices.indices)
            names = ome.channel_names if ome else _page_names(tiff, series)
            sizes = [size for _, size in axes]
            if ome and "C" in series.axes[: len(axes)]:
                self._name_channels(names, series.axes.index("C"), sizes)
            elif math.prod(sizes) > 1 and not ome:
                self._name_channels(names, 0, [math.prod(sizes)])
            elif len(names) == self.channels:
                self.channel_names = names

    def __reduce__(self) -> tuple[type, tuple[Choices]]:
        return TiffSlide, (self._choices,)

    def _lay_out(self, series: Any, ome: OmeFacts | None) -> list[tuple[str, int]]:
        """Settle the levels and channels, and give the axes of the stack of planes."""
        key = series.keyframe
        dtype, (depth, rows, columns, samples) = np.dtype(np.uint8) if key.dtype == bool else key.dtype, key.shaped[1:]
        planes = series.size // max(rows * columns * samples, 1)
        if ome and (planes * samples < ome.values or any(page is None for page in series.pages)):
            raise InputError(
                f"{self.path}: some of its {ome.values} channels are missing; "
                "put all files of this OME-TIFF in one folder under their first names, or copy it again."
            )
        # tifffile saves a (rows, columns, channels) array as one narrow page for each row.
        self._by_rows = series.ndim == 3 and samples == 1 and columns <= 8 < planes
        axes = [] if self._by_rows else _stack_axes(series, self._choices)
        after = set(series.axes.partition("X")[2])
        if depth > 1 or after - set("CSEIQ") or (math.prod(size for _, size in axes) != planes and not self._by_rows):
            raise InputError(f"{self.path}: stores its axes ({series.axes}) in a way we do not read; save it as CZYX.")
        self._choose(self._choices, axes, dtype, columns if self._by_rows else samples)
        whole = [level for level in series.levels if level.shape[: len(axes)] == series.shape[: len(axes)]]
        self.levels = [(planes, rows)] if self._by_rows else [level.keyframe.shaped[2:4] for level in whole]
        return axes

    def _planes_of(self, level: Any) -> dict[int, Plane]:
        """The planes in use, by number."""
        key, wanted = level.keyframe, range(self.shape[0]) if self._by_rows else self._picks.ravel().tolist()
        if level.dataoffset is not None and not key.is_tiled:  # Large ImageJ files have one directory for all planes.
            planes = raw_planes(self._file_of(key), level.dataoffset, key, max(wanted) + 1)
            found = {number: planes[number] for number in wanted}
        else:
            fill, each = self.fill if key.samplesperpixel == 3 else 0, key.shaped[0]
            pages = {index: level.pages[index] for index in {number // each for number in wanted}}
            by_page = {index: planes_of(self._file_of(page), page, fill) for index, page in pages.items()}
            found = {number: by_page[number // each][number % each] for number in wanted}
        for plane in found.values():
            plane.check()
        return found

    def _file_of(self, page: Any) -> Path:
        return Path(page.parent.filehandle.path)

    def _interpret(self, key: Any, as_stored: bool) -> None:
        """Settle palette, inversion and transparency. With ``as_stored`` the first two only say how to show values."""
        decoded_to_rgb = key.photometric == PHOTOMETRIC.YCBCR and key.compression == COMPRESSION.JPEG
        if key.photometric > PHOTOMETRIC.PALETTE and not decoded_to_rgb:
            raise InputError(f"{self.path}: is not stored as grey or RGB; convert it to one of those.")
        inverted = key.photometric == PHOTOMETRIC.MINISWHITE and self.dtype.kind == "u" and not as_stored
        self._white = 2**key.bitspersample - 1 if inverted else None
        self._palette: np.ndarray | None = None
        self._alpha: int | None = None
        if key.photometric == PHOTOMETRIC.PALETTE and not as_stored and self.channels == 1:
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
        last = self._planes[-1][int(self._picks[-1, 0])]
        rows, columns, _ = last.shape
        lines = np.unique(np.linspace(0, rows - 1, 16).astype(int))
        alpha = np.concatenate([last.read(int(row), 0, 1, columns)[..., -1] for row in lines])
        return bool((alpha == 255).any() and np.isin(alpha, (0, 255)).mean() > 0.9)

    def _plane(self, number: int, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        if self._by_rows:
            rows = [self._planes[0][row].read(left, 0, width, self.channels) for row in range(top, top + height)]
            return np.stack(rows)[..., 0].transpose(2, 0, 1)
        pixels = self._planes[level][number].read(top, left, height, width).transpose(2, 0, 1)
        if self._palette is not None:
            return self._palette[:, pixels[0].astype(np.intp)]
        pixels = pixels.astype(np.uint8) if pixels.dtype == bool else pixels
        return pixels if self._white is None else self._white - pixels

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        pixels = super()._read(top, left, height, width, level)
        return pixels if self._alpha is None else flatten_alpha(pixels, self._alpha == EXTRASAMPLE.ASSOCALPHA)

    def _plane_written(self, number: int, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        return self._planes[level][0 if self._by_rows else number].written(top, left, height, width)

    def _written(self, indices: Sequence[int], *region: int) -> np.ndarray:
        written = super()._written(indices, *region)
        return written if self._alpha is None else written & (super()._read(*region)[-1] > 0)

    def close(self) -> None:
        for level in self._planes:
            for plane in level.values():
                plane.close()


def _page_names(tiff: Any, series: Any) -> tuple[str, ...]:
    if series.kind == "qpi":
        descriptions = (page.aspage().description.partition("?>")[2] for page in series.pages)
        return tuple(ElementTree.fromstring(text).findtext("Name", "") if text else "" for text in descriptions)
    labels = (tiff.imagej_metadata or {}).get("Labels", ())
    names = [label.partition("\n")[0] for label in labels] if isinstance(labels, list) else []
    return tuple("" if _SOURCE_LABEL.search(name) else name for name in names)
