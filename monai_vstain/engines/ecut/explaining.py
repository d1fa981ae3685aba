"""Explaining an unpaired stain, through training and for any tile."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from ignite.engine import Events
from torch import nn

from monai_vstain.analysis import Attribution, integrated_gradients
from monai_vstain.engines.ecut.explanation import explanation_strip
from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.engines.validation import KeepBest
from monai_vstain.models import EcutModel, StainedSlide
from monai_vstain.transforms import unit_range

_TILE_PX, _KEPT = 192, 10


class Explanation(NamedTuple):
    """``picture`` holds the prepared input, its masks, the stain, its masks and the attribution, side by side."""

    picture: np.ndarray
    attribution: Attribution


def explain(
    model: EcutModel, discriminator: nn.Module, stained: StainedSlide, location: Sequence[int], size: Sequence[int]
) -> Explanation:
    """Of ``size`` (rows, columns) from ``location`` in ``stained``, which ``model.stain`` gave."""
    stain = unit_range(stained.read(location, size))
    prepared = model.prepared(stained, location, size)
    attribution = integrated_gradients(discriminator, stain)
    strip = explanation_strip(prepared, stain, attribution.values, model.facts.thresholds, model.facts.background)
    return Explanation(strip, attribution)


class ExplainTraining:
    """A handler that explains one validation tile after each validation. Put it after ``best``.

    Attributes:
        strips: the pictures by step; from a long run, an even choice.
    """

    def __init__(self, best: KeepBest) -> None:
        self.validator = best.validator
        self.strips: dict[int, np.ndarray] = {}

    def attach(self, engine: BudgetTrainer) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._explain)

    def _explain(self, engine: BudgetTrainer) -> None:
        section, scale, location, size = self.validator.fields[0]
        side = np.minimum(size, _TILE_PX)
        stained = self.validator.model.stain(section.input, section.mask, scale)
        corner = location + (size - side) // 2
        found = explain(self.validator.model, engine.networks["discriminator"], stained, corner.tolist(), side.tolist())
        self.strips[engine.state.step] = found.picture
        if len(self.strips) > _KEPT:
            steps = list(self.strips)
            del self.strips[min(itertools.islice(zip(np.diff(steps), steps[1:], strict=True), _KEPT - 1))[1]]

    def pictures(self) -> dict[str, np.ndarray]:
        """For TensorBoard: the latest strip, and the validation's own pictures."""
        return {"input, masks, stain, masks, attribution": self.strips[max(self.strips)], **self.validator.strips()}

    def state_dict(self) -> dict[int, torch.Tensor]:
        return {step: torch.from_numpy(strip) for step, strip in self.strips.items()}

    def load_state_dict(self, state: Mapping[int, Any]) -> None:
        self.strips = {step: strip.numpy() for step, strip in state.items()}
