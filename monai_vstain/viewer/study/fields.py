"""The images of a study, brought to one size and pixel size wherever a difference would give their kind away."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from monai_vstain.data import Row
from monai_vstain.slides import Slide, at_pixel_size, in_srgb, open_slide
from monai_vstain.transforms.degradation import as_jpeg
from monai_vstain.utils import InputError

MAX_SIDE_PX = 4096
_LEAST_KEPT = 0.9


class Field(NamedTuple):
    """A part of an 8-bit RGB slide: ``location`` and ``size`` are along (rows, columns)."""

    slide: Slide
    location: np.ndarray
    size: np.ndarray

    def at(self, mpp: float | None) -> Field:
        """The same area at that pixel size, where both are known."""
        slide = at_pixel_size(self.slide, mpp if self.slide.mpp else None)
        start, stop = np.rint(np.divide(slide.shape, self.slide.shape) * [self.location, self.location + self.size])
        return Field(slide, start.astype(int), np.maximum(stop - start, 1).astype(int))

    def middle(self, size: np.ndarray) -> Field:
        return Field(self.slide, self.location + (self.size - size) // 2, size)

    def pixels(self, jpeg_quality: int | None = None) -> np.ndarray:
        """(rows, columns, 3) uint8, perhaps after a pass through JPEG."""
        with self.slide:
            pixels = self.slide.read(self.location.tolist(), self.size.tolist()).transpose(1, 2, 0)
        if jpeg_quality is None:
            return pixels
        return np.asarray(Image.open(as_jpeg(pixels, jpeg_quality)))


def field_of(row: Row, kind: str, slide: Slide) -> Field:
    """The part of ``slide`` that the row's ``KIND_region`` names; by default all."""
    if not slide.rgb or slide.dtype != np.uint8:
        raise InputError(f"{slide.name}: is not 8-bit RGB; export it as readers should see it.")
    if kind == "real" and slide.provenance.get("synthetic") == "true":
        raise InputError(f"{slide.name}: is a generated image, but is listed as real; check the columns.")
    text, (rows, columns) = row.get(f"{kind}_region"), slide.shape
    numbers = re.split(r"[\s,;]+", text) if text else ["0", "0", str(columns), str(rows)]
    x, y, width, height = map(int, numbers) if re.fullmatch(r"(\d{1,7},){4}", ",".join(numbers) + ",") else [0] * 4
    if not (0 < width <= columns - x and 0 < height <= rows - y):
        raise InputError(f"{kind}_region is {text!r}; write 'x y width height' within its {columns} x {rows} px.")
    return Field(slide, np.array([y, x]), np.array([height, width]))


def listed_fields(row: Row) -> dict[str, Field]:
    """The row's ``real`` and ``generated`` images. Its ``mpp`` is the real one's, and the other's if that has none."""
    slides = {kind: in_srgb(open_slide(row.paths(kind))) for kind in ("real", "generated") if row.get(kind)}
    if not slides:
        raise InputError("names no image; fill in real or generated, or delete the row.")
    return {
        kind: field_of(row, kind, slide if kind == "generated" and slide.mpp else open_slide(slide, row.mpp))
        for kind, slide in slides.items()
    }


def make_alike(fields: Sequence[Field], field_size: int | None) -> tuple[list[Field], float | None]:
    """``fields`` at the coarsest of their pixel sizes, and cut to the middle that all have.

    Returns:
        Those, and their pixel size if each has one.
    """
    sizes = [max(field.slide.mpp) for field in fields if field.slide.mpp]
    mpp = max(sizes, default=None)
    fields = [field.at(mpp) for field in fields]
    shared = np.min([field.size for field in fields], axis=0)
    for field in fields:
        where = f"{field.slide.name}: has {field.size[1]} x {field.size[0]} px"
        if field_size and field.size.min() < field_size:
            raise InputError(f"{where}, less than --field_size {field_size}; lower that.")
        if not field_size and (shared < _LEAST_KEPT * field.size).any():
            raise InputError(
                f"{where}, but others only {shared[1]} x {shared[0]}, and readers must get one size; "
                "give them one size or their pixel sizes, or show their middles by --field_size."
            )
        if not field_size and shared.max() > MAX_SIDE_PX:
            raise InputError(f"{where}, above {MAX_SIDE_PX} a side; name a part in real_region and generated_region.")
    size = np.full(2, field_size) if field_size else shared
    return [field.middle(size) for field in fields], mpp if len(sizes) == len(fields) else None
