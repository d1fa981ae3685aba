"""The survey itself: the decisions in their order, and what they leave for each cell.

- The range in use is the least of 8, 10, 12, 14 and 16 bits, or of the like for floats, that holds the brightest parts,
  specks aside.
- The kind is ``grey`` for one channel, else ``brightfield`` colour or ``fluorescence``.
- Unscanned area is what the file lacks, and margins of pure black or white.
- Glass is flat over 28 px, within the camera's noise and shading, at the dark or bright end. In doubt, an area is
  tissue.
- Dust is small, and has no stain's hue or under a seventh of the tissue's contrast.
- Ink is wider than 18 µm, has no white gaps, and is dark without detail or of a hue that haematoxylin, eosin and DAB
  cannot mix.

Cells are 16 px a side, and larger above 270 megapixels.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monai_vstain.slides.base import Slide
from monai_vstain.slides.survey.frame import find_frame
from monai_vstain.slides.survey.glass import Glass, GlassPrior, brightfield_glass, plain_glass
from monai_vstain.slides.survey.grids import evenly, grow, pool, shrink
from monai_vstain.slides.survey.ink import find_ink
from monai_vstain.slides.survey.kinds import Kind, find_kind
from monai_vstain.slides.survey.spots import RIM, Spots
from monai_vstain.slides.tissue import TissueMask
from monai_vstain.slides.views import CroppedSlide
from monai_vstain.slides.window import Window

_LEAST_CELL_PX, _LEAST_CUT_PX = 16, 64


class Cell(IntEnum):
    """What a cell of a survey shows."""

    UNSCANNED = 0
    GLASS = 1
    INK = 2
    TISSUE = 3
    INKED_TISSUE = 4


@dataclass(frozen=True)
class Survey:
    """What a slide shows. Get one from :func:`survey_slide`.

    Attributes:
        kind: ``brightfield`` colour, ``fluorescence`` (any dark field), or one ``grey`` channel.
        one_signal: whether all channels show the same, as in a grey or false-colour picture saved as RGB.
        full_scale: the greatest value of the range in use, such as 4095 for 12 bits in a 16-bit file.
        cells: (cell rows, cell columns) of :class:`Cell`.
        mean: (channels, cell rows, cell columns) in the slide's units.
        peak: the same for the brightest spot of each cell, hot pixels aside.
        noise: (channels,) the camera's on glass, as a standard deviation; zero where there is no glass.
        white: (channels,) the glass of a bright picture as a share of ``full_scale``; else its lightest parts.
        tissue: the mask of all tissue, under ink or not.
        padded: the mask of the cells that hold any unscanned area.
        frame: where the picture lies within a blank margin that was put round it; else the whole slide.
        framed: the survey of that picture alone, where there is such a margin.
    """

    kind: Kind
    one_signal: bool
    full_scale: float
    cells: np.ndarray
    mean: np.ndarray
    peak: np.ndarray
    noise: np.ndarray
    white: np.ndarray
    tissue: TissueMask
    padded: TissueMask
    frame: Window
    framed: Survey | None = None

    def without_margin(self, slide: Slide) -> tuple[Slide, Survey]:
        """The part of the surveyed ``slide`` that lies in ``frame``, and its survey. Counts and grades come from it."""
        if self.framed is None:
            return slide, self
        return CroppedSlide(slide, self.frame.location, self.frame.size), self.framed

    @cached_property
    def clear_tissue(self) -> TissueMask:
        """The tissue that is not under ink, on which things are counted and graded."""
        return self.tissue.only(self.cells == Cell.TISSUE)

    def shares(self) -> dict[str, float]:
        """The share of the slide's area for each :class:`Cell`, by its name in lower case."""
        tissue = self.tissue.shares.astype(np.float32) * self.tissue.cells
        found = {
            cell: float(np.where(self.cells == cell, tissue if cell >= Cell.TISSUE else 1, 0).mean()) for cell in Cell
        }
        found[Cell.GLASS] += 1 - sum(found.values())
        return {cell.name.lower(): max(share, 0.0) for cell, share in found.items()}


def _is_padding(spots: Spots) -> bool:
    """Whether a dark field's black areas are unscanned, since its camera comes nowhere near zero elsewhere."""
    rows, columns = evenly(~grow(spots.black | spots.unscanned, RIM + 1), 20_000)
    if not len(rows):
        return False
    lowest, low = np.percentile(spots.values[:, rows, columns].mean(axis=0), [0.1, 2])
    return bool(0 < low - lowest < lowest / 4)


def _edge_shares(spots: Spots, tissue: np.ndarray, outside: np.ndarray, level: np.ndarray) -> np.ndarray:
    """How much of each spot is tissue. One beside ``outside`` is a mix of ``level`` and its inner neighbours."""
    shares, edge = tissue.astype(np.float32), tissue & grow(outside, 1)
    rows, columns = np.nonzero(edge)
    steps = np.mgrid[-1:2, -1:2].reshape(2, 9, 1)
    near = (rows + steps[0]).clip(0, len(edge) - 1), (columns + steps[1]).clip(0, edge.shape[1] - 1)
    contrast, inner = np.abs(spots.values[:, *near] - level[:, None, None]).sum(axis=0), (tissue & ~edge)[near]
    usual = (contrast * inner).sum(axis=0) / np.maximum(inner.sum(axis=0), 1)
    shares[rows, columns] = np.minimum(1.2 * contrast[4] / np.maximum(usual, 1e-12), 1)
    return shares


def _white(spots: Spots, glass: Glass | None) -> np.ndarray:
    if glass and glass.background == "bright":
        return glass.level
    if not (scanned := ~grow(spots.unscanned, RIM)).any():
        return np.full(len(spots.values), spots.full_scale)
    lightest = np.percentile(spots.values[:, *evenly(scanned, 50_000)], 99.5, axis=1)
    return np.maximum(lightest, 0.9 * spots.full_scale).astype(np.float32)


def _noise(spots: Spots, glass: Glass | None) -> np.ndarray:
    places = evenly(shrink(glass.spots & ~spots.unscanned, 2), 3) if glass else None
    if places is None or not places[0].size:
        return np.zeros(len(spots.values))
    return np.median(spots.pixels_at(places[0] + 0.5, places[1] + 0.5).std(axis=(2, 3)), axis=0)


def _cut_off(spots: Spots, tissue: np.ndarray) -> np.ndarray:
    """Tissue that ends at unwritten area along a stretch, and not just with a corner."""
    if not spots.unwritten.any():
        return spots.unwritten
    beside = tissue & grow(spots.unwritten, 1)
    radius, stretch = spots.radius(_LEAST_CUT_PX / 2), np.zeros_like(beside)
    for axis in (0, 1):
        stretch |= ndimage.minimum_filter1d(beside, 2 * radius + 1, axis, mode="constant")
    return beside & grow(stretch, radius)


class _Found(NamedTuple):
    """What was decided, spot by spot. ``shares`` is how much of each spot is tissue."""

    kind: Kind
    one_signal: bool
    full_scale: float
    glass: Glass | None
    white: np.ndarray
    noise: np.ndarray
    tissue: np.ndarray
    ink: np.ndarray
    shares: np.ndarray
    unscanned: np.ndarray


def _decide(spots: Spots, prior: GlassPrior) -> _Found:
    kind, one_signal = find_kind(spots)
    if kind == "brightfield" and prior.background == "dark":
        kind = "fluorescence"
    elif spots.slide.channels == 3 and prior.background == "bright" and not prior.label_free:
        kind = "brightfield"
    stained = kind == "brightfield" and not prior.label_free
    if spots.black.any() and (kind == "brightfield" or _is_padding(spots)):
        spots.unscanned = spots.unscanned | spots.black
    if stained:
        glass = brightfield_glass(spots)
    else:
        glass = plain_glass(spots, prior, may_be_bright=kind != "fluorescence" or not spots.slide.rgb)

    rim = grow(spots.unscanned, RIM)
    tissue, white = ~rim & ~glass.spots if glass else ~rim, _white(spots, glass)
    ink, covered = find_ink(spots, tissue, white) if stained else (np.zeros_like(tissue),) * 2
    tissue, ink = (part | (grow(part, RIM) & rim & ~spots.unscanned) for part in (tissue & (covered | ~ink), ink))
    shares = _edge_shares(spots, tissue, glass.spots & ~tissue, glass.level) if glass else tissue.astype(np.float32)
    if spots.unscanned.any():
        fill = np.median(spots.values[:, *evenly(spots.unscanned, 1000)], axis=1)
        shares = np.minimum(shares, _edge_shares(spots, tissue, spots.unscanned, fill))
    noise = _noise(spots, glass)
    return _Found(kind, one_signal, spots.full_scale, glass, white, noise, tissue, ink, shares, spots.unscanned)


def _margin_glass(found: _Found, picture: Spots, level: np.ndarray) -> Glass | None:
    """The glass of a slide whose margin has this ``level``. None where the margin is no glass of that ``picture``."""
    if found.glass:  # Its own, unless it is itself a flat thing on the margin's glass.
        apart = np.abs(level - found.glass.level).max() > np.abs(level - picture.top).max() / 2
        return None if apart and found.kind != "brightfield" else found.glass
    low, high = np.percentile(picture.values.mean(axis=0), [25, 75])
    bright = found.kind == "brightfield" or level.mean() > high
    return Glass(~found.tissue, "bright" if bright else "dark", level) if bright or level.mean() <= low else None


def _with_margin(found: _Found, picture: Spots, spots: Spots, frame: Window) -> _Found | None:
    """What was ``found`` in a ``picture``, on the spots of its whole slide. None where it cannot stand alone."""
    overlaps = []
    for start, length, count, own in zip(frame.location, frame.size, spots.black.shape, found.ink.shape, strict=True):
        edges = (np.arange(count + 1)[:, None] * spots.px - start).clip(0, length) - np.arange(own) * picture.px
        overlaps.append(np.diff(edges.clip(0, picture.px), axis=0).astype(np.float32) / spots.px)
    down, across = overlaps
    inside = np.outer(down.any(axis=1), across.any(axis=1))
    padding = spots.unscanned if (picture.black & ~found.unscanned).any() else spots.unscanned | spots.black
    shares, tissue, ink, unscanned = (
        down @ part @ across.T for part in (found.shares, found.tissue, found.ink, found.unscanned)
    )
    unscanned = np.where(inside, unscanned > 0.5, grow(padding & ~inside, 1))
    if (clear := ~inside & ~unscanned).any():
        if not (glass := _margin_glass(found, picture, np.median(spots.values[:, *evenly(clear, 20_000)], axis=1))):
            return None
        found = found._replace(glass=glass, white=glass.level if glass.background == "bright" else found.white)
    return found._replace(tissue=tissue > 0, ink=ink > 0, shares=shares, unscanned=unscanned)


def _in_cells(spots: Spots, found: _Found) -> Survey:
    side, glass = max(2, round(_LEAST_CELL_PX / spots.px)), found.glass
    has_tissue, has_ink = (pool(part, side, np.logical_or) for part in (found.tissue, found.ink))
    conditions = [has_tissue & has_ink, has_tissue, has_ink, ~pool(found.unscanned, side, np.logical_and)]
    cells = np.select(conditions, [Cell.INKED_TISSUE, Cell.TISSUE, Cell.INK, Cell.GLASS], Cell.UNSCANNED)
    mask = TissueMask(
        has_tissue,
        (side * spots.px, side * spots.px),
        glass.background if glass else None,
        glass.level if glass else None,
        shares=(pool(found.shares, side, np.add) / side**2).astype(np.float16),
        inked=cells == Cell.INKED_TISSUE,
        cut_off=pool(_cut_off(spots, found.tissue), side, np.logical_or),
    )
    return Survey(
        kind=found.kind,
        one_signal=found.one_signal,
        full_scale=found.full_scale,
        cells=cells.astype(np.uint8),
        mean=pool(spots.values, side, np.add) / side**2,
        peak=pool(spots.values, side, np.maximum),
        noise=found.noise,
        white=found.white / found.full_scale,
        tissue=mask,
        padded=TissueMask(pool(grow(found.unscanned, RIM), side, np.logical_or), mask.cell_px),
        frame=Window(0, 0, *spots.slide.shape),
    )


def _survey(spots: Spots, prior: GlassPrior) -> tuple[Survey, _Found]:
    if frame := find_frame(spots):
        picture = Spots(CroppedSlide(spots.slide, frame.location, frame.size))
        inner, found = _survey(picture, prior)
        if whole := _with_margin(found, picture, spots, frame):
            frame = Window(*np.add(inner.frame, frame.location * 2).tolist())
            outer = _in_cells(spots, whole)
            tissue = replace(outer.tissue, frame=np.divide(frame, outer.tissue.cell_px * 2).tolist())
            return replace(outer, tissue=tissue, frame=frame, framed=inner.framed or inner), whole
    found = _decide(spots, prior)
    return _in_cells(spots, found), found


def survey_slide(slide: Slide, prior: GlassPrior | None = None) -> Survey:
    """Decide in one pass what ``slide`` shows. Where glass cannot be told with confidence, it counts as tissue.

    Args:
        slide: of any size, type and kind. Memory does not grow with it.
        prior: what a model knows of such slides.

    >>> from monai_vstain.slides import ArraySlide
    >>> pixels = np.full((3, 128, 256), 3900, np.uint16)
    >>> pixels[:, :, :64] = np.array([3300, 1900, 3100])[:, None, None]
    >>> found = survey_slide(ArraySlide(pixels))
    >>> found.kind, found.full_scale, found.shares()["tissue"]
    ('brightfield', 4095, 0.25)
    """
    return _survey(Spots(slide), prior or GlassPrior())[0]


def find_tissue(slide: Slide, prior: GlassPrior | None = None) -> TissueMask:
    """The tissue of ``slide``, from its survey."""
    return survey_slide(slide, prior).tissue
