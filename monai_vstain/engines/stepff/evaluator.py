"""Scoring a classifier's tiles against their labels.

New patients are scored by the mean of all folds' networks, and a known patient by the one that never saw them. Scores
are per tile, and per patient and label. F1, precision, recall and AUROC are means over the classes.

- ``metrics.csv`` has each tile's box, ``fold``, ``label``, ``predicted``, ``p_CLASS``, ``ARM_p_CLASS`` and features.
- ``metrics.json`` adds ``per_class`` and ``confusion``; the same under ``patients`` and ``arms``; ``folds``; and
  ``readers``, with Cohen's kappa per row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_vstain.data import Case, OutOfFoldRows, check_each
from monai_vstain.data.anonymity import KnownPatients
from monai_vstain.data.records import image_digest
from monai_vstain.data.stepff import reader_columns
from monai_vstain.data.tiles import file_box, labels_of
from monai_vstain.engines.field_evaluator import FieldEvaluator
from monai_vstain.engines.stepff.report import write_class_report
from monai_vstain.engines.stepff.scores import ScoredCase, pooled
from monai_vstain.engines.stepff.tile_reader import TileCache, TileReader
from monai_vstain.metrics import ClassScores, fit_temperature
from monai_vstain.metrics.classification import choose_inputs
from monai_vstain.models import StepffFacts, StepffModel
from monai_vstain.models.base import Channels
from monai_vstain.models.stepff import as_batch
from monai_vstain.reports import FieldPictures, false_colour, with_notes


class HeldOutTiles(TileReader):
    """The tiles of a manifest's held-out rows, as ``model`` reads them. Each case has the fold that may score it."""

    def __init__(
        self, held_out: OutOfFoldRows, model: StepffModel, mpp: float | None = None, channels: Channels = None
    ) -> None:
        check_each(held_out.rows, lambda row: [model.classes.number(label) for label in labels_of(row)])
        super().__init__(held_out.rows, model.classes, model.chain, mpp, channels, "real" in model.network.arms)
        for case in self.cases:
            case.fold = held_out.fold_of(case.row)
        held_out.notes += self.notes


def _pictures(record: np.ndarray) -> FieldPictures:
    shown = {name: record[name] for name in record.dtype.names or () if name != "features"}
    extra = {
        name: false_colour(p) if name == "label_free" else p.transpose(1, 2, 0).copy() for name, p in shown.items()
    }
    return FieldPictures([], [], extra)


class _CaseScorer(FieldEvaluator):
    unit = "row"
    scored: list[ScoredCase]  # type: ignore[assignment]

    def __init__(self, cases: Sequence[Case], tiles: TileReader | TileCache, model: Any, pictures: int) -> None:
        self.tiles = tiles
        super().__init__(cases, model, pictures)

    def score(self, position: int) -> ScoredCase:
        case = self.fields[position]
        arms = [arm for arm in self.model.network.arms if arm != "real" or arm in case.sources]
        chances: dict[str, list[np.ndarray]] = {arm: [] for arm in arms}
        features, worst, done = [], (math.inf, 0, None), 0
        for records in self.tiles.batches(case):
            for arm in arms:
                chances[arm].append(self.model.probabilities(records, arm, case.fold))
            right = chances["full"][-1][np.arange(len(records)), case.labels[done : done + len(records)]]
            if right.min() < worst[0]:
                worst = right.min(), done + right.argmin(), records[right.argmin()]
            features.append(np.array(records["features"]))
            done += len(records)
        found = {arm: np.concatenate(parts) for arm, parts in chances.items()}
        box, scores = file_box(case.tiles[worst[1]].cell, case.step), ClassScores(case.labels, found["full"])()
        pictures = _pictures(worst[2]) if self.pictures and worst[2] is not None else None
        own = {"case": case, "probabilities": found, "features": np.concatenate(features), "worst": int(worst[1])}
        return ScoredCase(
            position, case.row, box, {k: scores[k] for k in ("accuracy", "brier")}, worst[0], pictures, **own
        )

    def summarise(self) -> dict[str, float]:
        return ClassScores(*pooled(self.scored, "full")[:2])()


class ClassValidator(_CaseScorer):
    """Scores each member of an ensemble on its own validation cases: ``score_N`` is minus member N's loss there.

    Args:
        folds: for each, its validation cases.
        tiles: their records.
        loss: of (N, classes) logits and (N, 1) classes, as a mean.
        balance: every class counts equally, in the loss and in the temperature.
    """

    def __init__(
        self,
        folds: Sequence[Sequence[Case]],
        tiles: TileCache,
        loss: Callable[..., torch.Tensor],
        balance: bool = False,
    ) -> None:
        self.loss, self.balance = loss, balance
        super().__init__([replace(case, fold=k) for k, cases in enumerate(folds) for case in cases], tiles, None, 0)

    def score(self, position: int) -> ScoredCase:
        scored, case, frozen = super().score(position), self.fields[position], self.model.frozen
        for arm in [arm for arm in scored.probabilities if frozen.member(arm, 0).chooses_inputs]:
            batches = (as_batch(records, next(frozen.parameters()).device) for records in self.tiles.batches(case))
            heads = [frozen.member(arm, case.fold)(batch, each_head=True) for batch in batches]
            scored.probabilities[f"{arm} heads"] = torch.cat(heads).double().cpu().numpy()
        return scored

    def _each_member(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Its classes, logits and groups. A member with a head for each input first chooses among them."""
        network, found = self.model.network, []
        for arm in network.arms:
            for fold in range(network.folds):
                cases, member = [case for case in self.scored if case.case.fold == fold], network.member(arm, fold)
                truth, chances, groups = pooled(cases, arm)
                logits = np.log(np.maximum(chances, 1e-30))
                if member.chooses_inputs:
                    heads = pooled(cases, f"{arm} heads")[1]
                    weights = choose_inputs(heads, truth, groups, len(member.sources) - 1)  # The stain comes last.
                    member.input_weights.copy_(torch.from_numpy(weights))
                    logits = np.einsum("nic,i->nc", heads, weights)
                found.append((truth, logits, groups))
        return found

    def summarise(self) -> dict[str, float]:
        scores = {}
        for number, (truth, logits, _) in enumerate(self._each_member()):
            parts = [truth == label for label in np.unique(truth)]
            losses = [self.loss(torch.tensor(logits[part]).float(), torch.tensor(truth[part, None])) for part in parts]
            weights = None if self.balance else [part.sum() for part in parts]
            scores[f"score_{number}"] = (
                -float(np.average(list(map(float, losses)), weights=weights)) if parts else math.nan
            )
        return super().summarise() | scores | {"score": scores["score_0"]}

    def calibrate(self) -> StepffFacts:
        """Set each member's inputs and temperature. The facts get the validation scores from before that."""
        self.run()
        for member, (truth, logits, groups) in zip(self.model.network.members, self._each_member(), strict=True):
            if len(set(truth)) > 1:  # One class alone cannot tell confidence from bias.
                weights = 1 / np.bincount(truth)[truth] if self.balance else np.ones(len(truth))
                member.temperature *= fit_temperature(logits, truth, weights, len(set(groups)))
        scores = {name: self.state.metrics[name] for name in ("accuracy", "auroc")}
        scores = {name: value for name, value in scores.items() if math.isfinite(value)}
        full = self.model.network.members[: self.model.network.folds]
        inputs = {"input_weights": [member.input_weights.tolist() for member in full]} if full[0].chooses_inputs else {}
        return replace(self.model.facts, training=self.model.facts.training | {"validation": scores} | inputs)


class ClassEvaluator(_CaseScorer):
    """Classifies each case's tiles with every arm: by its fold's network, or without a fold by the mean of all.

    Args:
        cases: to score.
        tiles: their records.
        model: what to score. A training run sets it.
        readers: the manifest's columns that hold readers' labels.
        validator: in training, what calibrates the model.
        pictures: this many cases show their worst tile.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        tiles: TileReader | TileCache,
        model: StepffModel | None = None,
        readers: Sequence[str] | None = None,
        validator: ClassValidator | None = None,
        pictures: int = 12,
    ) -> None:
        self.validator = validator
        self.readers = reader_columns([case.row for case in cases], readers, model.classes) if model else readers or []
        super().__init__(cases, tiles, model, pictures)

    def calibrate(self) -> StepffFacts:
        if self.validator is None:
            return self.model.facts
        self.validator.model = self.model
        return self.validator.calibrate()

    def _helper_notes(self) -> list[str]:
        """Say where a model that feeds the classifier has seen the scored patients."""
        notes, rows = [], [case.row for case in self.fields]
        digests = [{image_digest(row)} for row in rows]
        for row, known in zip(rows, digests, strict=True):
            if row.get("regions"):
                known.add(image_digest(row, regions=False))
        for name, facts in self.model.facts.helpers.items():
            title, record = "stainer" if name == "stainer" else "nuclei model", facts["trained_on"]
            groups, images = KnownPatients(record), {e["digest"] for e in record}
            seen = {r.group or r.id for r, d in zip(rows, digests, strict=True) if groups.among([r]) or d & images}
            if seen:
                notes.append(
                    f"The {title} was trained on {len(seen)} of the scored patients ({', '.join(sorted(seen))}), "
                    "so these scores may be higher than new patients' will be."
                )
            elif not groups:
                notes.append(f"The {title}'s manifest named no patients, so it may have been trained on scored ones.")
        return notes

    def write_report(self, folder: Path, about: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        rows = "out-of-fold" if self.validator and self.model.network.folds > 1 else about["rows"]
        about = with_notes(about, *self._helper_notes()) | {"rows": rows}
        features = self.model.chain.settings.features
        return write_class_report(folder, self.scored, self.model.classes, features, about, self.readers, **options)
