"""Fixing a generator's instance norms before each validation."""

from __future__ import annotations

from collections.abc import Callable

import torch
from ignite.engine import Events
from torch.utils.data import Dataset, default_collate

from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.networks import pooling_statistics


class PoolNormStatistics:
    """A handler that measures the instance norms of the trainer's result on training tissue. Put it before validation.

    Args:
        patches: training patches; the first ``count`` are pooled, the same on every rank.
        prepare: as the trainer's.
        count: of patches.
    """

    def __init__(self, patches: Dataset, prepare: Callable[[torch.Tensor], torch.Tensor], count: int = 32) -> None:
        self.patches, self.prepare, self.count = patches, prepare, count

    def attach(self, engine: BudgetTrainer) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._pool)

    def _pool(self, engine: BudgetTrainer) -> None:
        with pooling_statistics(engine.result) as needed:
            if needed:
                batch = default_collate([self.patches[index]["image"] for index in range(self.count)])
                engine.result(self.prepare(batch.to(engine.device)))
