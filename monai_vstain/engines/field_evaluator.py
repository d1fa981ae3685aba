"""What scoring a model field by field shares between methods."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ignite.engine import Events
from monai.engines import Evaluator

from monai_vstain.models import Facts
from monai_vstain.reports import ScoredField, reduced
from monai_vstain.utils import InputError, gather, rank_and_world

_FULL_SIZE_PIXELS = 45e6  # Of all pictures on a page.


class FieldEvaluator(Evaluator):
    """Scores ``model`` on each of ``fields``. Ranks share the fields, and each counts once.

    After a run, ``scored`` holds the fields, and ``state.metrics`` their summary with ``score``, by which a model is
    chosen: higher is better.

    Args:
        fields: whatever :meth:`score` takes.
        model: what to score. Validation sets it before each run.
        pictures: this many fields, the worst, keep their pictures.
        val_handlers: MONAI handlers.
    """

    def __init__(
        self, fields: Sequence[Any], model: Any = None, pictures: int = 12, val_handlers: Sequence[Any] | None = None
    ) -> None:
        if not fields:
            raise InputError("the rows to score show only glass; choose rows with tissue.")
        self.fields, self.model, self.pictures = fields, model, pictures
        self.scored: list[ScoredField] = []
        rank, world = rank_and_world()
        rounds = range(rank, math.ceil(len(fields) / world) * world, world)  # Of one length for every rank.
        super().__init__("cpu", list(rounds), decollate=False)
        self.add_event_handler(Events.STARTED, lambda: setattr(self, "scored", []))
        self.add_event_handler(Events.EPOCH_COMPLETED, self._collect)
        for handler in val_handlers or ():
            handler.attach(self)

    def score(self, position: int) -> ScoredField:
        """Score ``fields[position]``."""
        raise NotImplementedError

    def summarise(self) -> dict[str, float]:
        """``state.metrics``, from ``scored``."""
        raise NotImplementedError

    def write_report(self, folder: Path, about: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        """Write the report of the last run, and return its summary."""
        raise NotImplementedError

    def calibrate(self) -> Facts:
        """The model's facts, with whatever this method fits on validation data once training has ended."""
        return self.model.facts

    def _iteration(self, engine: Any, index: Any) -> dict[str, float]:
        if index >= len(self.fields):
            return {}
        field = self.score(index)
        self.scored.append(field)
        self._drop_pictures()
        return field.scores

    def _drop_pictures(self) -> None:
        room, kept = _FULL_SIZE_PIXELS, Counter[str]()
        for field in sorted((f for f in self.scored if f.pictures), key=lambda f: f.sort_score):
            kept[field.target] += 1
            if kept[field.target] > self.pictures:
                field.pictures = None
            elif field.pictures and (room := room - field.pictures.pixels) < 0:
                field.pictures.reduce()

    def _collect(self) -> None:
        self.scored = sorted((field for part in gather(self.scored) for field in part), key=lambda f: f.position)
        self._drop_pictures()
        self.state.metrics = self.summarise()

    def strips(self) -> dict[str, np.ndarray]:
        """Input, output and target side by side, for each field that kept its pictures."""
        return {
            f"input, output, target/{f.position}": np.hstack([*map(reduced, f.pictures.overview)])
            for f in self.scored
            if f.pictures
        }
