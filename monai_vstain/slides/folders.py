"""The images in a folder, and what to call each."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from monai_vstain.slides.formats.dicom import header_of, is_dicom
from monai_vstain.slides.formats.ome_zarr import is_zarr
from monai_vstain.slides.opening import SUFFIXES, open_slide
from monai_vstain.utils import InputError
from monai_vstain.utils.choices import FLAT_FIELD, split_choices


def stem_of(path: Path) -> str:
    """An image's name without its suffixes, and with what was picked from it: ``scan_scene1`` or ``volume_zmax``."""
    file, choices = split_choices(path)
    picked = (f"_{key}{value}" for key, value in sorted(choices.items()) if key not in ("axes", FLAT_FIELD))
    return re.sub(r"(?i)\.(ome|nii)$", "", file.stem) + re.sub(r"[^\w-]+", "-", "".join(picked))


def is_slide_folder(folder: Path) -> bool:
    """Whether a folder is one finished slide, in OME-Zarr or DICOM."""
    return folder.suffix != ".part" and (is_zarr(folder) or is_dicom(folder))


def _whole_of(path: Path) -> object:
    """What the files of one slide have in common: a DICOM slide has one per level, and an OME-TIFF may per channel."""
    with suppress(InputError, OSError):  # It is reported when its turn comes.
        if path.suffix.lower() == ".dcm" and path.is_file():
            return header_of(path).get("SeriesInstanceUID") or path
        if path.stem.lower().endswith(".ome") and path.suffix.lower() in (".tif", ".tiff"):
            with open_slide(path) as ome:
                return frozenset(file.resolve() for file in ome.files) if len(ome.files) > 1 else path
    return path


def images_in(folder: Path, suffixes: Sequence[str] = SUFFIXES) -> list[Path]:
    """The images that lie directly in ``folder``, by name. A slide of several files comes once."""
    found: dict[object, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.name[0] != "." and (
            is_slide_folder(path) if path.is_dir() else path.name.lower().endswith(tuple(suffixes))
        ):
            found.setdefault(_whole_of(path), path)
    return list(found.values())
