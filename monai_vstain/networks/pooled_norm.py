"""An instance norm that can be frozen."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import nn


class PooledInstanceNorm(nn.Module):
    """Instance norm without weights in training. In evaluation it uses stored statistics, so tiles agree."""

    mean: torch.Tensor
    variance: torch.Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pooling = False
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.ones(channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.pooling:
            self.variance, self.mean = torch.var_mean(x.float(), dim=(0, 2, 3), correction=0)
        elif self.training:
            return F.instance_norm(x)
        return F.batch_norm(x, self.mean, self.variance)


@contextmanager
def pooling_statistics(network: nn.Module) -> Iterator[bool]:
    """Within this, a batch sets the statistics of every :class:`PooledInstanceNorm`. Gives whether there are any.

    Each layer is measured behind the frozen ones before it, as it will run afterwards.
    """
    norms = [module for module in network.modules() if isinstance(module, PooledInstanceNorm)]
    for norm in norms:
        norm.pooling = True
    try:
        with torch.no_grad():
            yield bool(norms)
    finally:
        for norm in norms:
            norm.pooling = False
