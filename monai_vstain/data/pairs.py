"""A label-free image with its stain, opened and checked."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from monai_vstain.data.manifest import Row
from monai_vstain.data.sections import Section, make_section
from monai_vstain.slides import MPP_TOLERANCE, ResampledSlide, Slide, TissueMask, in_srgb, open_slide
from monai_vstain.transforms import check_stain
from monai_vstain.utils import InputError


@dataclass(frozen=True)
class Pair(Section):
    """A label-free slide with ``target``, its real stain, roughly aligned on one pixel grid."""

    target: Slide = field(kw_only=True)

    @property
    def slides(self) -> tuple[Slide, ...]:
        return self.input, self.target


def open_target(row: Row, source: Slide) -> Slide:
    """The row's stain, checked against its label-free slide as stored."""
    target = in_srgb(check_stain(open_slide(row.paths("target"))))
    if target.shape != source.shape and not _same_area(source, target):
        raise InputError(
            f"{target.name}: is {target.shape[1]} x {target.shape[0]} px, but its input is "
            f"{source.shape[1]} x {source.shape[0]}; align and crop the two to the same area first."
        )
    return target


def _same_area(a: Slide, b: Slide) -> bool:
    if not (a.mpp and b.mpp):
        return False
    return np.allclose(np.multiply(a.shape, a.mpp), np.multiply(b.shape, b.mpp), rtol=MPP_TOLERANCE / 5)


def make_pair(row: Row, stored_shape: tuple[int, int], source: Slide, target: Slide, mask: TissueMask) -> Pair:
    """Bring ``target`` and the row's regions to the grid of ``source``, which the file holds at ``stored_shape``."""
    section = make_section(row, stored_shape, source, mask)
    return Pair(
        **vars(section), target=target if target.shape == source.shape else ResampledSlide(target, source.shape)
    )
