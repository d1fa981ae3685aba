"""The StepFF networks' training step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from ignite.engine import Events
from torch.optim import Optimizer

from monai_vstain.data import Case
from monai_vstain.engines.stepff.tile_reader import TileCache
from monai_vstain.engines.stepff.training_set import ClassTrainingSet
from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.networks import StepFFEnsemble
from monai_vstain.transforms import Moments, pool_moments

_SAMPLED_TILES, _NORM_BATCHES = 512, 10


def fit_scalings(cases: Sequence[Case], tiles: TileCache) -> dict[str, list[float]]:
    """The buffers that scale a :class:`StepFF`'s inputs, from these cases alone. A constant is only shifted."""
    features = pd.DataFrame(np.concatenate([np.array(tiles(case)["features"]) for case in cases]), dtype=float)
    spread = features.std(ddof=0)
    fitted = {
        "feature_mean": features.mean().fillna(0).tolist(),
        "feature_std": spread.where(spread > 1e-6, 1).tolist(),
    }
    if "label_free" in cases[0].sources:
        every = [(case, index) for case in cases for index in range(len(case.tiles))]
        sample = (tiles(case)["label_free"][n].astype(float) for case, n in every[:: len(every) // _SAMPLED_TILES + 1])
        scale = pool_moments(Moments(1, part.mean(axis=(1, 2)), part.var(axis=(1, 2))) for part in sample).scaling()
        fitted |= {"image_mean": scale.mean.ravel().tolist(), "image_std": scale.std.ravel().tolist()}
    return fitted


class StepFFTrainer(BudgetTrainer):
    """Trains every arm's and fold's network in each step, one after another, so that one at a time holds a graph.

    Args:
        network: the ensemble.
        data: each fold's training cases set its networks' input scaling.
        optimizer: over all members, of which a step moves one; or what makes a member's own from its parameters.
        loss: of (B, classes) logits and (B, 1) classes.
        shared: the arguments of :class:`BudgetTrainer`, but for its networks and optimisers.
    """

    def __init__(
        self,
        network: StepFFEnsemble,
        data: ClassTrainingSet,
        optimizer: Optimizer | Callable[[Iterable[torch.nn.Parameter]], Optimizer],
        loss: Callable[..., torch.Tensor],
        **shared: Any,
    ) -> None:
        self.data, self.loss = data, loss
        self._members = {f"{arm} {fold}": (arm, fold) for arm in network.arms for fold in range(network.folds)}
        members = {name: network.member(*place) for name, place in self._members.items()}
        optimizers = {
            name: optimizer if isinstance(optimizer, Optimizer) else optimizer(member.parameters())
            for name, member in members.items()
        }
        super().__init__(networks={"network": network, **members}, optimizers=optimizers, **shared)
        self.add_event_handler(Events.STARTED, self._fit_scalings)

    def _fit_scalings(self) -> None:
        fitted = [fit_scalings(cases, self.data.tiles) for cases in self.data.train]
        ensembles: list[Any] = [self.networks["network"], self.result]
        for arm, fold in self._members.values():
            for member in (ensemble.member(arm, fold) for ensemble in ensembles):
                for name, values in fitted[fold].items():
                    if len(buffer := member.get_buffer(name)):
                        buffer.copy_(torch.tensor(values))

    def _warm_up_norms(self) -> None:
        """Begin the running statistics as plain means. While their first guess of 1 lasts, validation gets worse as
        a network learns, and would stop it and keep its first weights."""
        for norm in self.networks["network"].get_submodule("members").modules():
            if isinstance(norm, torch.nn.BatchNorm2d) and norm.num_batches_tracked is not None:
                norm.momentum = 1 / min(int(norm.num_batches_tracked) + 1, _NORM_BATCHES)

    def step(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        if self.state.step < _NORM_BATCHES:
            self._warm_up_norms()
        losses: dict[str, list[torch.Tensor]] = {}
        for name, (arm, fold) in self._members.items():
            own = {key: values[:, fold] for key, values in batch.items()}
            with self.autocast():
                logits = self.inferer(own, self.learners[name], each_head=True)  # type: ignore[arg-type]
            label = own["real_label" if arm == "real" and "real_label" in own else "label"][:, None]
            loss = torch.stack([self.loss(of_head, label) for of_head in logits.unbind(1)]).sum()
            self.update(name, loss)
            losses.setdefault(arm, []).append(loss.detach())
        return {arm: torch.stack(values).mean() for arm, values in losses.items()}
