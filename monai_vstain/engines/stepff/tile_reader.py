"""A manifest's labelled tiles, made when they are needed or kept on disk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path

import numpy as np

from monai_vstain.data import Case, Classes, Row, check_each
from monai_vstain.data.tiles import MIN_TISSUE, tiles_in_regions
from monai_vstain.models import TileChain
from monai_vstain.models.base import Channels
from monai_vstain.models.tile_chain import Specimen
from monai_vstain.utils import (
    InputError,
    digest_files,
    digest_values,
    gather,
    locked,
    progress_bar,
    rank_and_world,
    staged_file,
)

FORMAT_VERSION = 1


class TileReader:
    """Opens every row, lays its tiles and labels them. All bad rows are listed at once.

    Args:
        rows: with a ``label``, or ``regions`` that have classes.
        classes: the model's.
        chain: makes the tiles' records.
        mpp: the images' pixel size in µm, for rows without one in an ``mpp`` column.
        channels: picks and orders the label-free channels.
        real: beside a stainer's H&E, also read the ``image`` of each row that has one.

    Attributes:
        cases: the rows that have a tile.
        notes: on those that have none.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        classes: Classes,
        chain: TileChain,
        mpp: float | None = None,
        channels: Channels = None,
        real: bool = False,
    ) -> None:
        self.classes, self.chain, self._mpp, self._channels, self._real = classes, chain, mpp, channels, real
        self._scalings = chain.slide_scalings(rows, mpp, channels)
        found = check_each(rows, self._survey)
        self.cases = [case for case in found if case.tiles]
        empty, side = [case.row.id for case in found if not case.tiles], chain.settings.field_size
        cause = f"no tile of {side} px with over {MIN_TISSUE:.0%} tissue that lies mostly in a labelled region"
        if not self.cases:
            raise InputError(f"{rows[0].table}: has {cause}; check the images and regions, or the --field_size.")
        self.notes = [f"Rows left out, having {cause}: {len(empty)} ({', '.join(empty[:10])})."] if empty else []

    def _columns(self, row: Row) -> tuple[str, ...]:
        return ("input", "image") if self._real and self.chain.stainer and row.get("image") else self.chain.columns

    def _open(self, row: Row) -> AbstractContextManager[Specimen]:
        main, *image = (row.paths(column) for column in self._columns(row))
        return self.chain.open(
            main, image[0] if image else None, row.mpp_or(self._mpp), self._channels, self._scalings.get(row.where)
        )

    def _survey(self, row: Row) -> Case:
        with self._open(row) as found:
            tiles = tiles_in_regions(row, found.mask, found.shape, self.chain.settings.field_size, found.step)
        numbers = {label: self.classes.number(label) for label in {tile.label for tile in tiles}}
        return Case(row, tiles, np.array([numbers[tile.label] for tile in tiles], int), tuple(found.views), found.step)

    def digest(self, case: Case) -> str:
        """Identifies a case's records: its pixels and tiles, the chain and its models, but not its labels."""
        chain, paths = self.chain, [path for column in self._columns(case.row) for path in case.row.paths(column)]
        settings = {name: value for name, value in asdict(chain.settings).items() if value or name != "normalisation"}
        made_by = settings, chain.mpp, [model and model.id for model in (chain.stainer, chain.counter)]
        tiles, scale = (case.step, [tile.seen for tile in case.tiles]), self._scalings.get(case.row.where)
        pooled = [scale.mean.tolist(), scale.std.tolist()] if scale else []
        return digest_values(FORMAT_VERSION, digest_files(paths, strict=True), self._channels, made_by, tiles, *pooled)

    def batches(self, case: Case) -> Iterator[np.ndarray]:
        """The records of a case's tiles, in order."""
        with self._open(case.row) as specimen:
            yield from self.chain.records(specimen, case.tiles)


@lru_cache(128)  # Each holds a file open.
def _mapped(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r"))


class TileCache:
    """Keeps each case's records in one ``.npy`` file, named by all that they depend on.

    Nothing is made before the first record is asked for. An interrupted run keeps the files that it finished.

    Args:
        reader: makes the records.
        folder: for the files. Runs may share one, but only one at a time may add to it.
    """

    def __init__(self, reader: TileReader, folder: Path | str) -> None:
        self.reader, self.folder, self._filled = reader, Path(folder), False
        self.paths = {case.row.where: self.folder / f"{reader.digest(case)}.npy" for case in reader.cases}

    def _is_whole(self, case: Case) -> bool:
        try:
            return len(np.load(self.paths[case.row.where], mmap_mode="r")) == len(case.tiles)
        except (OSError, ValueError, EOFError):
            return False

    def _fill(self, cases: Sequence[Case]) -> None:
        cases = [case for case in cases if not self._is_whole(case)]
        total, shown = sum(len(case.tiles) for case in cases), bool(cases) and rank_and_world()[0] == 0
        with (
            locked(self.folder / "tiles") if shown else nullcontext(),
            progress_bar(shown, total=total, desc="Preparing tiles", unit="tile") as bar,
        ):
            for case in cases:
                with staged_file(self.paths[case.row.where]) as file:
                    for records in self.reader.batches(case):
                        if not file.tell():
                            header = np.lib.format.header_data_from_array_1_0(records) | {"shape": (len(case.tiles),)}
                            np.lib.format.write_array_header_1_0(file, header)
                        file.write(records.tobytes())
                        bar.update(len(records))

    def fill(self) -> None:
        """Make what is missing. Ranks share the work, and then make good what their own disks lack."""
        rank, world = rank_and_world()
        self._fill(self.reader.cases[rank::world])
        gather(None)
        self._fill(self.reader.cases if world > 1 else [])
        self._filled = True

    def __call__(self, case: Case) -> np.ndarray:
        """All of a case's records, mapped from disk."""
        if not self._filled:
            self.fill()
        return _mapped(self.paths[case.row.where])

    def batches(self, case: Case) -> Iterator[np.ndarray]:
        records, size = self(case), self.reader.chain.inferer.batch_size
        return (records[start : start + size] for start in range(0, len(records), size))
