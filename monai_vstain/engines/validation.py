"""Choosing the best weights as training goes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from ignite.engine import Events

from monai_vstain.engines.stain_evaluator import StainEvaluator
from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.models import StainFacts, StainModel


class KeepBest:
    """A handler that validates the trainer's result after each epoch, and keeps the weights that score best.

    Args:
        validator: gives ``state.metrics["score"]``, higher for better.
        facts: of the model in training.

    Attributes:
        weights: the best so far, on the CPU.
        best: their step and scores.
        history: the step and scores of every validation.
    """

    def __init__(self, validator: StainEvaluator, facts: StainFacts) -> None:
        self.validator, self.facts = validator, facts
        self.weights: dict[str, torch.Tensor] = {}
        self.best: dict[str, float] = {}
        self.history: list[dict[str, float]] = []

    def attach(self, engine: BudgetTrainer) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._validate)

    def _validate(self, engine: BudgetTrainer) -> None:
        self.validator.model = StainModel(self.facts, deepcopy(engine.result))
        self.validator.run(engine.state.epoch)
        engine.state.metrics = dict(self.validator.state.metrics)
        self.history.append({"step": engine.state.step, **engine.state.metrics})
        if engine.state.metrics["score"] >= self.best.get("score", -math.inf):
            self.best = self.history[-1]
            self.weights = {k: v.to("cpu", copy=True).contiguous() for k, v in engine.result.state_dict().items()}

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "best": self.best, "history": self.history}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.weights, self.best, self.history = state["weights"], state["best"], state["history"]
