"""Whether patches may be flipped and turned."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset, default_collate

from monai_vstain.losses import LocalStructureLoss

logger = logging.getLogger(__name__)

_POSES = 8


def _posed(images: torch.Tensor, pose: int) -> torch.Tensor:
    turned = (images.flip(2) if pose % 2 else images).rot90(pose // 2, (2, 3))
    return turned.contiguous(memory_format=torch.channels_last)


class Turning:
    """Flips and turns batches, but not at the end if validation shows that the optics have a direction.

    Oblique light or lateral colour error tell a network much, and turning patches would hide that. So training starts
    upright. If the network then does about as well on turned validation patches, turning is harmless, and goes on to
    the end. Otherwise it only keeps the network from learning its slides by heart, and training ends upright again.

    Args:
        patches: of the validation rows, not augmented.
        decide_at: the progress at which to decide.
        upright_from: the progress from which batches stay upright if the optics have a direction.
        tolerance: by how much the error may grow on turned patches, as a share.
        count: the patches to decide on.

    Attributes:
        allowed: None until it is decided.
    """

    def __init__(
        self,
        patches: Dataset,
        decide_at: float = 0.15,
        upright_from: float = 0.65,
        tolerance: float = 0.05,
        count: int = 24,
    ) -> None:
        self.patches, self.decide_at, self.upright_from = patches, decide_at, upright_from
        self.tolerance, self.count = tolerance, count
        self.allowed: bool | None = None

    @torch.no_grad()
    def _growth_of_error(self, network: nn.Module, device: torch.device) -> float:
        batch = default_collate([self.patches[index] for index in range(self.count)])
        images, labels, error = batch["image"].to(device), batch["label"].to(device), LocalStructureLoss()
        known = batch["label"].flatten(2).any(dim=2).to(device)[..., None, None]  # A row may lack a target.
        training = network.training
        upright, *turned = (
            float(error(network.eval()(_posed(images, pose)) * known, _posed(labels, pose))) for pose in (0, 1, 2, 4, 7)
        )
        network.train(training)
        return float(np.mean(turned)) / max(upright, 1e-9) - 1

    def __call__(self, batch: dict[str, torch.Tensor], network: nn.Module, state: Any) -> dict[str, torch.Tensor]:
        """The batch for the trainer's ``state``. ``network`` is the one that is being made."""
        if self.allowed is None and state.progress >= self.decide_at:
            growth = self._growth_of_error(network, batch["image"].device)
            self.allowed = growth <= self.tolerance
            logger.debug("Turning validation patches changes the error by %+.1f%%.", 100 * growth)
        turn = self.allowed or self.decide_at <= state.progress < self.upright_from
        pose = int(np.random.default_rng(state.step).integers(_POSES)) if turn else 0
        return {key: _posed(images, pose) for key, images in batch.items()} if pose else batch

    def state_dict(self) -> dict[str, Any]:
        return {"allowed": self.allowed}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.allowed = state["allowed"]
