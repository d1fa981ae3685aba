"""An input with its real stains, opened and checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from monai_vstain.data.manifest import Row
from monai_vstain.data.sections import Section, make_section
from monai_vstain.data.targets import matched_real, open_real
from monai_vstain.slides import MPP_TOLERANCE, ResampledSlide, Slide, TissueMask
from monai_vstain.transforms import Target
from monai_vstain.utils import InputError


@dataclass(frozen=True)
class Pair(Section):
    """An input with its real stains, roughly aligned on one pixel grid.

    Attributes:
        reals: by the name of each target that the row has.
        scarce: by the output channel of each rare marker, the cells of ``mask`` that show it.
    """

    reals: Mapping[str, Slide] = field(kw_only=True)
    scarce: Mapping[int, np.ndarray] = field(default_factory=dict, kw_only=True)

    @property
    def target(self) -> Slide:
        """The real stain, of a pair that has one."""
        (real,) = self.reals.values()
        return real

    @property
    def slides(self) -> tuple[Slide, ...]:
        return self.input, *self.reals.values()

    def only(self, name: str) -> Pair:
        """The pair of the input and that target."""
        return replace(self, reals={name: self.reals[name]}) if len(self.reals) > 1 else self


def require_same_area(source: Slide, real: Slide) -> Slide:
    """``real``, if it covers the area of ``source``."""
    sizes = [np.multiply(slide.shape, slide.mpp) for slide in (source, real) if slide.mpp]
    if real.shape != source.shape and not (len(sizes) == 2 and np.allclose(sizes[0], sizes[1], rtol=MPP_TOLERANCE / 5)):
        raise InputError(
            f"{real.name}: is {real.shape[1]} x {real.shape[0]} px, but its input is "
            f"{source.shape[1]} x {source.shape[0]}; align and crop the two to the same area first."
        )
    return real


def open_target(row: Row, source: Slide, target: Target | None = None) -> Slide:
    """The row's real stain of ``target``, by default a lone brightfield one, checked against its input as stored."""
    target = target or Target()
    return require_same_area(source, matched_real(open_real(row, target), target))


def make_pair(
    row: Row, stored_shape: tuple[int, int], source: Slide, reals: Mapping[str, Slide], mask: TissueMask
) -> Pair:
    """Bring ``reals`` and the row's regions to the grid of ``source``, which the file holds at ``stored_shape``."""
    on_grid = {
        n: real if real.shape == source.shape else ResampledSlide(real, source.shape) for n, real in reals.items()
    }
    return Pair(**vars(make_section(row, stored_shape, source, mask)), reals=on_grid)
