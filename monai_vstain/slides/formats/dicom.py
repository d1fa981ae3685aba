"""DICOM slides. Those in colour go to OpenSlide, and those of grey optical paths, as in fluorescence, to wsidicom."""

from __future__ import annotations

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.slides.base import Slide, check_decoded, decoding, import_extra, plausible_mpp
from monai_vstain.slides.choosing import CHANNEL, Choices
from monai_vstain.slides.formats.handles import Handle
from monai_vstain.slides.formats.vendor import VendorSlide
from monai_vstain.slides.ome import parse_provenance
from monai_vstain.slides.stack import StackSlide
from monai_vstain.utils import InputError


def is_dicom(path: Path) -> bool:
    """Whether this is a DICOM file, or a folder named ``NAME.dcm``."""
    if path.is_dir():
        return path.suffix.lower() == ".dcm"
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def first_file(path: Path) -> Path:
    """``path``, or the first DICOM file in that folder."""
    files = (
        sorted(file for file in path.glob("[!.]*") if file.is_file() and is_dicom(file)) if path.is_dir() else [path]
    )
    if not files:
        raise InputError(f"{path}: holds no DICOM file; copy it again.")
    return files[0]


def header_of(file: Path) -> Any:
    """A file's attributes, without its pixels."""
    import pydicom

    errors = pydicom.errors.InvalidDicomError, pydicom.errors.BytesLengthException
    with decoding(file, *errors), warnings.catch_warnings(action="ignore"):
        return pydicom.dcmread(file, stop_before_pixels=True)


def _series(file: Path) -> dict[Path, Any]:
    """The files beside ``file`` that belong to its slide, with their attributes."""
    headers = {
        other: header_of(other) for other in sorted(file.parent.iterdir()) if other.is_file() and is_dicom(other)
    }
    series = headers[file].SeriesInstanceUID
    return {other: header for other, header in headers.items() if header.get("SeriesInstanceUID") == series}


class GreyDicomSlide(StackSlide):
    """The optical paths of a DICOM slide as channels."""

    format = "DICOM"

    def __init__(self, choices: Choices) -> None:
        file, self._choices, self.name = first_file(choices.file), choices, str(choices.file)
        wsidicom = import_extra("wsidicom", "dicom", file, "a DICOM slide of grey channels")
        kinds = (kind for kind in vars(wsidicom.errors).values() if isinstance(kind, type))
        self._errors: tuple[Any, ...] = AttributeError, *(kind for kind in kinds if issubclass(kind, Exception))
        with decoding(self.name, *self._errors):
            headers = _series(file)
            self._open, header = Handle(partial(wsidicom.WsiDicom.open, list(headers))), headers[file]
            levels = list(self._open().pyramid.levels)
            self.levels = [(level.size.height, level.size.width) for level in levels]
            self._numbers, self._depths = [level.level for level in levels], sorted(levels[0].focal_planes)
            described = {
                path.OpticalPathIdentifier: path.get("OpticalPathDescription") or ""
                for dataset in headers.values()
                for path in dataset.get("OpticalPathSequence", ())
            }
            self._paths = [path for path in described if path in levels[0].optical_paths]
            sizes = len(self._depths), len(self._paths)
            self._choose(
                choices, list(zip(("z", CHANNEL), sizes, strict=True)), np.dtype(f"u{header.BitsAllocated // 8}")
            )
            self._name_channels([described[path] for path in self._paths], 1, sizes)
            self.mpp = plausible_mpp((levels[0].mpp.height, levels[0].mpp.width))
            check_decoded(self.name, header.Rows * header.Columns * self.dtype.itemsize, "one tile")
        self.provenance = parse_provenance(header.get("ImageComments") or "")
        self.check_limits()

    def _plane(self, number: int, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        depth, path = divmod(number, len(self._paths))
        with decoding(self.name, *self._errors):
            where = (left, top), self._numbers[level], (width, height)
            return np.array(
                self._open().read_region(*where, z=self._depths[depth], path=self._paths[path]), self.dtype
            )[None]

    def close(self) -> None:
        self._open.drop()


def open_dicom(choices: Choices) -> Slide:
    """The slide of any one of its files, or of a folder named ``NAME.dcm``."""
    header = header_of(file := first_file(choices.file))
    grey = header.get("SamplesPerPixel") == 1 and "TotalPixelMatrixRows" in header
    slide = GreyDicomSlide(choices) if grey else VendorSlide(file)
    slide.name, slide.files = str(choices.file), (choices.file,)
    return slide
