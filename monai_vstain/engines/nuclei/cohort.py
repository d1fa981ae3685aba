"""Finding the nuclei of a list of slides.

- ``NAME.nuclei.geojson`` has each outline as a QuPath detection.
- ``NAME.nuclei.csv`` has each one's ``id``, ``x``, ``y``, ``area_um2``, ``major_axis_um``, ``minor_axis_um``, and
  ``neighbour_um``, to the nearest other centre.
- ``NAME.nuclei.tiles.csv`` has each tile's tissue share, ``count``, ``density_per_mm2`` of tissue, ``mean_area_um2``
  and ``mean_neighbour_um``. A nucleus belongs to the tile that holds its centre.
- ``NAME.nuclei.json`` has the same for the slide, with the model, its licence, the input's ``origin``, and the shares
  of the slide that were left out.

What cannot be measured is left empty. Without any pixel size, the columns say ``px``. In ``SOURCE.morphometry.csv`` the
kind is ``virtual``, ``real`` or ``label-free``, unless a manifest's ``kind`` column says otherwise.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

from monai_vstain.data import CohortItem
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.engines.cohort_table import CohortTable
from monai_vstain.engines.nuclei.morphometry_report import write_morphometry_report
from monai_vstain.inferers import nuclei_paths
from monai_vstain.models import NucleiModel
from monai_vstain.models.input_check import tell_fit

logger = logging.getLogger(__name__)


class CohortSegmenter(CohortRunner):
    """Writes ``NAME.nuclei.geojson`` and its tables for each input, and compares several in ``SOURCE.morphometry.*``.

    Args:
        model: finds nuclei.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        field_size: the side of the tiles that are summarised, in the model's pixels.
        shared: ``mpp``, ``channels``, ``shard`` and ``overwrite``, as for :class:`CohortRunner`.
    """

    leading = ("name", "id", "kind")

    def __init__(
        self,
        model: NucleiModel,
        dataset: Sequence[CohortItem],
        output_dir: Path | str,
        field_size: int = 512,
        **shared: Any,
    ) -> None:
        names = ".nuclei.geojson", "{}.morphometry.csv"
        super().__init__(model, dataset, output_dir, *names, field_size=field_size, **shared)

    def beside(self, output: Path) -> Iterable[Path]:
        return nuclei_paths(output).values()

    def measures(self, item: CohortItem, output: Path) -> dict[str, Any]:
        """The kind is the manifest's, else what the file shows itself to be."""
        summary = json.loads(nuclei_paths(output)["summary"].read_bytes())
        kind = item.row.get("kind").casefold() or summary["kind"]
        return {"kind": kind, **summary["morphometry"], "input_fits": summary.get("input_fits")}

    def tell(self, item: CohortItem, output: Path) -> None:
        paths = nuclei_paths(output)
        summary, tables = json.loads(paths["summary"].read_bytes()), (paths["nuclei"].name, paths["tiles"].name)
        found = summary["morphometry"]
        logger.info("%s nuclei; their measures are beside the outlines, in %s and %s", f"{found['count']:,}", *tables)
        if found.get("corrected_count") is not None:
            counts = (f"{found[f'corrected_count{end}']:,.0f}" for end in ("", "_low", "_high"))
            logger.info("The real stain would have about %s (%s to %s); p_real says which to believe.", *counts)
        elif summary["kind"] == "virtual" and "corrected_count" not in found:
            logger.warning("%s: is generated, and does not say how many of its nuclei are real.", item.name)
        tell_fit(item.name, summary)

    def sum_up(self, table: Sequence[dict[str, Any]]) -> None:
        page = cast(CohortTable, self.table).path.with_suffix(".html")
        sources = {"Nuclei model": self.model.id, "Manifest": self.items[0].row.table}
        write_morphometry_report(page, [(row, nuclei_paths(self.result_of(row["name"]))) for row in table], sources)
        logger.info("Wrote %s", page)
