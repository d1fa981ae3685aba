"""Choosing the best weights as training goes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from ignite.engine import Events

from monai_vstain.engines.field_evaluator import FieldEvaluator
from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.models import Facts, make_model


class KeepBest:
    """A handler that validates the trainer's result after each epoch, and keeps the weights that score best.

    Where the validator gives ``score_0``, ``score_1``, ..., each of the network's ``members`` is kept by its own.

    Args:
        validator: gives ``state.metrics["score"]``, higher for better.
        facts: of the model in training.
        patience: a network stops after this many validations without gain, and training once all have; 0 for never.
        handlers: MONAI handlers for the validator.

    Attributes:
        weights: the best so far, on the CPU.
        history: the step, minutes and scores of every validation.
    """

    def __init__(
        self, validator: FieldEvaluator, facts: Facts, patience: int = 0, handlers: Sequence[Any] = ()
    ) -> None:
        self.validator, self.facts, self.patience, self.handlers = validator, facts, patience, handlers
        self.weights: dict[str, torch.Tensor] = {}
        self.history: list[dict[str, float]] = []
        self._best: dict[str, int] = {}  # By the name of each score, its place in the history.

    @property
    def step(self) -> int:
        """The step of the latest weights that were kept."""
        return int(self.history[max(self._best.values())]["step"])

    def attach(self, engine: BudgetTrainer) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._validate)
        for handler in self.handlers:
            handler.attach(self.validator)
            engine.adopt(handler)

    def _stopped(self, name: str, validations: int) -> bool:
        return 0 < self.patience < validations - self._best.get(name, validations)

    def _validate(self, engine: BudgetTrainer) -> None:
        self.validator.model = make_model(self.facts, deepcopy(engine.result))
        self.validator.run(engine.state.epoch)
        scores = engine.state.metrics = dict(self.validator.state.metrics)
        parts = {name: f"members.{name[6:]}." for name in scores if name.startswith("score_")} or {"score": ""}
        for name, prefix in parts.items():
            best = self.history[self._best[name]][name] if name in self._best else math.nan
            if not self._stopped(name, len(self.history)) and (scores[name] >= best or math.isnan(best)):
                self._best[name] = len(self.history)
                state = engine.result.state_dict()
                self.weights |= {
                    k: v.to("cpu", copy=True).contiguous() for k, v in state.items() if k.startswith(prefix)
                }
        self.history.append({"step": engine.state.step, "minutes": engine.state.elapsed / 60, **scores})
        if all(self._stopped(name, len(self.history)) for name in parts):
            engine.terminate()

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "best": self._best, "history": self.history}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.weights, self._best, self.history = state["weights"], state["best"], state["history"]
