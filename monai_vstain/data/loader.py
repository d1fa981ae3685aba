"""Batches that follow from the step and the rank alone."""

from __future__ import annotations

import atexit
import itertools
import signal
from collections.abc import Generator, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from monai_vstain.data.patches import ScaledPatches
from monai_vstain.utils import InputError, rank_and_world


def _outlive_signals(_worker: int) -> None:
    """A scheduler or a terminal signals every process. The trainer needs its workers until it has saved."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


class StepLoader:
    """Endless batches, each fixed by its step and the process's rank, whatever the number of workers.

    Iterating again goes on where the last iteration stopped, as an engine does at each epoch.
    """

    def __init__(self, dataset: Dataset, batch_size: int, num_workers: int = 0) -> None:
        self.dataset, self.batch_size, self.num_workers = dataset, batch_size, num_workers
        self._pinned = False
        self.seek(0)

    def deliver_to(self, device: torch.device, room_bytes: int) -> None:
        """From the next :meth:`seek`, cut patches on ``device`` if their sections fit in that room; else pin them."""
        if isinstance(self.dataset, ScaledPatches) and self.dataset.resident_bytes() <= room_bytes:
            self.dataset.keep_on(device)
            self.num_workers = 0
        else:
            self._pinned = device.type == "cuda"

    def seek(self, step: int) -> None:
        """Make the batch of ``step`` the next one."""
        self._batches = self._from(step)

    def close(self) -> None:
        """End the workers, which no signal does."""
        self._batches.close()

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        return self._batches

    def _from(self, step: int) -> Generator[dict[str, torch.Tensor], None, None]:
        rank, world = rank_and_world()
        starts = itertools.count((step * world + rank) * self.batch_size, world * self.batch_size)
        batches = (list(range(start, start + self.batch_size)) for start in starts)
        # With its own generator, starting the loader leaves torch's global random state alone.
        loader = DataLoader(
            self.dataset,
            batch_sampler=batches,
            num_workers=self.num_workers,
            pin_memory=self._pinned,
            generator=torch.Generator(),
            worker_init_fn=_outlive_signals,
        )
        delivery: Any = iter(loader)
        if self.num_workers:  # Python's exit would signal the workers of an open loader, and wait for good.
            atexit.register(delivery._shutdown_workers)
        try:
            yield from delivery
        except InputError as error:  # torch puts a worker's traceback before the message.
            raise InputError(str(error).rpartition("InputError: ")[2].strip()) from None
        finally:
            if self.num_workers:  # A traceback may keep the iterator alive, and Python's exit would wait for them.
                atexit.unregister(delivery._shutdown_workers)
                delivery._shutdown_workers()
