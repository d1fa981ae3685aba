"""Running slide pairs side by side, so that no pair's failure stops another."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

from monai_vstain.pairing.cutting import PairCutter
from monai_vstain.pairing.files import failure_of
from monai_vstain.pairing.jobs import PairJob
from monai_vstain.pairing.records import PairRecord
from monai_vstain.utils import locked, usable_cores

_WAYS_OUT = "if memory ran out, lower --field_size; in a script, start pairing under if __name__ == '__main__'."


class Task(NamedTuple):
    """The arguments of :class:`PairCutter` and of its ``run``."""

    job: PairJob
    fingerprint: str
    min_tissue: float
    insisted: Collection[str]


def _attempt(task: Task) -> PairRecord | str:
    try:
        with locked(task.job.folder):
            return PairCutter(task.job, task.fingerprint).run(task.min_tissue, task.insisted)
    except Exception as error:
        return failure_of(task.job.row, error)


def _die_with_parent() -> None:
    """A worker that outlived a killed run would go on writing into the folder that the next run resumes."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def _in_processes(tasks: Sequence[Task], workers: int) -> Iterator[tuple[PairJob, PairRecord | str]]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _die_with_parent)
    others, cut_short = set(multiprocessing.active_children()), []
    try:
        futures = {pool.submit(_attempt, task): task for task in tasks}
        for future in as_completed(futures):
            if isinstance(future.exception(), BrokenProcessPool):
                cut_short.append(futures[future])
            else:
                yield futures[future].job, future.result()
    except BaseException:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    for task in cut_short:  # One death takes the whole pool along, so each of these gets a try by itself.
        if len(tasks) > 1:
            yield from _in_processes([task], 1)
        else:
            yield task.job, f"{task.job.row.where}: its process died; {_WAYS_OUT}"


def run_tasks(tasks: Sequence[Task], workers: int | None = None) -> Iterator[tuple[PairJob, PairRecord | str]]:
    """Each job with its record, or with the line that says why it failed, as they finish."""
    workers = min(workers or min(usable_cores(), 4), len(tasks))
    return _in_processes(tasks, workers) if workers > 1 else ((task.job, _attempt(task)) for task in tasks)
