"""Finding the nuclei of a list of slides."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from ignite.engine import Events

from monai_vstain.data import CohortItem
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.engines.nuclei.morphometry_report import write_morphometry_report
from monai_vstain.inferers import nuclei_paths
from monai_vstain.models import NucleiModel
from monai_vstain.slides import stem_of
from monai_vstain.utils import stored_value

logger = logging.getLogger(__name__)


class CohortSegmenter(CohortRunner):
    """Writes ``NAME.nuclei.geojson`` and its tables for each input, and compares several in ``NAME.morphometry.*``.

    Args:
        model: finds nuclei.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        source: the folder or manifest that ``dataset`` came from, which names the comparison.
        field_size: the side of the tiles that are summarised, in the model's pixels.
        shared: ``mpp``, ``channels`` and ``overwrite``, as for :class:`CohortRunner`.
    """

    def __init__(
        self,
        model: NucleiModel,
        dataset: Sequence[CohortItem],
        output_dir: Path | str,
        source: Path | str = "cohort",
        field_size: int = 512,
        **shared: Any,
    ) -> None:
        super().__init__(
            model, dataset, [Path(output_dir) / f"{item.name}.nuclei.geojson" for item in dataset], **shared
        )
        self.field_size = field_size
        self.page = Path(output_dir) / f"{stem_of(Path(source).resolve())}.morphometry.html"
        self._compared = len(dataset) > 1 or Path(source).is_dir() or bool(dataset[0].row.values)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._tell_count)

    def options(self, item: CohortItem) -> dict[str, Any]:
        return {"field_size": self.field_size}

    def _tell_count(self) -> None:
        index = cast(int, self.state.batch)
        if index in self.share and index not in self.failures:
            paths = nuclei_paths(self.outputs[index])
            count = stored_value(paths["summary"], "morphometry")["count"]
            tables = paths["nuclei"].name, paths["tiles"].name
            logger.info("%s nuclei; their measures are beside the outlines, in %s and %s", f"{count:,}", *tables)

    def sum_up(self) -> None:
        """This only restates the slides' own results, so it is always made anew."""
        done = [(item, nuclei_paths(self.outputs[n])) for n, item in enumerate(self.items) if n not in self.failures]
        if done and self._compared:
            write_morphometry_report(self.page, done)
            logger.info("Wrote %s", self.page)
