"""Running a model on a list of slides."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from monai.engines import Evaluator

from monai_vstain.data import CohortItem
from monai_vstain.utils import InputError, describe, gather, own_share, rank_and_world, refuse_inputs

logger = logging.getLogger(__name__)


class CohortRunner(Evaluator):
    """Runs a model on each input. A bad slide does not stop the others; the run fails at its end.

    In a process group each input goes to one rank. The first rank then sums up the cohort, and tells all failures.

    Args:
        model: what to run.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        outputs: the main result of each input.
        mpp: the inputs' pixel size in µm, for those without one in a manifest.
        channels: picks and orders their channels.
        overwrite: replace earlier results.
    """

    def __init__(
        self,
        model: Any,
        dataset: Sequence[CohortItem],
        outputs: Sequence[Path],
        mpp: float | None = None,
        channels: Sequence[int | str] | None = None,
        overwrite: bool = False,
    ) -> None:
        self.share = own_share([item.paths for item in dataset])
        super().__init__("cpu", self.share or [None], decollate=False)  # A rank without work still takes part.
        self.model, self.items, self.outputs = model, dataset, outputs
        self.mpp, self.channels, self.overwrite = mpp, channels, overwrite
        self.refuse_inputs(outputs)
        self.failures: dict[int, str] = {}

    def refuse_inputs(self, results: Iterable[Path]) -> None:
        """Refuse results of which one would replace an input."""
        refuse_inputs(results, (path for item in self.items for path in item.paths))

    def options(self, item: CohortItem) -> dict[str, Any]:
        """This method's own arguments of ``predict_slide``."""
        raise NotImplementedError

    def sum_up(self) -> None:
        """Write or say what concerns the whole cohort, once every input has had its turn."""

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.failures = {}
        super().run(global_epoch)
        self.failures = dict(sorted(failure for part in gather(self.failures) for failure in part.items()))
        if rank_and_world()[0] == 0:
            self.sum_up()
            if self.failures:
                raise InputError("\n".join(self.failures.values()))

    def _iteration(self, engine: Any, index: Any) -> dict[str, Path]:
        if index is None:
            return {}
        item, output, first = self.items[index], self.outputs[index], rank_and_world()[0] == 0
        kept = output.exists() and not self.overwrite
        try:
            shared = {"mpp": item.row.mpp or self.mpp, "channels": self.channels, "overwrite": self.overwrite}
            self.model.predict_slide(item.paths, output, progress=first, **shared, **self.options(item))
        except Exception as error:
            if describe(error) is None and len(self.items) == 1:
                raise
            place = f"{item.row.where}: " if item.row.values else ""
            self.failures[index] = place + (describe(error) or f"{item.paths[0]}: failed with {error!r}; run it alone.")
            return {}
        logger.info("%s %s", "Already done:" if kept else "Wrote", output)
        return {"output": output}
