"""The nuclei networks' training step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.losses import with_mask


class NucleiTrainer(BudgetTrainer):
    """Trains every fold's network at once, each on its own patches.

    Args:
        network: a ``NucleiEnsemble``.
        optimizer: over all its members.
        loss: of (logits, target maps), and of the mask if it takes one.
        shared: the arguments of :class:`BudgetTrainer`, but for its networks and optimisers.
    """

    def __init__(
        self, network: nn.Module, optimizer: torch.optim.Optimizer, loss: Callable[..., torch.Tensor], **shared: Any
    ) -> None:
        self.loss = with_mask(loss)
        super().__init__(networks={"network": network}, optimizers={"network": optimizer}, **shared)

    def step(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        with self.autocast():
            logits = self.inferer(batch["image"], self.learners["network"])
        folds = (part.unbind(1) for part in (logits, batch["label"][:, :, : logits.shape[2]], batch["mask"]))
        losses = torch.stack([self.loss(*fold) for fold in zip(*folds, strict=True)])
        self.update("network", losses.sum())
        return {"loss": losses.mean()}
