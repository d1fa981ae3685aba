"""The images in a folder, and what to call each."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from monai_vstain.slides.ome_zarr import is_zarr
from monai_vstain.slides.opening import SUFFIXES
from monai_vstain.slides.vendor import VendorSlide
from monai_vstain.utils import InputError
from monai_vstain.utils.choices import FLAT_FIELD, split_choices


def stem_of(path: Path) -> str:
    """An image's name without its suffixes, and with what was picked from it: ``scan_scene1`` or ``volume_zmax``."""
    file, choices = split_choices(path)
    picked = (f"_{key}{value}" for key, value in sorted(choices.items()) if key not in ("axes", FLAT_FIELD))
    return re.sub(r"(?i)\.(ome|nii)$", "", file.stem) + re.sub(r"[^\w-]+", "-", "".join(picked))


def _series_of(path: Path) -> str:
    try:
        with VendorSlide(path) as slide:
            return slide.series or path.name
    except InputError:
        return path.name  # It is reported when its turn comes.


def images_in(folder: Path, suffixes: Sequence[str] = SUFFIXES) -> list[Path]:
    """The images that lie directly in ``folder``, by name. A DICOM slide, which has a file per level, comes once."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.name[0] != "." and (is_zarr(path) if path.is_dir() else path.name.lower().endswith(tuple(suffixes))):
            found.setdefault(_series_of(path) if path.suffix.lower() == ".dcm" else path.name, path)
    return list(found.values())
