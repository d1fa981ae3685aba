"""PNG and JPEG files, which are decoded whole."""

from __future__ import annotations

import io
import json
import struct
import threading
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile, PngInfo

from monai_vstain.slides.base import Slide, check_decoded, flatten_alpha, mpp_from_density, unreadable
from monai_vstain.slides.ome import PROVENANCE_KEY
from monai_vstain.utils import InputError, write_atomically

_PNG_DEPTH, _PNG_COLOUR_TYPE = 24, 25


class PictureSlide(Slide):
    """A PNG (8 or 16 bits) or JPEG. With ``indices``, a palette is not applied."""

    def __init__(self, path: Path, indices: bool = False) -> None:
        self.path, self.name, self.files = path, str(path), (path,)
        self._pixels: np.ndarray | None = None
        self._lock = threading.Lock()
        with path.open("rb") as file:
            head = file.read(32)
        self.format = "PNG" if head.startswith(b"\x89PNG") else "JPEG"
        with self._open() as image:
            self.levels = [(image.height, image.width)]
            png = self.format == "PNG"
            if getattr(image, "n_frames", 1) > 1:
                raise InputError(f"{path}: is an animation; export one frame, or save its frames as a TIFF.")
            self.rgb = bool(head[_PNG_COLOUR_TYPE] & 2) if png else image.mode != "L"
            self._indices = indices and image.mode == "P"
            self.rgb = self.rgb and not self._indices
            self.icc = image.info.get("icc_profile") or b"" if image.mode != "CMYK" else b""
            with suppress(SyntaxError, ValueError, struct.error):  # Viewers pass over broken EXIF too.
                self.orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)  # PNG's own decodes.
            self.dtype = np.dtype(np.uint16 if png and head[_PNG_DEPTH] == 16 else np.uint8)
            self.channel_names = ("",) * (3 if self.rgb else 1)
            x, y = image.info.get("dpi", (0, 0))
            self.mpp = mpp_from_density(float(y), float(x), 25400.0)
            self.provenance = json.loads(image.info.get(PROVENANCE_KEY, "{}"))
        self.check_limits()
        check_decoded(path, self.shape[0] * self.shape[1] * self.channels * self.dtype.itemsize, f"this {self.format}")

    def __reduce__(self) -> tuple[type, tuple[Path, bool]]:
        return PictureSlide, (self.path, self._indices)

    def _open(self) -> ImageFile:
        try:  # Not Image.open, whose own pixel limit is below ours.
            return PngImageFile(self.path) if self.format == "PNG" else JpegImageFile(self.path)
        except (SyntaxError, OSError) as error:
            raise unreadable(self.path, error) from error

    def _decode(self) -> np.ndarray:
        import imagecodecs

        try:
            if self.format == "PNG" and not self._indices:  # Pillow would cut 16-bit colour to 8 bits.
                pixels = imagecodecs.png_decode(self.path.read_bytes())
            else:
                with self._open() as image:
                    pixels = np.asarray(image.convert("RGB") if image.mode == "CMYK" else image)
        except (OSError, imagecodecs.PngError) as error:
            raise unreadable(self.path, error) from error
        return np.atleast_3d(pixels).transpose(2, 0, 1)

    def _stored(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        with self._lock:
            pixels = self._pixels = self._decode() if self._pixels is None else self._pixels
        return pixels[:, top : top + height, left : left + width]

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        region = self._stored(top, left, height, width, level).copy()
        return flatten_alpha(region) if len(region) > self.channels else region

    def _written(self, indices: Sequence[int], *region: int) -> np.ndarray:
        return np.logical_and.reduce(self._stored(*region)[self.channels :] > 0)

    def close(self) -> None:
        self._pixels = None


def write_png(
    path: Path,
    pixels: np.ndarray | Image.Image,
    mpp: tuple[float, float] | None = None,
    provenance: Mapping[str, str] | None = None,
    icc: bytes = b"",
) -> None:
    """Write (rows, columns, 3) uint8 pixels or an image, with their pixel size, provenance and ICC profile."""
    text, data = PngInfo(), io.BytesIO()
    if provenance:
        text.add_text("Description", provenance.get("description", ""))
        text.add_text(PROVENANCE_KEY, json.dumps(dict(provenance)))
    dpi = mpp and (25400 / mpp[1], 25400 / mpp[0])
    strategy = zlib.Z_RLE  # As small as the default, and faster.
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(data, "PNG", pnginfo=text, dpi=dpi, icc_profile=icc, compress_type=strategy)
    write_atomically(path, data.getbuffer())
