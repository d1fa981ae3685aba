"""A high-magnification scan, with the real low-magnification one where that exists."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from monai_vstain.data.manifest import Row
from monai_vstain.data.sections import Section, make_section
from monai_vstain.networks import SCALES, halvings
from monai_vstain.slides import (
    GlassPrior,
    ResampledSlide,
    Slide,
    Source,
    TissueMask,
    at_pixel_size,
    find_tissue,
    open_slide,
    summarise,
)
from monai_vstain.transforms import check_stain, check_stain_range, unit_range, white_of
from monai_vstain.transforms.degradation import RandScanDegradation, to_8_bits
from monai_vstain.utils import InputError

_SLACK = 1.25  # An image may be this much too coarse for a scale, and still stand for it.
_MIN_SIDE_PX = 32
_MOST_GLASS_NOISE = 0.025


@dataclass(frozen=True)
class ScanPair(Section):
    """A section on the model's input grid, with ``target`` on a grid that is ``scale`` times as fine.

    Attributes:
        target: the high-magnification scan.
        scale: 8 for a 40x image under a 5x model, 4 for a 20x one, which shows nothing of x8.
        real: whether ``input`` is a scan. Otherwise it only gives the grid, and inputs are made from ``target``.
    """

    target: Slide = field(kw_only=True)
    scale: int = field(kw_only=True)
    real: bool = field(kw_only=True)

    @property
    def slides(self) -> tuple[Slide, ...]:
        return (self.target, self.input) if self.real else (self.target,)


def open_colour_scan(source: Source, mpp: float | None = None, channels: Sequence[int | str] | None = None) -> Slide:
    """A real RGB scan, as super-resolution learns from it and enlarges it."""
    slide = open_slide(source, mpp, channels)
    if slide.provenance.get("synthetic"):
        raise InputError(f"{slide.name}: is itself a generated image; give a real scan.")
    return check_stain(slide)


def find_stained_tissue(slide: Slide) -> TissueMask:
    """Mask a scan from :func:`open_colour_scan`. This reads all of it, and refuses values that miss their bit depth."""
    overview = summarise(slide)
    check_stain_range(slide, float(overview.high.max() / white_of(slide.dtype)))
    mask = find_tissue(slide, GlassPrior("bright"), overview)
    # At 5x, even tissue is so fine-grained that it can pass for noisy glass, and would be painted over.
    return replace(mask, cells=mask.cells | (overview.noise.max(axis=0) > _MOST_GLASS_NOISE * white_of(slide.dtype)))


def open_scans(row: Row, mpp: float | None, channels: Sequence[int | str] | None) -> tuple[Slide, Slide | None]:
    """A row's ``image`` and ``input``. A given pixel size is the input's, where there is one."""
    if not row.get("input"):
        return open_colour_scan(row.paths("image"), row.mpp or mpp, channels), None
    low = open_colour_scan(row.paths("input"), row.mpp or mpp, channels)
    return open_colour_scan(row.paths("image"), channels=channels), low


def largest_scale(ratio: float) -> int:
    """The largest scale that an image can stand for if it is ``ratio`` times as fine as the input; 1 for none."""
    return max((scale for scale in SCALES if scale <= ratio * _SLACK), default=1)


def _scale_within(ratio: float, high: Slide) -> int:
    if largest_scale(ratio) == 1:
        raise InputError(
            f"{high.name}: is only {ratio:.2g} times as fine as the model's input, so it shows nothing to enlarge to; "
            "give the high-magnification scan as image, or correct its pixel size by --mpp."
        )
    return largest_scale(ratio)


def _simulated(high: Slide, model_mpp: float | None) -> tuple[Slide, Slide, int]:
    if model_mpp and not high.mpp:
        raise InputError(f"{high.name}: has no pixel size, and the model needs one; give the image's by --mpp.")
    scale = _scale_within(model_mpp / max(high.mpp), high) if model_mpp and high.mpp else SCALES[-1]
    target = at_pixel_size(high, model_mpp and model_mpp / scale)
    grid = ResampledSlide(target, (max(target.shape[0] // scale, 1), max(target.shape[1] // scale, 1)))
    grid.mpp = target.mpp and (target.mpp[0] * scale, target.mpp[1] * scale)
    return grid, target, scale


def _scanned(high: Slide, low: Slide, model_mpp: float | None) -> tuple[Slide, Slide, int]:
    ratios = np.divide(high.shape, low.shape)
    same_shape = abs(high.shape[1] / ratios[0] - low.shape[1]) <= 1
    if not same_shape or (high.mpp and low.mpp and not np.allclose(ratios * high.mpp, low.mpp, rtol=0.05)):
        raise InputError(
            f"{high.name}: does not cover the area of {low.name}; align the two by 'vstain pair --scale 8'."
        )
    grid = at_pixel_size(low, model_mpp)
    scale = _scale_within(high.shape[0] / grid.shape[0], high)
    shape = grid.shape[0] * scale, grid.shape[1] * scale
    target = high if high.shape == shape else ResampledSlide(high, shape)
    target.mpp = grid.mpp and (grid.mpp[0] / scale, grid.mpp[1] / scale)
    return grid, target, scale


def open_scan_pair(
    row: Row, model_mpp: float | None, mpp: float | None = None, channels: Sequence[int | str] | None = None
) -> ScanPair:
    """Open and mask a row for a model whose input has ``model_mpp``. Regions are drawn on ``input``, else ``image``."""
    high, low = open_scans(row, mpp, channels)
    with high, low or high as main:
        grid, target, scale = _scanned(high, low, model_mpp) if low else _simulated(high, model_mpp)
        if min(grid.shape) < _MIN_SIDE_PX:
            raise InputError(f"{high.name}: gives an input of under {_MIN_SIDE_PX} px a side; use larger images.")
        if low:
            find_stained_tissue(high)  # Damage shows now, and not in the middle of training.
        mask = find_stained_tissue(main).resized(main.shape, grid.shape)
        section = make_section(row, main.shape, grid, mask)
        return ScanPair(**vars(section), target=target, scale=scale, real=low is not None)


def as_tensor(pixels: np.ndarray) -> torch.Tensor:
    """A scan's (3, H, W) pixels in [0, 1]."""
    return torch.from_numpy(unit_range(pixels))


def input_and_targets(
    high: torch.Tensor, scale: int, degradation: RandScanDegradation | None = None
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """From (3, H, W) at ``scale``: a simulated 8-bit scan at 1 / ``scale`` of that size, and the truth from x2 up."""
    low, *targets = (level[0] for level in halvings(high[None], scale))
    return to_8_bits(low) if degradation is None else degradation(targets[0]), targets
