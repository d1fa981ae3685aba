"""From a path to the right kind of slide.

- The pixel size comes from the format's metadata, else from the resolution tags. Except in NIfTI, 20 µm or more, such
  as 72 dpi, counts as unknown.
- EXIF and TIFF orientation tags are applied, and coordinates count on the image as shown.
- In ImageJ and OME files, and in label images, a palette or an inverted table does not change the values.
- An ICC profile is applied to training targets and in the viewer, and kept in enlarged and moved slides. Measurements
  use the stored values.
- Transparent pixels, NaN, absent tiles and gaps in a mosaic are unscanned area. A fourth TIFF channel is transparency
  only if it is tagged so, has 8 bits, and is nearly all 0 or 255.
- Up to 16 TIFF pages of no stated meaning are channels; more are z-planes.
- Among channel files, a colour file of one hue counts by its largest component, and a merged one is refused.
- Wide compressed strips are unpacked once into the temporary folder, which needs room for the raw pixels.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_vstain.slides.base import Slide, unreadable
from monai_vstain.slides.choosing import ChoiceNeeded, Choices
from monai_vstain.slides.flat_field import FlatFieldSlide
from monai_vstain.slides.formats.array_files import describe_matlab, describe_matlab_hdf5, describe_nifti, describe_npy
from monai_vstain.slides.formats.arrays import ArrayFileSlide
from monai_vstain.slides.formats.czi import CziSlide
from monai_vstain.slides.formats.dicom import is_dicom, open_dicom
from monai_vstain.slides.formats.lif import LifSlide
from monai_vstain.slides.formats.nd2 import Nd2Slide
from monai_vstain.slides.formats.ome_zarr import ZarrSlide, is_zarr
from monai_vstain.slides.formats.picture import PictureSlide
from monai_vstain.slides.formats.tiff import TiffSlide
from monai_vstain.slides.formats.vendor import VendorSlide, suits_openslide, vendor_of
from monai_vstain.slides.formats.vsi import VsiSlide
from monai_vstain.slides.orientation import upright
from monai_vstain.slides.views import ChannelView, JoinedSlide, RelabelledSlide
from monai_vstain.utils import InputError
from monai_vstain.utils.choices import FLAT_FIELD, names_flat_field, split_choices, with_choices
from monai_vstain.utils.options import flag

Source = Slide | str | os.PathLike | Sequence[str | os.PathLike]
"""A slide, a path, or one path per channel, as a sequence or joined by ``|``."""

SUFFIXES = (
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".png", ".jpg", ".jpeg"),
    *(".svs", ".ndpi", ".scn", ".bif", ".mrxs", ".vms", ".vmu", ".svslide", ".dcm"),
    *(".czi", ".lif", ".vsi", ".nd2", ".zarr", ".nii", ".nii.gz", ".npy", ".mat"),
)


def _open_file(choices: Choices) -> Slide:
    """Open a file by what it is. Vendors come first, since their main files may be a JPEG or TIFF of a preview."""
    path, suffix = choices.file, choices.file.suffix.lower()
    if path.is_dir() and is_zarr(path):
        return ZarrSlide(choices)
    if path.exists() and is_dicom(path):
        return open_dicom(choices)
    if not path.is_file():
        cause = "is a folder; give an image file, such as OME-TIFF" if path.is_dir() else "no such file; check the path"
        raise InputError(f"{path}: {cause}.")
    with path.open("rb") as file:
        head = file.read(32)
    tiff = head[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    if vendor_of(path) and (not tiff or suits_openslide(path)):
        return VendorSlide(path)
    if suffix == ".mrxs":
        raise InputError(
            f"{path}: holds only a preview without its folder {path.stem}, with Slidedat.ini; copy that beside it, "
            "and end this file's name in lower-case .mrxs."
        )
    if len(head) < 32:
        raise unreadable(path, f"it has {len(head)} bytes")
    if head.startswith((b"\x89PNG", b"\xff\xd8")):
        return PictureSlide(path, choices.indices)
    if tiff:
        return VsiSlide(choices) if suffix == ".vsi" or head[8:12] == b"\x18\0IS" else TiffSlide(choices)
    if head.startswith(b"ZISRAWFILE"):
        return CziSlide(choices)
    if head.startswith(b"p\0\0\0") and head[8:9] == b"*":
        return LifSlide(choices)
    if head.startswith(b"\xda\xce\xbe\n") or suffix == ".nd2":  # Old ones start as JPEG 2000 does.
        return Nd2Slide(choices)
    if head.startswith(b"\x93NUMPY"):
        return ArrayFileSlide(describe_npy, choices)
    if head.startswith(b"MATLAB") or suffix == ".mat":  # Version 4 has no mark.
        return ArrayFileSlide(describe_matlab_hdf5 if head.startswith(b"MATLAB 7.3") else describe_matlab, choices)
    if path.name.lower().endswith((".nii", ".nii.gz")):
        return ArrayFileSlide(describe_nifti, choices)
    return VendorSlide(path)


def _open_chosen(path: Path, indices: bool = False) -> Slide:
    """What the choices after ``path`` pick, before any flat field."""
    file, given = split_choices(path)
    flat = given.pop(FLAT_FIELD, "")
    choices = Choices(file, given, indices)
    try:
        slide = upright(_open_file(choices))
    except ChoiceNeeded as needed:
        if needed.key in split_choices(flat)[1] and needed.key not in given:
            raise InputError(f"{path}: ::{needed.key}= there is the flat field's; put it before that.") from None
        raise
    choices.refuse_unused()
    if given:
        slide = RelabelledSlide(slide)
        slide.name = str(with_choices(file, given))
        slide.choices = slide.name.removeprefix(str(file))
        slide.picked = (with_choices(slide.picked[0], choices.made),)
    return slide


def _open_flat(text: str) -> tuple[Slide, bool]:
    """A flat field, and whether it repeats."""
    file, given = split_choices(text)
    try:
        repeat = flag(given.pop("repeat", False))
    except ValueError:
        raise InputError(f"{text}: repeat must be yes or no.") from None
    return _open_paths([with_choices(file.expanduser(), given)]), repeat


def _corrected(slide: Slide, flat: tuple[Slide, bool] | None) -> Slide:
    """``slide`` under what :func:`_open_flat` gave; with None, as it is, but marked as corrected."""
    if flat:
        return FlatFieldSlide(slide, *flat)
    slide.flat_fielded = True
    return slide


def _joined(parts: Sequence[Slide]) -> Slide:
    return parts[0] if len(parts) == 1 else JoinedSlide(parts)


def _open_paths(paths: Sequence[Path]) -> Slide:
    parts, flats = [_open_chosen(path) for path in paths], [split_choices(p)[1].get(FLAT_FIELD, "") for p in paths]
    if not any(flats):
        return _joined(parts)
    if not any(flats[:-1]):
        flats = flats[-1:] * len(flats)
    if not all(flats):
        raise InputError(
            f"{'|'.join(map(str, paths))}: only some of these files have a flat field; "
            "write ::flat_field= after each, or after the last alone for all."
        )
    opened = {flat: _open_flat(flat) for flat in dict.fromkeys(flats) if names_flat_field(flat)}
    shared = opened.get(flats[0]) if len(set(flats)) == 1 else None
    if shared and shared[0].channels not in (1, parts[0].channels):
        return _corrected(_joined(parts), shared)
    return _joined([_corrected(part, opened.get(flat)) for part, flat in zip(parts, flats, strict=True)])


def paths_of(source: str | os.PathLike | Sequence[str | os.PathLike]) -> tuple[Path, ...]:
    """The files that ``source`` names, each with its choices."""
    if not isinstance(source, str | os.PathLike):
        return tuple(map(Path, source))
    text = os.fspath(source)
    return (Path(text),) if os.path.exists(text) else tuple(Path(part.strip()).expanduser() for part in text.split("|"))


def expand_each(path: Path) -> list[Path]:
    """One path for each scene, tile or plane that a choice of ``each`` stands for; without one, ``path`` alone."""
    file, given = split_choices(path)
    try:
        if "each" in given.values():
            _open_file(Choices(file, given)).close()
    except ChoiceNeeded as open_:
        if given.get(open_.key) == "each":
            singles = (with_choices(file, given | {open_.key: str(number)}) for number in range(open_.count))
            return [found for single in singles for found in expand_each(single)]
    except (InputError, OSError):
        pass  # One bad file must not stop a cohort. It fails again when its turn comes.
    return [path]


def open_labels(path: Path) -> Slide:
    """Open a label image with its stored values, whatever colours a palette or an inverted table gives them.

    Where the commonest of those is not 0, as in a palette that was sorted by colour, the colours count instead.
    """
    labels = _open_chosen(path, indices=True)
    values, counts = np.unique(labels.read(size=np.minimum(labels.shape, 1024).tolist()), return_counts=True)
    return _open_chosen(path) if values[counts.argmax()] else labels


def open_slide(source: Source, mpp: float | None = None, channels: Sequence[int | str] | None = None) -> Slide:
    """Open an image by its content; only NIfTI and MATLAB 4 files need their suffix.

    Args:
        source: a path, or one path per channel. Choices follow a path, as in ``scan.czi::scene=1::z=max``,
            ``volume.mat::axes=yxz`` or ``field.tif::flat_field=flat.tif``.
        mpp: µm per pixel, in place of what the file says.
        channels: which to keep, by name or index from 0.

    Raises:
        InputError: the file is missing, damaged, past a limit, or not one 2D image.

    Example:
        >>> np.save("scan.npy", np.ones((40, 60), np.uint16))
        >>> with open_slide("scan.npy", mpp=0.5) as slide:
        ...     slide.shape, slide.read((10, 20), (8, 16)).shape
        ((40, 60), (1, 8, 16))
    """
    slide = source if isinstance(source, Slide) else _open_paths(paths_of(source))
    if mpp is not None:
        if not 0 < mpp < float("inf"):
            raise InputError(f"{slide.name}: mpp must be a positive number of µm per pixel, got {mpp}.")
        slide = RelabelledSlide(slide)
        slide.mpp = (mpp, mpp)
    return ChannelView(slide, channels) if channels else slide
