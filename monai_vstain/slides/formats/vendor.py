"""Scanner vendors' colour slides, through OpenSlide."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.slides.base import Slide, check_decoded, flatten_alpha, unreadable
from monai_vstain.slides.formats.tiff_series import parse_tiff
from monai_vstain.utils import InputError

_VENDOR_TIFFS = {"svs", "ndpi", "scn", "bif", "philips"}
_CONVERT = "export it as OME-TIFF, with the scanner's software or Bio-Formats' bfconvert"


def _only_first(path: Path, count: int, what: str) -> InputError:
    return InputError(f"{path}: holds {count} {what}, of which OpenSlide reads only one; {_CONVERT}.")


def is_vendor_tiff(path: Path) -> bool:
    """Whether this TIFF is one for OpenSlide. One that OpenSlide would read only in part is refused."""
    with parse_tiff(path) as tiff:
        first = tiff.pages.first
        if not (_VENDOR_TIFFS & first.flags and first.samplesperpixel == 3 and first.is_tiled):
            return False
        for page in tiff.pages:  # OpenSlide would only notice at the first missing tile.
            if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > tiff.filehandle.size:
                raise unreadable(path, "it ends before its pixels do")
        check_decoded(path, math.prod(first.chunks), "one tile")
        if (depth := max(series.sizes.get("depth", 1) for series in tiff.series)) > 1:
            raise _only_first(path, depth, "z-planes")
        return True


class VendorSlide(Slide):
    """SVS, NDPI, SCN, BIF, MRXS, DICOM and the other formats of OpenSlide, as 8-bit RGB.

    Attributes:
        series: the id that the files of one DICOM slide share; empty for other formats.
    """

    rgb = True
    channel_names = ("", "", "")
    dtype = np.dtype(np.uint8)

    def __init__(self, path: Path) -> None:
        self.path, self.name, self.files = path, str(path), (path,)
        self._handle: Any = None
        self._process = 0
        self._lock, self._last = threading.Lock(), threading.local()
        handle = self._open()
        self.levels = [(height, width) for width, height in handle.level_dimensions]
        self._downsamples = handle.level_downsamples
        self.format = f"{handle.properties['openslide.vendor']} (OpenSlide)"
        y, x = (float(handle.properties.get(f"openslide.mpp-{axis}", 0)) for axis in "yx")
        self.mpp = (y, x) if y > 0 and x > 0 else None
        self.series: str = handle.properties.get("dicom.SeriesInstanceUID", "")
        if (count := int(handle.properties.get("dicom.NumberOfOpticalPaths", 1))) > 1:
            raise _only_first(path, count, "optical paths")
        self.check_limits()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return VendorSlide, (self.path,)

    def _open(self) -> Any:
        import openslide

        with self._lock:
            if self._handle is None or self._process != os.getpid():
                try:
                    self._handle, self._process = openslide.OpenSlide(self.path), os.getpid()
                except openslide.OpenSlideUnsupportedFormatError:
                    raise InputError(f"{self.path}: is not an image of a kind that we read; {_CONVERT}.") from None
                except openslide.OpenSlideError as error:
                    cause = str(error).removeprefix(f"Reading {self.path}: ")
                    raise InputError(
                        f"{self.path}: is damaged, or of a kind that OpenSlide does not read ({cause}); {_CONVERT}."
                    ) from error
            return self._handle

    def downsample(self, level: int) -> float:
        return self._downsamples[level]

    def _rgba(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        import openslide

        scale = self.downsample(level)
        try:
            region = self._open().read_region((round(left * scale), round(top * scale)), level, (width, height))
        except openslide.OpenSlideError as error:
            self.close()  # After one error, every call on a handle fails.
            raise unreadable(self.path, error) from error
        return np.array(region).transpose(2, 0, 1)

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        pixels = self._rgba(top, left, height, width, level)
        self._last.alpha = {(top, left, height, width, level): pixels[3]}
        return flatten_alpha(pixels)

    def _written(self, indices: Sequence[int], *region: int) -> np.ndarray:
        """Only decoding tells. A caller that has just read the region does not pay for that twice."""
        alpha = getattr(self._last, "alpha", {}).get(region)
        return (self._rgba(*region)[3] if alpha is None else alpha) > 127

    def close(self) -> None:
        self._handle = None  # OpenSlide closes it once no read in another thread holds it.
