"""Running a model on a list of slides."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from monai.engines import Evaluator

from monai_vstain.data import CohortItem, carried
from monai_vstain.engines.cohort_table import CohortTable
from monai_vstain.slides import decoding_once, stem_of
from monai_vstain.utils import InputError, Shard, all_or_nothing, describe, rank_and_world, refuse_inputs
from monai_vstain.utils.choices import require_files

logger = logging.getLogger(__name__)


class CohortRunner(Evaluator):
    """Calls a model's ``predict_slide`` on each input, and writes the cohort's table.

    A bad slide does not stop the others; it gets a row that says why, and the run fails at its end. Each input goes
    to one shard, and in a process group to one of its ranks. The shard that ends last writes the table.

    Args:
        model: what to run.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        ending: follows NAME in the name of an input's main result.
        table: the name of the table, in which ``{}`` stands for the folder's or manifest's. A lone image needs a
            table only if its name does not depend on that.
        source: that folder or manifest; by default the one that ``dataset`` came from.
        mpp: the inputs' pixel size in µm, for those without one in a manifest.
        channels: picks and orders their channels.
        shard: ``I/N``, to take only part I, from 0, of the inputs.
        overwrite: replace earlier results.
        regions: QuPath GeoJSON that limits each input without ``regions`` of its own in a manifest.
        options: further arguments of ``predict_slide``.

    Attributes:
        share: the indices of this process's inputs.
        failures: after a run, why each of this shard's inputs failed, by name.
        rows: after a run, the rows of this run's inputs, if this process summed up the cohort.
    """

    leading: tuple[str, ...] = ("name", "id")
    """The table's first columns."""

    def __init__(
        self,
        model: Any,
        dataset: Sequence[CohortItem],
        output_dir: Path | str,
        ending: str,
        table: str,
        source: Path | str = "",
        mpp: float | None = None,
        channels: Sequence[int | str] | None = None,
        shard: str | None = None,
        overwrite: bool = False,
        regions: Path | str | None = None,
        **options: Any,
    ) -> None:
        self.model, self.items, self.folder, self.ending = model, dataset, Path(output_dir), ending
        self.mpp, self.channels, self.overwrite, self._options = mpp, channels, overwrite, options
        self.regions = regions and require_files([Path(regions)])[0]
        listed = dataset[0].row.table or len(dataset) > 1
        source = Path(dataset[0].row.table or source or "cohort").resolve()
        settings = str(source), model.id, ending, mpp, channels, options
        self.shard = Shard(self.folder, [item.name for item in dataset], settings, shard)
        self.share = self.shard.share([item.paths for item in dataset])
        super().__init__("cpu", self.share or [None], decollate=False)  # A rank without work still takes part.
        self.outputs = [self.result_of(item.name) for item in dataset]
        self.refuse_inputs(path for output in self.outputs for path in (*self.main_files(output), *self.beside(output)))
        self.table, self.failures, self.rows = None, dict[str, str](), list[dict[str, Any]]()
        if listed or "{}" not in table:
            self.table = CohortTable(self.folder / table.format(stem_of(source)), model.id, self.result_of, overwrite)
            refuse_inputs([self.table.path], [source])
            self.table.earlier()  # Another model's table is refused now, not after hours.

    def refuse_inputs(self, results: Iterable[Path]) -> None:
        """Refuse results of which one would replace an input."""
        refuse_inputs(results, (path for item in self.items for path in item.paths))

    def result_of(self, name: str) -> Path:
        """The main result of the input with that NAME."""
        return self.folder / f"{name}{self.ending}"

    def slide_mates(self) -> list[CohortItem]:
        """The inputs whose manifest names the same ``slide`` as for one of this process's, for a shared scaling."""
        own = {self.items[index].row.slide for index in self.share} - {""}
        return [item for item in self.items if item.row.slide in own]

    def main_files(self, output: Path) -> Iterable[Path]:
        """A main result, with any others of its kind that the same pass writes."""
        return [output]

    def beside(self, output: Path) -> Iterable[Path]:
        """The other files that go with a main result."""
        return ()

    def options(self, item: CohortItem) -> dict[str, Any]:
        """The arguments of ``predict_slide`` that differ between inputs."""
        return {}

    def measures(self, item: CohortItem, output: Path) -> dict[str, Any]:
        """A finished input's own cells in the table, read from its results."""
        return {}

    def tell(self, item: CohortItem, output: Path) -> None:
        """Say what was found, as soon as an input is finished."""

    def sum_up(self, table: Sequence[dict[str, Any]]) -> None:
        """Write or say more about the cohort, given its ``table`` with the rows of earlier runs."""

    def _iteration(self, engine: Any, index: Any) -> dict[str, Path]:
        if index is None:
            return {}
        item, output, first = self.items[index], self.outputs[index], rank_and_world()[0] == 0
        kept = {image: image.exists() and not self.overwrite for image in self.main_files(output)}
        try:
            shared: dict[str, Any] = {
                "mpp": item.row.mpp_or(self.mpp),
                "channels": self.channels,
                "overwrite": self.overwrite,
            }
            if regions := item.row.paths("regions")[0] if item.row.get("regions") else self.regions:
                shared["regions"] = regions
            with decoding_once():
                self.model.predict_slide(
                    item.paths, output, progress=first, **shared | self._options | self.options(item)
                )
        except Exception as error:
            if describe(error) is None and len(self.items) == 1:
                raise
            cause = describe(error) or f"failed with {error!r}; run it alone."
            place = f"{item.row.where}: " if item.row.values or not isinstance(error, InputError | OSError) else ""
            self.failures[item.name] = place + cause
            return {}
        for image, there in kept.items():
            logger.info("%s %s", "Already done:" if there else "Wrote", image)
        self.tell(item, output)
        return {"output": output}

    def _write_table(self, table: CohortTable, failures: dict[str, str]) -> None:
        if all(name in failures and self.result_of(name).exists() for name in (item.name for item in self.items)):
            return  # A run that other results kept from doing anything leaves their table alone too.
        own = [
            dict.fromkeys(self.leading, "")
            | ({} if item.name in failures else self.measures(item, output))
            | {"id": item.row.get("id") or item.name, "name": item.name, "model": self.model.id}
            | {"failed": failures.get(item.name, "")}
            for item, output in zip(self.items, self.outputs, strict=True)
        ]
        columns = {name for row in own for name in row}
        self.rows = [row | carried(item.row.values, columns) for item, row in zip(self.items, own, strict=True)]
        with all_or_nothing():
            self.sum_up(table.add(self.rows))
        logger.info("Wrote %s", table.path)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.failures = {}
        self.shard.start()
        super().run(global_epoch)
        found = self.shard.pooled(self.failures)
        self.failures = {item.name: found[item.name] for item in self.items if item.name in found}
        if rank_and_world()[0]:
            return
        lone_failure = self.failures and len(self.items) == 1 and not self.items[0].row.table
        if self.table and not lone_failure:
            with self.shard.finishing(self.failures) as failures:
                if failures is not None:
                    self._write_table(self.table, failures)
        if self.failures:
            raise InputError("\n".join(self.failures.values()))
