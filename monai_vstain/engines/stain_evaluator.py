"""Scoring a virtual stain against the real one, field by field."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ignite.engine import Events
from monai.engines import Evaluator

from monai_vstain.data import Pair, check_stain_range
from monai_vstain.metrics import score_stain, selection_score
from monai_vstain.models import StainModel
from monai_vstain.reports import FieldPictures, ScoredField, mean_scores
from monai_vstain.transforms import ScaleChannels, unit_range
from monai_vstain.utils import InputError, gather, rank_and_world


class Field(NamedTuple):
    """A part of a pair to score, with the scaling of its input."""

    pair: Pair
    scale: ScaleChannels | None
    location: tuple[int, int]
    size: tuple[int, int]


def list_fields(
    pairs: Sequence[Pair],
    scalings: Sequence[ScaleChannels | None],
    field_size: int = 2048,
    max_megapixels: float | None = None,
) -> list[Field]:
    """Fields of at most ``field_size`` px a side over the pairs' tissue; an even subset above ``max_megapixels``."""
    fields = [
        Field(pair, scale, *w) for pair, scale in zip(pairs, scalings, strict=True) for w in pair.fields(field_size)
    ]
    megapixels = sum(math.prod(field.size) for field in fields) / 1e6
    if max_megapixels is None or megapixels <= max_megapixels:
        return fields
    count = max(1, int(len(fields) * max_megapixels / megapixels))
    return [fields[int((index + 0.5) * len(fields) / count)] for index in range(count)]


class StainEvaluator(Evaluator):
    """Stains each field just as inference does, and scores it. Ranks share the fields, and each counts once.

    After a run, ``state.metrics`` holds each score's mean over fields and ``score``, by which a model is chosen,
    and ``scored`` holds the fields.

    Args:
        fields: from :func:`list_fields`.
        model: what to score. Validation sets it before each run.
        thorough: also score the linear colour map, as ``baseline_*``, and the drift left after aligning.
        pictures: how many fields, evenly spread, keep their pixels for a report.
        val_handlers: MONAI handlers.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        model: StainModel | None = None,
        thorough: bool = True,
        pictures: int = 12,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        if not fields:
            raise InputError("the rows to score show only glass; choose rows with tissue.")
        self.fields, self.model, self.thorough = fields, model, thorough
        self.scored: list[ScoredField] = []
        self._pictured = set(np.linspace(0, len(fields) - 1, min(pictures, len(fields))).astype(int))
        rank, world = rank_and_world()
        rounds = range(rank, math.ceil(len(fields) / world) * world, world)  # Of one length for every rank.
        super().__init__("cpu", list(rounds), decollate=False)
        self.add_event_handler(Events.STARTED, lambda: setattr(self, "scored", []))
        self.add_event_handler(Events.EPOCH_COMPLETED, self._summarise)
        for handler in val_handlers or ():
            handler.attach(self)

    def _iteration(self, engine: Any, index: Any) -> dict[str, float]:
        if self.model is None:
            raise ValueError("StainEvaluator has no model to score.")
        if index >= len(self.fields):
            return {}
        pair, scale, location, size = self.fields[index]
        stained = self.model.stain(pair.input, pair.mask, scale)
        virtual, real = unit_range(stained.read(location, size)), unit_range(pair.target.read(location, size))
        check_stain_range(pair.target, float(real.max()))
        real = real.clip(0, 1)
        scores = score_stain(virtual, real, self.thorough)
        if self.thorough:
            flat = unit_range(stained.through(self.model.colour_map()).read(location, size))
            scores |= {f"baseline_{name}": value for name, value in score_stain(flat, real).items()}
        pictures = FieldPictures.of(pair.input.read(location, size), virtual, real) if index in self._pictured else None
        self.scored.append(ScoredField(index, pair.row, pair.stored_box(location, size), scores, pictures))
        if index + 1 == len(self.fields) or self.fields[index + 1].pair is not pair or rank_and_world()[1] > 1:
            pair.close()
        return scores

    def _summarise(self) -> None:
        self.scored = sorted(
            (field for part in gather(self.scored) for field in part), key=lambda field: field.position
        )
        means = mean_scores(self.scored)
        self.state.metrics = means | {"score": selection_score(means)}

    def strips(self) -> dict[str, np.ndarray]:
        """Input, output and target side by side, for each field that kept its pictures."""
        return {
            f"input, output, target/{f.position}": np.hstack(f.pictures.overview) for f in self.scored if f.pictures
        }
