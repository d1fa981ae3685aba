"""Scanner vendors' colour slides, through OpenSlide."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.slides.base import Slide, flatten_alpha, unreadable
from monai_vstain.utils import InputError


class VendorSlide(Slide):
    """SVS, NDPI, SCN, BIF, MRXS, DICOM and the other formats of OpenSlide, as 8-bit RGB."""

    rgb = True
    channel_names = ("", "", "")
    dtype = np.dtype(np.uint8)

    def __init__(self, path: Path) -> None:
        self.path, self.name, self.files = path, str(path), (path,)
        self._handle: Any = None
        self._process = 0
        self._lock = threading.Lock()
        handle = self._open()
        self.levels = [(height, width) for width, height in handle.level_dimensions]
        self._downsamples = handle.level_downsamples
        self.format = f"{handle.properties['openslide.vendor']} (OpenSlide)"
        y, x = (float(handle.properties.get(f"openslide.mpp-{axis}", 0)) for axis in "yx")
        self.mpp = (y, x) if y > 0 and x > 0 else None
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
                    raise InputError(
                        f"{self.path}: is not a TIFF, PNG or JPEG image, nor a slide that OpenSlide reads; "
                        "export it as OME-TIFF."
                    ) from None
                except openslide.OpenSlideError as error:
                    raise InputError(
                        f"{self.path}: is damaged, or of a kind that OpenSlide does not read ({error}); "
                        "export it as OME-TIFF."
                    ) from error
            return self._handle

    def downsample(self, level: int) -> float:
        return self._downsamples[level]

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        import openslide

        scale = self.downsample(level)
        try:
            region = self._open().read_region((round(left * scale), round(top * scale)), level, (width, height))
        except openslide.OpenSlideError as error:
            self.close()  # After one error, every call on a handle fails.
            raise unreadable(self.path, error) from error
        return flatten_alpha(np.array(region).transpose(2, 0, 1))

    def close(self) -> None:
        self._handle = None  # OpenSlide closes it once no read in another thread holds it.
