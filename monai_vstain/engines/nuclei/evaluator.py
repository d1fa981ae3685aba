"""Scoring found nuclei against labelled ones."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.analysis import ClassicalNuclei
from monai_vstain.data import HeldOutRows, LabelledField, Row, check_each, read_labelled
from monai_vstain.engines.field_evaluator import FieldEvaluator
from monai_vstain.engines.nuclei.report import write_nuclei_report
from monai_vstain.metrics import score_instances
from monai_vstain.models import NucleiFacts, NucleiModel
from monai_vstain.reports import FieldPictures, ScoredField, mean_scores, outlined, with_notes
from monai_vstain.slides import at_pixel_size
from monai_vstain.transforms import unit_range


def held_out_labels(
    held_out: HeldOutRows, model: NucleiModel, mpp: float | None = None, channels: Sequence[int | str] | None = None
) -> list[list[LabelledField]]:
    """The fields of those rows, as one fold. All bad rows are listed."""

    def read(row: Row) -> list[LabelledField]:
        fields = read_labelled(row, mpp, channels)
        for field in fields:
            at_pixel_size(field.image, model.facts.mpp)
        return fields

    return [[field for fields in check_each(held_out.rows, read) for field in fields]]


class NucleiEvaluator(FieldEvaluator):
    """Dice, AJI, PQ and F1 of each field, on the labels' own pixel grid. A model is chosen by AJI.

    Args:
        folds: the fields. With several lists, each is scored by that member of the ensemble alone.
        model: what to score. Validation sets it before each run.
        baseline: also score the classical counter, as ``baseline_*``.
        choices: for arguments of ``SplitNuclei``, the values that :meth:`calibrate` chooses among.
        pictures: this many fields, those of lowest AJI, keep their pictures.
        val_handlers: MONAI handlers.
    """

    def __init__(
        self,
        folds: Sequence[Sequence[LabelledField]],
        model: NucleiModel | None = None,
        baseline: bool = True,
        choices: Mapping[str, Sequence[float]] | None = None,
        pictures: int = 12,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        self.folds, self.baseline, self.choices = len(folds), baseline, choices or {}
        self._member: tuple[object, Any] = (None, None)
        super().__init__([(field, k) for k, part in enumerate(folds) for field in part], model, pictures, val_handlers)

    def _model_for(self, fold: int) -> NucleiModel:
        if self.folds > 1 and self._member[0] != (self.model, fold):
            network = deepcopy(self.model.network)
            network.members = network.members[fold : fold + 1]
            self._member = (self.model, fold), NucleiModel(self.model.facts, network, self.model.inferer)
        return self._member[1] if self.folds > 1 else self.model

    def score(self, position: int) -> ScoredField:
        field, fold = self.fields[position]
        found = self._model_for(fold).predict_region(field.image, (0, 0), field.image.shape) * field.usable
        pixels, truth = field.image.read(), field.labels * field.usable
        counts = {
            f"nuclei_{name}": len(np.unique(part[part > 0])) for name, part in (("found", found), ("true", truth))
        }
        scores = score_instances(found, truth) | counts
        if self.baseline:
            classical = ClassicalNuclei(field.image.mean_mpp)(unit_range(pixels))
            scores |= {f"baseline_{k}": v for k, v in score_instances(classical * field.usable, truth).items()}
        picture = pixels.transpose(1, 2, 0)
        pictures = FieldPictures.of(
            picture, outlined(picture, found, (255, 255, 0)), outlined(picture, truth, (0, 255, 0))
        )
        box = dict(zip(("x", "y", "width", "height"), (*field.location[::-1], *truth.shape[::-1]), strict=True))
        return ScoredField(
            position, field.row, box, scores, 1.0 if math.isnan(scores["aji"]) else scores["aji"], pictures
        )

    def summarise(self) -> dict[str, float]:
        means = mean_scores(self.scored)
        for fold in range(self.folds) if self.folds > 1 else ():
            means[f"score_{fold}"] = mean_scores([f for f in self.scored if self.fields[f.position][1] == fold])["aji"]
        return means | {"score": means["aji"]}

    def calibrate(self) -> NucleiFacts:
        """The facts with the ``choices`` that give the highest sum of AJI and PQ, settled one after another."""
        model, baseline, facts = self.model, self.baseline, self.model.facts
        self.baseline = False

        def merit(candidate: NucleiFacts) -> float:
            self.model = NucleiModel(candidate, model.network)
            self.run()
            return self.state.metrics["aji"] + self.state.metrics["pq"]

        for name, values in self.choices.items():
            facts = max([replace(facts, split=facts.split | {name: value}) for value in values], key=merit)
        self.model, self.baseline = model, baseline
        return facts

    def write_report(self, folder: Path, about: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        note = "Each field was scored by the one network that did not learn from it." * (self.folds > 1)
        return write_nuclei_report(folder, self.scored, with_notes(about, note), **options)
