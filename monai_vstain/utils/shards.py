"""Sharing a cohort among processes: the shards of a scheduler, which never meet, and the ranks of torchrun in each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from monai_vstain.utils.digests import digest_values
from monai_vstain.utils.files import remove, stored_value, write_json
from monai_vstain.utils.options import check_option
from monai_vstain.utils.ranks import gather, own_share, rank_and_world
from monai_vstain.utils.results import locked

FORMAT_VERSION = 1


class Shard:
    """Part I of N of a cohort: every Nth job, from the Ith on.

    A shard that ends leaves its jobs' outcomes in ``.shards`` of the results' folder. The one that finds all N
    there gets all outcomes, and writes the cohort's tables.

    Args:
        folder: where the results go.
        names: of all jobs of the cohort, in order.
        settings: plain values that are the same for all shards of this cohort, and differ for another.
        part: ``I/N``; None for the whole cohort.

    Attributes:
        indices: of this shard's jobs.

    Example:
        >>> Shard(Path("stained"), list("abcde"), "model 1", "1/2").indices
        [1, 3]
    """

    def __init__(self, folder: Path, names: Sequence[str], settings: Any, part: str | None = None) -> None:
        self.index, self.count = map(int, check_option("shard", part or "0/1").split("/"))
        self.folder, self.indices = folder, list(range(self.index, len(names), self.count))
        self._notes = folder / ".shards" / digest_values(list(names), settings)[:16]

    def note(self, index: int | None = None) -> Path:
        """Where a shard leaves its outcomes; by default this one."""
        return self._notes / f"{self.index if index is None else index}_of_{self.count}.json"

    def share(self, files: Sequence[Iterable[Path]]) -> list[int]:
        """The indices of this process's jobs, given the files of every job. All ranks must call this."""
        return [self.indices[n] for n in own_share([files[index] for index in self.indices])]

    def start(self) -> None:
        """Withdraw an earlier run's outcomes, so that the other shards wait for this one's."""
        if rank_and_world()[0] == 0:
            remove(self.note() if self.count > 1 else self._notes)

    @staticmethod
    def pooled(outcomes: Mapping[str, Any]) -> dict[str, Any]:
        """The ``outcomes`` of all ranks of this shard, by job name. All ranks must call this."""
        return {name: outcome for part in gather(outcomes) for name, outcome in part.items()}

    @contextmanager
    def finishing(self, outcomes: Mapping[str, Any]) -> Iterator[dict[str, Any] | None]:
        """Hand in this shard's plain ``outcomes``. Gives the whole cohort's if it is complete, else None.

        One rank calls this. No other shard or cohort finishes in this folder during the block.
        """
        with locked(self.folder / "cohort", wait=True):
            if self.count == 1:
                with suppress(OSError):
                    self._notes.parent.rmdir()
                yield dict(outcomes)
                return
            write_json(self.note(), {"format_version": FORMAT_VERSION, "outcomes": outcomes})
            parts = [stored_value(self.note(index), "outcomes") for index in range(self.count)]
            if missing := [str(index) for index, part in enumerate(parts) if part is None]:
                shown = ", ".join(missing[:10]) + ", ..." * (len(missing) > 10)
                print(f"Shard {self.index}/{self.count} has ended; the tables follow once these have too: {shown}")
            yield None if missing else {name: outcome for part in parts for name, outcome in part.items()}
