"""Panes whose pixels a model makes when they come into view. Nothing is written to disk."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Sequence

import numpy as np

from monai_vstain.models import StainModel, TrainedModel, load_model
from monai_vstain.registration.affine import scale_of, scaling
from monai_vstain.slides import Slide, SlideView
from monai_vstain.utils import InputError
from monai_vstain.viewer.panes import Pane

_BLOCK_PX, _KEPT_BLOCKS, _SMALL_PIXELS = 512, 256, 2048**2
_one_at_a_time = threading.Lock()


class RememberedSlide(SlideView):
    """A slide that is slow to read, read in blocks of 512 px, of which the last 256 stay in memory."""

    def __init__(self, source: Slide) -> None:
        super().__init__(source)
        self._block = functools.lru_cache(_KEPT_BLOCKS)(self._make)

    def _make(self, top: int, left: int) -> np.ndarray:
        return self.source.read(
            (top, left), (min(_BLOCK_PX, self.shape[0] - top), min(_BLOCK_PX, self.shape[1] - left))
        )

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        tops, lefts = (
            range(top - top % _BLOCK_PX, top + height, _BLOCK_PX),
            range(left - left % _BLOCK_PX, left + width, _BLOCK_PX),
        )
        with _one_at_a_time:
            blocks = [[self._block(row, column) for column in lefts] for row in tops]
        return np.block(blocks)[:, top - tops[0] :, left - lefts[0] :][:, :height, :width]


def _over(frame: Slide, made: Slide) -> np.ndarray:
    return scaling(frame.shape[1] / made.shape[1], frame.shape[0] / made.shape[0])


class StainedPane(Pane):
    """The stain of ``slide``, the frame's.

    A model must see full-size pixels, so a wide view would mean staining all of it. Large slides therefore have no
    tiles below about half size.
    """

    on_demand = True

    def __init__(self, model: StainModel, slide: Slide, channels: Sequence[str] | None) -> None:
        stained = RememberedSlide(model.stain(*model.locate_tissue(model.open(slide, channels=channels))))
        super().__init__(stained, _over(slide, stained))
        self.name, self.origin = "Stained on demand", _origin(model)
        if math.prod(stained.shape) > _SMALL_PIXELS:
            self.least_zoom, self.has_overview = round(-math.log2(scale_of(self.to_frame))) - 1, False


def _origin(model: TrainedModel) -> str:
    return f"{model.facts.bundle} {model.facts.preset} {model.id}"


def model_pane(name: str, slide: Slide, channels: Sequence[str] | None, device: str | None) -> Pane:
    """What the model ``name`` makes of ``slide``, which is the frame's, with all its channels."""
    model = load_model(name, device)
    if isinstance(model, StainModel):
        return StainedPane(model, slide, channels)
    raise InputError(
        f"{name}: is a {model.facts.bundle} model, which makes no image; give what it inferred by --results."
    )
