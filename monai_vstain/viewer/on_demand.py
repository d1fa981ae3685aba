"""Panes whose pixels a model makes when they come into view. Nothing is written to disk."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_vstain.models import MsrModel, StainedSlide, StainModel, load_model
from monai_vstain.registration.affine import scale_of, scaling
from monai_vstain.slides import Slide, SlideView
from monai_vstain.utils import InputError
from monai_vstain.viewer.display import Levels
from monai_vstain.viewer.panes import Abandoned, Pane, is_abandoned
from monai_vstain.viewer.verdicts import Verdict

_KEPT_PIXELS, _SMALL_PIXELS = 8192**2, 2048**2
_STAINED_BLOCK_PX, _ENLARGED_INPUT_PX = 512, 128
_one_at_a_time = threading.Lock()


class RememberedSlide(SlideView):
    """A slide that is slow to read, read in blocks of ``block_px``. The last 67 megapixels stay in memory."""

    def __init__(self, source: Slide, block_px: int) -> None:
        super().__init__(source)
        self._side, self._block = block_px, functools.lru_cache(_KEPT_PIXELS // block_px**2)(self._make)

    def _make(self, *corner: int) -> np.ndarray:
        try:
            return self.source.read(corner, np.minimum(np.subtract(self.shape, corner), self._side).tolist())
        except (InputError, OSError):
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0].rstrip(". ") or type(error).__name__
            raise InputError(
                f"The model failed ({cause}); try again, or start the viewer on another --device."
            ) from error

    def _block_in_turn(self, *corner: int) -> np.ndarray:
        while not is_abandoned.get()():
            if _one_at_a_time.acquire(timeout=0.05):
                try:
                    if not is_abandoned.get()():
                        return self._block(*corner)
                finally:
                    _one_at_a_time.release()
        raise Abandoned

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        tops = range(top - top % self._side, top + height, self._side)
        lefts = range(left - left % self._side, left + width, self._side)
        blocks = [[self._block_in_turn(row, column) for column in lefts] for row in tops]
        return np.block(blocks)[:, top - tops[0] :, left - lefts[0] :][:, :height, :width]


class _MadePane(Pane):
    """``made``, a lazy slide that covers the area of ``frame``."""

    on_demand = True
    verdict = Verdict("unknown", "What is generated on demand is not checked; 'vstain infer' gives a verdict.")

    def __init__(self, model: StainModel | MsrModel, frame: Slide, made: Slide, block_px: int) -> None:
        super().__init__(RememberedSlide(made, block_px), scaling(*np.divide(frame.shape, made.shape)[::-1]))
        self.origin = f"{model.facts.bundle} {model.facts.preset} {model.id}"


class StainedPane(_MadePane):
    """One stain of ``slide``.

    A model must see full-size pixels, so a wide view would mean staining all of it. Large slides therefore have no
    tiles below about half size.
    """

    def __init__(self, model: StainModel, slide: Slide, stained: StainedSlide) -> None:
        stained.provenance = stained.target.metadata()
        super().__init__(model, slide, stained, _STAINED_BLOCK_PX)
        self.name = f"{stained.target.name} on demand" if stained.target.name else "Stained on demand"
        if math.prod(stained.shape) > _SMALL_PIXELS:
            self.least_zoom, self.has_overview = round(-math.log2(scale_of(self.to_frame))) - 1, False


class EnlargedPane(_MadePane):
    """The tiles of ``scan`` as far as they go, then the least enlargement of ``slide`` that is fine enough."""

    def __init__(self, model: MsrModel, slide: Slide, channels: Sequence[str] | None, scan: Pane) -> None:
        tissue = model.locate_tissue(model.open(slide, channels=channels))
        *lower, last = [(model.enlarge(*tissue, n), n * _ENLARGED_INPUT_PX) for n in sorted(model.facts.scales)]
        super().__init__(model, slide, *last)
        self.name, self.scan_up_to = "Enlarged on demand", scan.native_zoom
        self._coarser = [scan, *(_MadePane(model, slide, *made) for made in lower)]

    def tile(self, zoom: int, x: int, y: int, levels: Sequence[Levels] | None = None) -> np.ndarray | None:
        coarser = next((pane for pane in self._coarser if zoom <= pane.native_zoom), None)
        return coarser.tile(zoom, x, y, levels) if coarser else super().tile(zoom, x, y, levels)


def load_generator(name: Path | str | StainModel, device: str | None) -> StainModel | MsrModel:
    """A model that makes images."""
    model = name if isinstance(name, StainModel) else load_model(name, device)
    if not isinstance(model, StainModel | MsrModel):
        raise InputError(
            f"{name}: is a {model.facts.bundle} model, which makes no image; give one that stains or enlarges."
        )
    return model


def model_panes(
    model: StainModel | MsrModel,
    targets: Sequence[str] | None,
    slide: Slide,
    channels: Sequence[str] | None,
    scan: Pane,
) -> list[Pane]:
    """What ``model`` makes of ``slide``, the frame's with all its channels, which ``scan`` shows."""
    if not isinstance(model, StainModel):
        return [EnlargedPane(model, slide, channels, scan)]
    model = model.only(*targets) if targets else model
    stained = model.stain(*model.locate_tissue(model.open(slide, channels=channels)))
    return [StainedPane(model, slide, stained.of(target)) for target in model.targets]
