"""Instance and group norms that can be frozen."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn


class PooledInstanceNorm(nn.Module):
    """Instance norm without weights in training. In evaluation it uses stored statistics, so tiles agree.

    Example:
        >>> PooledInstanceNorm(3).eval()(torch.rand(1, 3, 16, 16)).shape
        torch.Size([1, 3, 16, 16])
    """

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


class PooledGroupNorm(nn.Module):
    """In place of a group norm: its statistics span the batch in training, and are stored ones in evaluation."""

    def __init__(self, norm: nn.GroupNorm) -> None:
        super().__init__()
        self.pooled, self.size = (
            nn.BatchNorm2d(norm.num_groups, norm.eps, affine=False),
            norm.num_channels // norm.num_groups,
        )
        self.weight, self.bias = norm.weight, norm.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pooled: Any = self.pooled
        if not self.training:
            mean, variance = (
                v[:, None].expand(-1, self.size).flatten() for v in (pooled.running_mean, pooled.running_var)
            )
            return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=pooled.eps)
        x = pooled(x.reshape(len(x), pooled.num_features, self.size, -1)).view(x.shape)
        return x if self.weight is None else (x.movedim(1, -1) * self.weight + self.bias).movedim(-1, 1)


def pool_norms_over_batch(network: nn.Module) -> int:
    """Replace each norm that follows its own image by one that can be frozen, with its weights. Returns how many."""
    count = 0
    for parent in list(network.modules()):
        for name, norm in list(parent.named_children()):
            pooled: nn.Module
            if isinstance(norm, nn.GroupNorm):
                pooled = PooledGroupNorm(norm)
            elif isinstance(norm, nn.InstanceNorm2d | nn.BatchNorm2d) and not norm.track_running_stats:
                pooled = nn.BatchNorm2d(norm.num_features, norm.eps, affine=norm.affine)
                pooled.weight, pooled.bias = norm.weight, norm.bias
            else:
                continue
            setattr(parent, name, pooled.train(norm.training))
            count += 1
    return count
