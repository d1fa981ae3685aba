"""Classifying a list of slides."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_vstain.data import CohortItem, carried
from monai_vstain.data.tables import read_table
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.inferers.class_files import ClassFiles
from monai_vstain.models import StepffModel
from monai_vstain.utils import OVERWRITE, InputError, refuse_inputs, write_csv

logger = logging.getLogger(__name__)


class CohortClassifier(CohortRunner):
    """Writes ``NAME.classes.geojson`` with its table and map for each input, and a row in ``predictions.csv``.

    Rows that the same model wrote there for other inputs stay.

    Args:
        model: the classifier.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        source: the file, folder or manifest that ``dataset`` came from.
        trust: run the trust check of the model's stainer.
        shared: ``mpp``, ``channels`` and ``overwrite``, as for :class:`CohortRunner`.
    """

    def __init__(
        self,
        model: StepffModel,
        dataset: Sequence[CohortItem],
        output_dir: Path | str,
        source: Path | str = "",
        trust: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(model, dataset, [Path(output_dir) / f"{i.name}.classes.geojson" for i in dataset], **shared)
        self.table, self.trust = Path(output_dir) / "predictions.csv", trust
        self.refuse_inputs(path for output in self.outputs for path in ClassFiles.beside(output))
        refuse_inputs([self.table], [Path(source)])
        self._earlier = self._earlier_rows()
        self._scalings = model.chain.slide_scalings([item.row for item in dataset], self.mpp, self.channels)

    def _earlier_rows(self) -> list[dict[str, str]]:
        if not self.table.exists():
            return []
        try:
            rows = [cells for _, cells in read_table(self.table, ("id", "name", "model"))]
        except InputError:
            rows = []
        if rows and all(row["model"] == self.model.id for row in rows):
            names = {item.name for item in self.items}
            return [row for row in rows if row["name"] not in names]
        if not self.overwrite:
            raise InputError(f"{self.table}: exists, and is not this model's; {OVERWRITE}")
        return []

    def options(self, item: CohortItem) -> dict[str, Any]:
        row, both = item.row, len(self.model.chain.columns) > 1
        return {
            "image": row.paths("image") if both and row.get("image") else None,
            "regions": row.paths("regions")[0] if row.get("regions") else None,
            "trust": self.trust,
            "scale": self._scalings.get(row.where),
        }

    def _line(self, item: CohortItem, output: Path) -> dict[str, Any]:
        summary = json.loads(ClassFiles.beside(output).summary.read_bytes())
        if summary["tiles"]:
            called, chance = summary["label"], max(summary["probabilities"])
            logger.info("%s: %s (%.2f); its map is %s", item.name, called, chance, ClassFiles.beside(output).picture)
        else:
            logger.warning("%s: has no tile with enough tissue, so it gets no label.", item.paths[0])
        for doubt in summary["review"]:
            logger.warning("%s: review. %s", item.name, doubt)
        own = {"id": item.row.get("id") or item.name, "label": summary["label"]}
        for name, chance in zip(summary["classes"], summary["probabilities"], strict=True):
            own[f"p_{name}"] = chance
        own |= {"tiles": summary["tiles"]} | {
            f"tiles_{k}": n for k, n in zip(summary["classes"], summary["counts"], strict=True)
        }
        own |= {"review": " ".join(summary["review"]), "name": item.name, "model": summary["model"]}
        return own | carried(item.row.values, own)

    def sum_up(self) -> None:
        done = [n for n in range(len(self.items)) if n not in self.failures]
        if done:
            write_csv(self.table, [*self._earlier, *(self._line(self.items[n], self.outputs[n]) for n in done)])
            logger.info("Wrote %s", self.table)
