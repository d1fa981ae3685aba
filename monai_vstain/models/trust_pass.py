"""The trust map's own pass over a slide. Its blocks are fixed, so the map owes nothing to how the stain is tiled."""

from __future__ import annotations

import itertools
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

_BLOCK_PX, _SAMPLE_PX = 1024, 256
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


def _restore(trust: TrustMap, state: dict[str, np.ndarray]) -> int:
    """Fill ``trust`` from a checkpoint, and return its number of blocks."""
    if not all(name in state and state[name].shape == getattr(trust, name).shape for name in _SAVED):
        return 0
    vars(trust).update({name: state[name] for name in _SAVED})
    return int(state["blocks"])


def _reduced(image: torch.Tensor, factor: int) -> np.ndarray:
    step = max(factor // 2, 1)  # Four pixels of each square are enough for an overview.
    grey = image[:, ::step, ::step].mean(dim=0)[None]
    return F.avg_pool2d(grey, factor // step, ceil_mode=True)[0].nan_to_num().cpu().numpy()


def map_trust(
    stained: StainedSlide,
    mask: TissueMask,
    calibration: TrustCalibration,
    input_shape: Sequence[int],
    checkpoint: ResumeFile | None = None,
    progress: bool = False,
    quality: Quality | None = None,
) -> TrustMap:
    """Score all tissue of a slide, in bounded memory.

    Args:
        stained: the slide, with its scaling and network. Its stain is not made.
        mask: what to judge. Where it goes beyond the slide's own mask, only what is burnt out counts.
        calibration: the model's.
        input_shape: (rows, columns) of the input file.
        checkpoint: written every ten seconds, and gone on from. The caller removes it once the map is stored.
        progress: show a bar.
        quality: the model's, which tells where nuclei are probably missing.
    """
    spacing = _SPACINGS["large" if math.prod(stained.shape) > _BLOCK_PX**2 else "small"]
    gauge = _Gauge(stained, mask, spacing, calibration.every)
    trust = TrustMap(stained.shape, (input_shape[0], input_shape[1]))
    if mask.glass is not None:
        glass = stained.scale(mask.glass[:, None, None]).mean().item()
        trust.paint((0, 0), np.full(trust.preview.shape, glass))
    done = _restore(trust, checkpoint.load()) if checkpoint else 0
    total, checkpoints = sum(1 for _ in gauge.windows(_BLOCK_PX)), Interval(_CHECKPOINT_S)
    with (
        progress_bar(progress, total=total, initial=done, desc="trust map", unit="block", delay=1) as bar,
        ThreadPoolExecutor(1) as reader,
    ):
        blocks = itertools.islice(gauge.windows(_BLOCK_PX), done, None)
        for block, loading in ahead(((block, reader.submit(gauge.read, block)) for block in blocks), 1):
            image = loading.result()
            cells, tissue = gauge.measure(block, image, CELL_PX)
            ink = gauge.inked(block)
            scores = np.concatenate([np.where(ink, 0, calibration.scores(cells)), [np.where(ink, 2, -np.inf)]])
            trust.add(block.location, scores, tissue, quality.lacks_nuclei(cells.appearance) if quality else False)
            trust.paint(block.location, _reduced(image, trust.preview_px))
            done += 1
            bar.update()
            if checkpoint and (checkpoints.has_passed() or (done == total and checkpoint.path.exists())):
                checkpoint.save(blocks=done, **{name: getattr(trust, name) for name in _SAVED})
    return trust
