"""Telling glass from tissue, on dark and on bright backgrounds.

Tissue that is taken for glass vanishes from the result, whereas glass that is taken for tissue only costs time. So an
area is glass only on positive evidence: it is as flat as the camera's noise allows, over more than a cell's width,
and it lies at one end of the slide's brightness. The tolerance follows the noise and not the contrast, which keeps
faint tissue. Flatness is local, so shading and whatever lies around a field do not change what is found in it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monai_vstain.slides.survey.grids import around, connected_to, evenly, grow, label, pool
from monai_vstain.slides.survey.spots import BLOCK, FINEST_PX, Spots, white_of

GAP_PX = 12
"""Glass is flat for this far all round some point. Narrower gaps are a part of the tissue."""
_MIN_BLOCKS, _SAMPLE = 4, 20_000
_MAX_DUST_SPOTS, _DUST_CONTRAST = 64, 1 / 7


@dataclass(frozen=True)
class GlassPrior:
    """What a model's training data says about its input.

    Attributes:
        background: ``dark`` or ``bright``; None where no glass was seen.
        tissue_range: the span of mean brightness in which nearly all tissue lay. Nothing inside it is glass.
        label_free: the input is not stained, so that no colour in it is taken for ink.
    """

    background: str | None = None
    tissue_range: Sequence[float] | None = None
    label_free: bool = False


class Glass(NamedTuple):
    """Which spots are glass, whether that is ``dark`` or ``bright``, and its level in each channel."""

    spots: np.ndarray
    background: str
    level: np.ndarray


def _grain(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In (N, channels, H, W) squares, each channel's step between pixels and range among means of 4 x 4 pixels."""
    steps = np.abs(np.diff(pixels)).sum(axis=(2, 3)) / max(pixels[0, 0, :, 1:].size, 1)
    spans = np.ptp(pool(pixels, FINEST_PX, np.add), axis=(2, 3)) / FINEST_PX**2
    return np.median(steps, axis=0), np.median(spans, axis=0)


class _Blocks:
    """The least, mean and greatest spot in each block: (channels, rows, columns), NaN beside unscanned area."""

    def __init__(self, spots: Spots) -> None:
        self.spots, self.radius = spots, spots.radius(GAP_PX)
        values = self.values = spots.scanned()
        self.low, self.high = pool(values, BLOCK, np.minimum), pool(values, BLOCK, np.maximum)
        self.mean = pool(values, BLOCK, np.add) / BLOCK**2
        self.scanned = ~np.isnan(self.mean[0])

    @cached_property
    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value within ``radius`` of each spot, and NaN where the spot itself is."""
        low, high = around(self.values, self.radius, np.fmin), around(self.values, self.radius, np.fmax)
        return low, np.maximum(high, self.values, out=high) if self.spots.unscanned.any() else high

    @cached_property
    def bright_level(self) -> float:
        """The brightness of the brightest twentieth of the blocks."""
        return float(np.percentile(self.high[:, *evenly(self.scanned, _SAMPLE)].mean(axis=0), 95))

    def smoothest(self) -> np.ndarray:
        """The tenth of the blocks with the least range."""
        span = (self.high - self.low).mean(axis=0)
        return span <= np.percentile(span[evenly(self.scanned, _SAMPLE)], 10)

    def at_end(self, bright: bool) -> np.ndarray:
        """The blocks that are brightest, or darkest, throughout."""
        outward = (self.low if bright else -self.high).mean(axis=0)
        count = min(max(_MIN_BLOCKS, int(self.scanned.sum()) // 200), int(self.scanned.sum()))
        return outward >= np.partition(outward[self.scanned], -count)[-count]

    def typical(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The median level of these blocks and the median range within them, each (channels, 1, 1)."""
        at = np.s_[:, *evenly(chosen, _SAMPLE)]
        level, span = (np.median(values, axis=1) for values in (self.mean[at], self.high[at] - self.low[at]))
        return level[:, None, None], span[:, None, None]

    def _pixels(self, chosen: np.ndarray) -> np.ndarray:
        rows, columns = evenly(chosen, 8)
        return self.spots.pixels_at((rows + 0.5) * BLOCK, (columns + 0.5) * BLOCK)

    def like_a_camera(self, chosen: np.ndarray) -> bool:
        """Whether the grain of these blocks is noise. At a low magnification tissue is as grainy, but it clumps, and
        darkens all colours together."""
        pixels = self._pixels(chosen)
        grain, span = _grain(pixels)
        grey = np.abs(np.diff(pixels.mean(axis=1))).sum()
        return bool(span.max() <= 1.1 * grain.max() or grey < 0.85 * np.abs(np.diff(pixels)).sum() / 3)

    def grain(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """:func:`_grain` at full size in these blocks."""
        return _grain(self._pixels(chosen))

    def only_noise(self, chosen: np.ndarray) -> bool:
        """In noise, means of 4 x 4 pixels differ far less than neighbouring pixels do. In tissue they do not."""
        grain, span = self.grain(chosen)
        ripple = 4 * self.spots.step if self.spots.step > self.spots.full_scale / 300 else 0  # Of 8-bit JPEG.
        return bool((span <= np.maximum(2 * grain, ripple)).all())

    def only_shading(self, tolerance: np.ndarray) -> bool:
        """Whether the blocks' means follow one smooth surface, as those of an unevenly lit empty field do."""
        rows, columns = evenly(self.scanned, _SAMPLE // 10)
        terms = np.polynomial.legendre.legvander2d(rows / len(self.scanned), columns / self.scanned.shape[1], (2, 2))
        means = self.mean[:, rows, columns].T
        misfit = np.abs(means - terms @ np.linalg.lstsq(terms, means)[0])
        return bool((np.percentile(misfit, 90, axis=0) <= tolerance.ravel() / 8).all())


def brightfield_glass(spots: Spots) -> Glass | None:
    """Glass in a colour picture: flat, unstained, and about as bright as anything in it."""
    blocks = _Blocks(spots)
    if not blocks.scanned.any():
        return None
    lightest = blocks.at_end(True)
    lamp, span = blocks.typical(lightest)
    tolerance = max(lamp.max(), 0.9 * spots.full_scale) * max(0.035 * FINEST_PX / spots.px, 0.012)
    # A noisy camera, as far as the steps between pixels bear that out.
    if 2 * span.max() > tolerance and (np.ptp(lamp) < 0.035 * lamp.max() or blocks.like_a_camera(lightest)):
        tolerance = max(tolerance, min(2 * span.max(), 3 * blocks.grain(lightest)[0].max(), 0.15 * lamp.max()))
    values, (low, high) = blocks.values, blocks.extremes
    (red, green, blue), most = high, high.max(axis=0)
    # Eosin takes out green. The lamp may be as pink as pale eosin, or more tinted, where nothing is lighter.
    neutral = (green > (red + blue) / 2 - 0.045 * most) & (high.min(axis=0) > 0.85 * most)
    tinted = (low > lamp - tolerance).all(axis=0) & (green > 0.88 * most) & (high.min(axis=0) > 0.72 * most)
    flat = ((high - low).max(axis=0) <= tolerance) & (neutral | tinted)
    flat &= most > max(0.8 * lamp.max(), 0.4 * spots.full_scale)
    if not flat.any():
        return None
    level, glass = np.median(values[:, *evenly(flat, _SAMPLE)], axis=1), grow(flat, blocks.radius)
    return Glass(glass | _grey_dust(values, glass, level), "bright", level)


def _grey_dust(values: np.ndarray, glass: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Small things that are barely visible, or without a stain's colour: dirt, bubbles and scratches."""
    pieces, count = label(~glass & ~np.isnan(values[0]))
    sizes = np.bincount(pieces.ravel())
    small = sizes <= min(4 * _MAX_DUST_SPOTS, np.count_nonzero(glass) / 2)
    small[0] = False
    at = np.divmod(np.flatnonzero(small[pieces]), pieces.shape[1])
    density = np.log(level[:, None] / np.maximum(values[:, *at], level.max() / 100))
    # The colour fringes of a bubble cancel in its sum. Those of a scrap with two dyes may too, but it is larger.
    parts = *density, np.ptp(density, axis=0), np.abs(density).max(axis=0), density.max(axis=0) > 0.1
    *total, colour, depth, visible = (np.bincount(pieces[at], part, count + 1) for part in parts)
    colour = np.where(sizes <= 2 * _MAX_DUST_SPOTS, np.ptp(total, axis=0), colour)
    return (small & ((colour <= 0.25 * depth) | (visible == 0)))[pieces]


def _peak(blocks: _Blocks, chosen: np.ndarray, bright: bool) -> tuple[np.ndarray, np.ndarray] | None:
    """The level of the untextured blocks that are like those ``chosen``, and how far a spot of them may stray."""
    for _ in range(3):  # Settle on the middle of their peak.
        level, span = blocks.typical(chosen)
        tolerance = 2 * span + 0.012 * np.abs(level) + 1.5 * blocks.spots.step + 1e-12
        chosen = (np.maximum(blocks.high - level, level - blocks.low) <= 0.75 * tolerance).all(axis=0)
        if chosen.sum() < min(_MIN_BLOCKS, blocks.scanned.sum()):
            return None
    # Resampling makes noise look like texture. But no tissue is both so smooth and so much darker than the rest.
    smooth = not bright and span.mean() <= 0.06 * level.mean() and level.mean() <= blocks.bright_level / 3
    return (level, tolerance) if smooth or blocks.only_noise(chosen) else None


def _glass_like(blocks: _Blocks, chosen: np.ndarray, bright: bool, prior: GlassPrior) -> Glass | None:
    """The glass of which these blocks are a sample, if they are."""
    if (peak := _peak(blocks, chosen, bright)) is None:
        return None
    (level, tolerance), radius, (low, high) = peak, blocks.radius, blocks.extremes
    known = [(edge - level.mean()) * (-1 if bright else 1) for edge in prior.tissue_range or ()]  # Tissue's contrast.
    if known and min(known) <= 0:
        return None
    inward, span = level - low if bright else high - level, high - low
    seeds, flat = (inward <= tolerance).all(axis=0) & ~np.isnan(span[0]), (span <= tolerance).all(axis=0)
    rest = evenly(~pool(grow(seeds, radius), BLOCK, np.logical_and) & blocks.scanned, _SAMPLE)
    if not (seeds & flat).any():
        return None
    sloping = (span <= 2 * tolerance).all(axis=0)
    if not rest[0].size or (grow(sloping, radius)[~np.isnan(span[0])].mean() > 0.95 and blocks.only_shading(tolerance)):
        flat = sloping
        if bright and not prior.background and level.mean() < 0.7 * white_of(blocks.spots.slide.dtype):
            return None  # An empty field is dark, unless it is plainly the lamp.
    else:
        depth = level[..., 0] - blocks.low[:, *rest] if bright else blocks.high[:, *rest] - level[..., 0]
        contrast = np.percentile(depth, 90, axis=1)[:, None, None]
        beyond = (level - blocks.high if bright else blocks.low - level) < -4 * tolerance
        # Tissue stands out from glass, on one side. It dims the lamp without hiding it, or the lamp is a bright speck.
        plain = (contrast >= 4 * tolerance).any() or rest[0].size < min(blocks.scanned.sum() / 5, _SAMPLE)
        plain = plain or (not bright and level.mean() <= blocks.bright_level / 2)
        if not known and (not plain or (bright and np.median(depth) > 0.8 * level.mean())):
            return None
        if beyond.any(axis=0).sum() > pool(seeds & flat, BLOCK, np.logical_or).sum() * (0.05 if bright else 2):
            return None
        if not bright:  # Shading, and the seams between a mosaic's fields, scale the glow of glass.
            flat = (span <= np.maximum(tolerance, 0.15 * high)).all(axis=0)
        flat &= (inward <= np.maximum(tolerance, np.minimum(contrast / 5, min(known, default=np.inf)))).all(axis=0)
    glass = grow(connected_to(flat | seeds, seeds), radius)
    glass |= _faint_dust(blocks, glass, level, tolerance, float(np.mean(known)) if known else None)
    return Glass(glass, "bright" if bright else "dark", level.ravel())


def _faint_dust(
    blocks: _Blocks, glass: np.ndarray, level: np.ndarray, tolerance: np.ndarray, usual: float | None
) -> np.ndarray:
    """Specks that are tiny, and far fainter than tissue, whose contrast is ``usual``. Glass is strewn with them."""
    values, least = blocks.values, 3 if blocks.spots.fine else 1
    pieces, count = label(~glass & ~np.isnan(values[0]))
    sizes = np.bincount(pieces.ravel())
    small = sizes <= _MAX_DUST_SPOTS
    small[0] = False
    if not small.any():
        return np.zeros_like(glass)
    if usual is None:
        substantial = evenly(~small[pieces] & (pieces > 0), _SAMPLE)
        usual = (
            np.percentile(np.abs(values[:, *substantial] - level[..., 0]).max(axis=0), 75) if substantial[0].size else 0
        )
    at = np.divmod(np.flatnonzero(small[pieces]), pieces.shape[1])
    contrast = np.abs(values[:, *at] - level[..., 0])
    clear = ((contrast > 1.5 * tolerance[..., 0]) & (contrast > _DUST_CONTRAST * usual)).any(axis=0)
    return (small & (np.bincount(pieces[at], clear, count + 1) < least))[pieces]


def plain_glass(spots: Spots, prior: GlassPrior, may_be_bright: bool) -> Glass | None:
    """Glass where colour says nothing: the larger of the flat areas at the dark and at the bright end."""
    blocks = _Blocks(spots)
    if not blocks.scanned.any():
        return None
    dark = bright = None
    if prior.background == "bright" or (may_be_bright and not prior.background):
        bright = _glass_like(blocks, blocks.at_end(True), True, prior)
    if prior.background != "bright":
        dark = _glass_like(blocks, blocks.at_end(False), False, prior)
        # The darkest glass may be only a shaded corner of it. The rest is then what is smoothest.
        smoothest = blocks.smoothest()
        if not dark or (pool(dark.spots, BLOCK, np.logical_and) & smoothest).sum() < smoothest.sum() / 4:
            other = _glass_like(blocks, smoothest, False, prior)
            if other and other.level.mean() <= blocks.bright_level / 2 and _size(other) > 3 * _size(dark):
                dark = other
    return max(bright, dark, key=_size)


def _size(glass: Glass | None) -> int:
    return int(glass.spots.sum()) if glass else 0
