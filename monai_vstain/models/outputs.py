"""What the models that generate images share: where a region lies, and what may be written."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from monai_vstain.slides import Slide, open_slide
from monai_vstain.slides.base import MAX_SIDE_PX
from monai_vstain.slides.formats.dicom import first_file, is_dicom
from monai_vstain.utils import InputError, Result

_MAX_PNG_PIXELS, _MAX_ARRAY_PIXELS = 8192**2, 32768**2


def _fingerprint_of(path: Path) -> str | None:
    """What a generated image stores of the job that made it; None for any other file."""
    try:
        return open_slide(path).provenance.get("fingerprint")
    except InputError:
        return None


def image_result(output: Path, source: Slide, shape: Sequence[int], fingerprint: str | None, overwrite: bool) -> Result:
    """The result that is one image of that shape, generated from ``source``; refused if ``output`` cannot hold it."""
    if output.suffix.lower() not in (".tif", ".tiff", ".zarr", ".dcm", ".png"):
        raise InputError(f"{output}: must end in .ome.tif, .ome.zarr, .dcm or .png.")
    if output.suffix.lower() == ".dcm" and source.mpp is None:
        raise InputError(f"{source.name}: has no pixel size, which DICOM needs; give it by --mpp.")
    if output.suffix.lower() == ".png" and math.prod(shape) > _MAX_PNG_PIXELS:
        raise InputError(f"{source.name}: its result is above 8192 x 8192 px, too large for PNG; write .ome.tif.")
    if max(shape) > MAX_SIDE_PX:
        raise InputError(
            f"{source.name}: its result is above {MAX_SIDE_PX:,} px a side; give a part, or lower --scale."
        )
    return Result([output], fingerprint, overwrite, source.files, partial(_fingerprint_of, output))


def study_to_join(source: Slide, output: Path) -> Path:
    """The DICOM file of ``source`` that names its patient and study, for the DICOM result ``output``."""
    if output.suffix.lower() != ".dcm":
        raise InputError("--join_study: applies to DICOM results; add --output_ext .dcm, or leave it out.")
    if not (source.files and is_dicom(source.files[0])):
        raise InputError(f"{source.name}: is not DICOM, so it has no study to join; leave --join_study out.")
    return first_file(source.files[0])


def require_inside(slide: Slide, location: Sequence[int], size: Sequence[int]) -> None:
    if min(size) < 1 or min(location) < 0 or (np.add(location, size) > slide.shape).any():
        raise InputError(f"{slide.name}: the region {tuple(size)} at {tuple(location)} does not lie inside it.")


def read_region(made: Slide, input_shape: Sequence[int], location: Sequence[int], size: Sequence[int]) -> np.ndarray:
    """What a generated slide shows of a region that is given in the pixels of its input."""
    if min(size) < 1 or np.add(location, size).min() <= 0 or np.greater_equal(location, input_shape).any():
        raise InputError(
            f"{made.name}: {tuple(size)} px at (row, column) {tuple(location)} lie outside it; it has {input_shape}."
        )
    ratio = np.divide(made.shape, input_shape)
    size = np.maximum(np.rint(ratio * size), 1).tolist()
    if math.prod(size) > _MAX_ARRAY_PIXELS:
        raise InputError(f"{made.name}: the result is above 32768 x 32768 px; write it by predict_slide.")
    return made.read(np.rint(ratio * location).tolist(), size)
