"""Running as one of several processes under torchrun. With one process, all of this does nothing."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from monai_vstain.utils.choices import on_disk

_T = TypeVar("_T")


def join_ranks(patience_hours: float = 168.0) -> None:
    """Under torchrun, take this process's GPU and join the others.

    Args:
        patience_hours: the longest wait for another rank. In a cohort, that is the time of its whole share.
    """
    if "TORCHELASTIC_RUN_ID" not in os.environ:  # As torch tells it, but without loading torch.
        return
    import torch
    import torch.distributed as dist

    if not dist.is_available() or dist.is_initialized():
        return
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    # With gloo beside NCCL, plain values travel between the hosts, and no GPU has to stop for them.
    dist.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo", timeout=timedelta(hours=patience_hours))
    atexit.register(leave_ranks)


def leave_ranks() -> None:
    """Undo :func:`join_ranks`."""
    import torch.distributed as dist

    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()


def rank_and_world() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    dist = sys.modules.get("torch.distributed")  # No group can exist before that is loaded.
    joined = dist and dist.is_available() and dist.is_initialized()
    return (dist.get_rank(), dist.get_world_size()) if dist and joined else (0, 1)


def gather(value: _T) -> list[_T]:
    """Every process's ``value``, by rank. All of them must call this."""
    values = [value] * rank_and_world()[1]
    if len(values) > 1:
        import torch.distributed as dist

        dist.all_gather_object(values, value)
    return values


def deal(costs: Sequence[float], hands: int) -> list[list[int]]:
    """The indices of jobs in ``hands`` sorted lists of like cost: the dearest goes first, to the lightest hand."""
    loads, dealt = [0.0] * hands, [list[int]() for _ in range(hands)]
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        hand = min(range(hands), key=lambda hand: (loads[hand], len(dealt[hand])))
        loads[hand] += costs[index]
        dealt[hand].append(index)
    return [sorted(hand) for hand in dealt]


def _bytes_of(paths: Iterable[Path]) -> int:
    """Compressed glass takes little room, so this follows the tissue. A bad file is reported when its turn comes."""
    with suppress(OSError, ValueError):
        return sum(file.stat().st_size for path in on_disk(paths) for file in (path, *path.rglob("*")))
    return 0


def own_share(jobs: Sequence[Iterable[Path]]) -> list[int]:
    """The indices of this rank's jobs, given the files of each. All ranks must call this; the first one decides."""
    rank, world = rank_and_world()
    if world == 1:
        return list(range(len(jobs)))
    return gather([] if rank else deal([_bytes_of(paths) for paths in jobs], world))[0][rank]


def usable_cores() -> int:
    """The cores that this process may run on, divided among the ranks on this machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
