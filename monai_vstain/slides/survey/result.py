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

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy import ndimage

from monai_vstain.slides.base import Slide
from monai_vstain.slides.survey.glass import Glass, GlassPrior, brightfield_glass, plain_glass
from monai_vstain.slides.survey.grids import evenly, grow, pool, shrink
from monai_vstain.slides.survey.ink import find_ink
from monai_vstain.slides.survey.kinds import Kind, find_kind
from monai_vstain.slides.survey.spots import RIM, Spots
from monai_vstain.slides.tissue import TissueMask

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
    spots, prior = Spots(slide), prior or GlassPrior()
    kind, one_signal = find_kind(spots)
    if kind == "brightfield" and prior.background == "dark":
        kind = "fluorescence"
    elif slide.channels == 3 and prior.background == "bright" and not prior.label_free:
        kind = "brightfield"
    stained = kind == "brightfield" and not prior.label_free
    if spots.black.any() and (kind == "brightfield" or _is_padding(spots)):
        spots.unscanned = spots.unscanned | spots.black
    if stained:
        glass = brightfield_glass(spots)
    else:
        glass = plain_glass(spots, prior, may_be_bright=kind != "fluorescence" or not slide.rgb)

    rim = grow(spots.unscanned, RIM)
    tissue, white = ~rim & ~glass.spots if glass else ~rim, _white(spots, glass)
    ink, covered = find_ink(spots, tissue, white) if stained else (np.zeros_like(tissue),) * 2
    tissue, ink = (part | (grow(part, RIM) & rim & ~spots.unscanned) for part in (tissue & (covered | ~ink), ink))
    shares = _edge_shares(spots, tissue, glass.spots & ~tissue, glass.level) if glass else tissue.astype(np.float32)
    if spots.unscanned.any():
        fill = np.median(spots.values[:, *evenly(spots.unscanned, 1000)], axis=1)
        shares = np.minimum(shares, _edge_shares(spots, tissue, spots.unscanned, fill))

    side = max(2, round(_LEAST_CELL_PX / spots.px))
    has_tissue, has_ink = (pool(part, side, np.logical_or) for part in (tissue, ink))
    conditions = [has_tissue & has_ink, has_tissue, has_ink, ~pool(spots.unscanned, side, np.logical_and)]
    cells = np.select(conditions, [Cell.INKED_TISSUE, Cell.TISSUE, Cell.INK, Cell.GLASS], Cell.UNSCANNED).astype(
        np.uint8
    )
    mask = TissueMask(
        has_tissue,
        (side * spots.px, side * spots.px),
        glass.background if glass else None,
        glass.level if glass else None,
        shares=(pool(shares, side, np.add) / side**2).astype(np.float16),
        inked=cells == Cell.INKED_TISSUE,
        cut_off=pool(_cut_off(spots, tissue), side, np.logical_or),
    )
    return Survey(
        kind=kind,
        one_signal=one_signal,
        full_scale=spots.full_scale,
        cells=cells,
        mean=pool(spots.values, side, np.add) / side**2,
        peak=pool(spots.values, side, np.maximum),
        noise=_noise(spots, glass),
        white=white / spots.full_scale,
        tissue=mask,
        padded=TissueMask(pool(rim, side, np.logical_or), mask.cell_px),
    )


def find_tissue(slide: Slide, prior: GlassPrior | None = None) -> TissueMask:
    """The tissue of ``slide``, from its survey."""
    return survey_slide(slide, prior).tissue
