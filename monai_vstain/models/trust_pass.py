"""Mapping a slide's trust. Its blocks are fixed, so the map owes nothing to how the stain is tiled."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage

from monai_vstain.analysis import Quality, TrustCalibration, TrustMap
from monai_vstain.analysis.trust.calibration import SPOT_STEP
from monai_vstain.analysis.trust.signals import (
    BLOCK_PX,
    CELL_PX,
    SPOT_PX,
    CellSignals,
    flip_disagreement,
    measure_cells,
    pool_spots,
)
from monai_vstain.inferers import Window
from monai_vstain.models.input_check import spread_over
from monai_vstain.models.stained import StainedSlide
from monai_vstain.slides import TissueMask
from monai_vstain.utils import Interval, ResumeFile, ahead, progress_bar

_SAMPLE_PX, _READERS = 256, 2
_LEAST_TISSUE_PX = CELL_PX**2 // 4
_BURNT_OUT = 3.0  # Spreads above the mean of the training tissue, in every channel.
_CHECKPOINT_S = 10.0
_SPACINGS = {"calibration": 2, "small": 4, "large": 12}
"""Of probes. They are the main cost, but limits need many, and on a small image no single one may decide."""
_SAVED = ("score", "reason", "missing", "areas", "preview")


class _Gauge:
    """Measures the tissue of one slide, a window at a time. Windows start on multiples of 16 px."""

    def __init__(self, stained: StainedSlide, mask: TissueMask, spacing: int, every: int = SPOT_STEP) -> None:
        self.spacing, self.every = spacing, every
        self.stained, self.mask, self.device = stained, mask, next(stained.network.parameters()).device
        # The rim of the tissue is part glass, so it is left out; a strand that is all rim has to do as it is.
        deep = ndimage.minimum_filter(stained.mask.cells, 3, mode="nearest")
        judged = deep | (stained.mask.cells & ~ndimage.maximum_filter(deep, 5, mode="nearest"))
        self.spots = replace(mask, cells=judged).resized((SPOT_PX, SPOT_PX), (1, 1))
        self._holes = replace(mask, cells=mask.cells & ~stained.mask.cells).resized((SPOT_PX, SPOT_PX), (1, 1))
        self._ink = mask.only(mask.inked).resized((SPOT_PX, SPOT_PX), (1, 1))

    def windows(self, side: int) -> Iterator[Window]:
        """Those that may hold tissue."""
        return (w for w in Window(0, 0, *self.stained.shape).split(side) if self.mask.share(w.location, w.size))

    def read(self, window: Window) -> torch.Tensor:
        return self.stained.scale(self.stained.source.read(window.location, window.size)).to(self.device)

    def measure(self, window: Window, image: torch.Tensor, step_px: int) -> tuple[CellSignals, np.ndarray]:
        """The signals of each cell, and its area of tissue: zero where that is too little to judge."""
        sides = [np.minimum(length - np.arange(0, length, SPOT_PX), SPOT_PX) for length in window.size]
        spots = [start // SPOT_PX for start in window.location], [len(side) for side in sides]
        if (judged := self._holes.covers(*spots)).any():
            judged &= (image[:, ::SPOT_PX, ::SPOT_PX].amin(dim=0) > _BURNT_OUT).cpu().numpy()
        area = np.outer(*sides) * (judged | self.spots.covers(*spots))
        network = self.stained.network
        uncertainty = flip_disagreement(
            image, getattr(network, "unpadded", network), getattr(network, "stride", 1), self.spacing
        )
        tissue = pool_spots(area, step_px)
        return measure_cells(image, area, uncertainty, step_px, self.every), np.where(
            tissue >= _LEAST_TISSUE_PX, tissue, 0
        )

    def inked(self, window: Window) -> np.ndarray:
        """Which 64 px cells have much of their tissue under ink."""
        spots = window.reduced(SPOT_PX)
        return pool_spots(self._ink.covers(spots.location, spots.size)) * SPOT_PX**2 >= _LEAST_TISSUE_PX


def sample_cells(slides: Iterable[StainedSlide], megapixels_each: float) -> CellSignals | None:
    """A flat list of overlapping cells, spread evenly over each slide's tissue; None if there is none."""
    parts = []
    for stained in slides:
        with stained:
            gauge = _Gauge(stained, stained.mask, _SPACINGS["calibration"])
            for window in spread_over(list(gauge.windows(_SAMPLE_PX)), megapixels_each * 1e6 / _SAMPLE_PX**2):
                cells, tissue = gauge.measure(window, gauge.read(window), CELL_PX // 2)
                usable = (tissue > 0) & np.isfinite(cells.uncertainty)
                parts += [[signal[usable] for signal in cells]] if usable.any() else []
    return CellSignals(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def _reduced(image: torch.Tensor, factor: int) -> np.ndarray:
    step = max(factor // 2, 1)  # Four pixels of each square are enough for an overview.
    grey = image[:, ::step, ::step].mean(dim=0)[None]
    return F.avg_pool2d(grey, factor // step, ceil_mode=True)[0].nan_to_num().cpu().numpy()


class TrustPass:
    """Scores all tissue of a slide, in bounded memory. It reads only what :meth:`watch` was not shown.

    Args:
        stained: the slide, with its scaling and network. Its stain is not made.
        mask: what to judge. Where it goes beyond the slide's own mask, only what is burnt out counts.
        calibration: the model's.
        input_shape: (rows, columns) of the input file.
        checkpoint: written every ten seconds, and gone on from. The caller removes it once the map is stored.
        quality: the model's, which tells where nuclei are probably missing.
    """

    def __init__(
        self,
        stained: StainedSlide,
        mask: TissueMask,
        calibration: TrustCalibration,
        input_shape: Sequence[int],
        checkpoint: ResumeFile | None = None,
        quality: Quality | None = None,
    ) -> None:
        self.calibration, self.checkpoint, self.quality = calibration, checkpoint, quality
        spacing = _SPACINGS["large" if math.prod(stained.shape) > BLOCK_PX**2 else "small"]
        self._gauge, self._checkpoints = _Gauge(stained, mask, spacing, calibration.every), Interval(_CHECKPOINT_S)
        self._map = TrustMap(stained.shape, (input_shape[0], input_shape[1]))
        self._due = dict.fromkeys(self._gauge.windows(BLOCK_PX))
        self._with_tissue = set(self._due)
        if mask.glass is not None:
            glass = stained.scale(mask.glass[:, None, None]).mean().item()
            self._map.paint((0, 0), np.full(self._map.preview.shape, glass))
        state = checkpoint.load() if checkpoint else {}
        if "due" in state and all(state[name].shape == getattr(self._map, name).shape for name in _SAVED):
            vars(self._map).update({name: state[name] for name in _SAVED})
            self._due = dict.fromkeys(Window(*edges) for edges in state["due"].tolist())

    def watch(self, window: Window, image: torch.Tensor) -> None:
        """Score a window from the network's input there, if it is of whole blocks that are yet to be scored."""
        blocks = [block for block in window.split(BLOCK_PX) if block in self._with_tissue]
        whole = window == window.with_halo(0, BLOCK_PX, self._map.shape)
        if not (blocks and whole and all(block in self._due for block in blocks)):
            return
        cells, tissue = self._gauge.measure(window, image, CELL_PX)
        ink, overview = self._gauge.inked(window), _reduced(image, self._map.preview_px)
        for block in blocks:
            self._map.paint(block.location, overview[block.inside(window).reduced(self._map.preview_px).slices])
            del self._due[block]
        lacking = self.quality.lacks_nuclei(cells.appearance) if self.quality else False
        scores = np.concatenate([np.where(ink, 0, self.calibration.scores(cells)), [np.where(ink, 2, -np.inf)]])
        self._map.add(window.location, scores, tissue, lacking)
        if self.checkpoint and (self._checkpoints.has_passed() or (not self._due and self.checkpoint.path.exists())):
            self.checkpoint.save(due=list(self._due), **{name: getattr(self._map, name) for name in _SAVED})

    def finish(self, progress: bool = False) -> TrustMap:
        """Score what is left, with a bar if asked."""
        if blocks := list(self._due):
            with (
                progress_bar(progress, total=len(blocks), desc="trust map", unit="block", delay=1) as bar,
                ThreadPoolExecutor(_READERS) as readers,
            ):
                for block, loading in ahead(((one, readers.submit(self._gauge.read, one)) for one in blocks), _READERS):
                    self.watch(block, loading.result())
                    bar.update()
        return self._map
