"""From a path to the right kind of slide."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from monai_vstain.slides.base import Slide, unreadable
from monai_vstain.slides.picture import PictureSlide
from monai_vstain.slides.tiff import TiffSlide, parse_tiff
from monai_vstain.slides.vendor import VendorSlide
from monai_vstain.slides.views import ChannelView, JoinedSlide, SlideView
from monai_vstain.utils import InputError

Source = Slide | str | os.PathLike | Sequence[str | os.PathLike]
"""A slide, a path, or one path per channel, as a sequence or joined by ``|``."""

SUFFIXES = (
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".png", ".jpg", ".jpeg"),
    *(".svs", ".ndpi", ".scn", ".bif", ".mrxs", ".vms", ".vmu", ".svslide", ".dcm"),
)
_VENDOR_TIFFS = {"svs", "ndpi", "scn", "bif", "philips"}


def _is_vendor_tiff(path: Path) -> bool:
    with parse_tiff(path) as tiff:
        first = tiff.pages.first
        if not (_VENDOR_TIFFS & first.flags and first.samplesperpixel == 3 and first.is_tiled):
            return False
        for page in tiff.pages:  # OpenSlide would only notice at the first missing tile.
            if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > tiff.filehandle.size:
                raise unreadable(path, "it ends before its pixels do")
        return True


def _open_file(path: Path) -> Slide:
    if not path.is_file():
        cause = "is a folder; give an image file, such as OME-TIFF" if path.is_dir() else "no such file; check the path"
        raise InputError(f"{path}: {cause}.")
    with path.open("rb") as file:
        head = file.read(132)
    if len(head) < 32:
        raise unreadable(path, f"it has {len(head)} bytes")
    if head.startswith((b"\x89PNG", b"\xff\xd8")):
        return PictureSlide(path)
    is_tiff = head[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+") and head[128:] != b"DICM"
    return TiffSlide(path) if is_tiff and not _is_vendor_tiff(path) else VendorSlide(path)


def paths_of(source: str | os.PathLike | Sequence[str | os.PathLike]) -> tuple[Path, ...]:
    """The files that ``source`` names."""
    if not isinstance(source, str | os.PathLike):
        return tuple(map(Path, source))
    text = os.fspath(source)
    return (Path(text),) if os.path.exists(text) else tuple(Path(part.strip()) for part in text.split("|"))


def open_slide(source: Source, mpp: float | None = None, channels: Sequence[int | str] | None = None) -> Slide:
    """Open an image by its content, whatever its suffix.

    Args:
        source: a path, or one path per channel.
        mpp: µm per pixel, in place of what the file says.
        channels: which to keep, by name or index from 0.

    Raises:
        InputError: the file is missing, damaged, past a limit, or not one 2D image.
    """
    parts = [source] if isinstance(source, Slide) else [_open_file(path) for path in paths_of(source)]
    slide = parts[0] if len(parts) == 1 else JoinedSlide(parts)
    if mpp is not None:
        if not 0 < mpp < float("inf"):
            raise InputError(f"{slide.name}: mpp must be a positive number of µm per pixel, got {mpp}.")
        slide = SlideView(slide)
        slide.mpp = (mpp, mpp)
    return ChannelView(slide, channels) if channels else slide
