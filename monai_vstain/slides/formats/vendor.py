"""Scanner vendors' colour slides, through OpenSlide."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.slides.base import Canvas, Slide, check_decoded, flatten_alpha, plausible_mpp, unreadable
from monai_vstain.slides.formats.handles import Handle
from monai_vstain.slides.formats.tiff_series import parse_tiff
from monai_vstain.slides.ome import parse_provenance
from monai_vstain.utils import InputError

_CONVERT = "export it as OME-TIFF, with the scanner's software or Bio-Formats' bfconvert"


def _only_first(path: Path, count: int, what: str) -> InputError:
    return InputError(f"{path}: holds {count} {what}, of which OpenSlide reads only one; {_CONVERT}.")


def vendor_of(path: Path) -> str | None:
    """OpenSlide's name for the file's format, such as ``aperio``; None where another reader does better."""
    import openslide

    vendor = openslide.OpenSlide.detect_format(path)
    return None if vendor in ("generic-tiff", "zeiss") else vendor


def suits_openslide(path: Path) -> bool:
    """Whether a vendor's TIFF is of 8-bit colour. One that OpenSlide would read only in part is refused."""
    with parse_tiff(path) as tiff:
        largest = max((page.aspage() for page in tiff.pages), key=lambda page: page.imagelength * page.imagewidth)
        if largest.samplesperpixel != 3 or largest.bitspersample != 8:
            return False
        for page in tiff.pages:  # OpenSlide would only notice at the first missing tile.
            if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > tiff.filehandle.size:
                raise unreadable(path, "it ends before its pixels do")
        check_decoded(path, math.prod(largest.chunks), "one tile")
        if (
            depth := max(series.shape[series.axes.index("Z")] if "Z" in series.axes else 1 for series in tiff.series)
        ) > 1:
            raise _only_first(path, depth, "z-planes")
        return True


def _open(path: Path) -> Any:
    import openslide

    try:
        return openslide.OpenSlide(path)
    except openslide.OpenSlideUnsupportedFormatError:
        raise InputError(f"{path}: is not an image of a kind that we read; {_CONVERT}.") from None
    except openslide.OpenSlideError as error:
        cause = str(error).removeprefix(f"Reading {path}: ")
        raise InputError(
            f"{path}: is damaged, or of a kind that OpenSlide does not read ({cause}); {_CONVERT}."
        ) from error


class VendorSlide(Slide):
    """SVS, NDPI, SCN, BIF, MRXS, DICOM and the other formats of OpenSlide, as 8-bit RGB.

    A slide that states the bounds of its scanned area is cropped to them, as in QuPath.
    """

    rgb = True
    channel_names = ("", "", "")
    dtype = np.dtype(np.uint8)

    def __init__(self, path: Path) -> None:
        self.path, self.name, self.files = path, str(path), (path,)
        self._handle, self._last = Handle(partial(_open, path)), threading.local()
        handle = self._handle()
        facts = handle.properties
        self.levels = [(height, width) for width, height in handle.level_dimensions]
        self._downsamples = handle.level_downsamples
        self.format = f"{facts['openslide.vendor']} (OpenSlide)"
        self.mpp = plausible_mpp((float(facts.get("openslide.mpp-y", 0)), float(facts.get("openslide.mpp-x", 0))))
        self.icc = handle.color_profile.tobytes() if handle.color_profile else b""
        self.provenance = parse_provenance(facts.get("dicom.ImageComments", ""))
        if facts["openslide.vendor"] == "mirax":
            self.files = path, path.with_suffix("")
        if "FLUORESCENCE" in facts.get("mirax.GENERAL.SLIDE_TYPE", ""):
            raise InputError(
                f"{path}: is a fluorescence scan, whose channels OpenSlide does not tell apart; {_CONVERT}."
            )
        if (count := int(facts.get("dicom.NumberOfOpticalPaths", 1))) > 1:
            raise _only_first(path, count, "optical paths")
        self._crop(facts)
        self.check_limits()

    def _crop(self, facts: Any) -> None:
        whole = {"y": 0, "x": 0, "height": self.shape[0], "width": self.shape[1]}
        top, left, rows, columns = (int(facts.get(f"openslide.bounds-{key}", value)) for key, value in whole.items())
        self._corner = top, left
        if (top, left, rows, columns) != tuple(whole.values()):
            self.canvas = Canvas(self.shape, [[1, 0, -left], [0, 1, -top], [0, 0, 1]])
            self.levels = [(max(int(rows / step), 1), max(int(columns / step), 1)) for step in self._downsamples]

    def __reduce__(self) -> tuple[type, tuple[Path], dict[str, Any]]:
        return VendorSlide, (self.path,), {"name": self.name, "files": self.files}

    def downsample(self, level: int) -> float:
        return self._downsamples[level]

    def _rgba(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        import openslide

        scale = self.downsample(level)
        corner = self._corner[1] + round(left * scale), self._corner[0] + round(top * scale)
        try:
            region = self._handle().read_region(corner, level, (width, height))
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
        self._handle.drop()
        self._last = threading.local()
