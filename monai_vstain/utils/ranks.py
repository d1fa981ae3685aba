"""Running as one of several processes under torchrun. With one process, all of this does nothing."""

from __future__ import annotations

from typing import TypeVar

_T = TypeVar("_T")


def rank_and_world() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    import torch.distributed as dist

    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)


def gather(value: _T) -> list[_T]:
    """Every process's ``value``, by rank. All of them must call this."""
    import torch.distributed as dist

    values = [value] * rank_and_world()[1]
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
