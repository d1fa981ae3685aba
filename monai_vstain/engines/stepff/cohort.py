"""Classifying a list of slides."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from monai_vstain.data import CohortItem
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.models import StepffModel
from monai_vstain.models.class_files import ClassFiles
from monai_vstain.models.input_check import tell_fit

logger = logging.getLogger(__name__)


class CohortClassifier(CohortRunner):
    """Writes ``NAME.classes.geojson`` with its table and map for each input, and a row in ``predictions.csv``.

    Args:
        model: the classifier.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        trust: run the trust check of the model's stainer.
        shared: ``mpp``, ``channels``, ``shard`` and ``overwrite``, as for :class:`CohortRunner`.
    """

    leading = ("id", "label")

    def __init__(
        self,
        model: StepffModel,
        dataset: Sequence[CohortItem],
        output_dir: Path | str,
        trust: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(model, dataset, output_dir, ".classes.geojson", "predictions.csv", trust=trust, **shared)
        self._scalings = model.chain.slide_scalings([item.row for item in self.slide_mates()], self.mpp, self.channels)

    def beside(self, output: Path) -> Iterable[Path]:
        return ClassFiles.beside(output)

    def options(self, item: CohortItem) -> dict[str, Any]:
        row, both = item.row, len(self.model.chain.columns) > 1
        return {
            "image": row.paths("image") if both and row.get("image") else None,
            "scale": self._scalings.get(row.where),
        }

    def tell(self, item: CohortItem, output: Path) -> None:
        summary = json.loads(ClassFiles.beside(output).summary.read_bytes())
        if summary["tiles"]:
            called, chance = summary["label"], max(summary["probabilities"])
            logger.info("%s: %s (%.2f); its map is %s", item.name, called, chance, ClassFiles.beside(output).picture)
        else:
            logger.warning("%s: has no tile with enough tissue, so it gets no label.", item.paths[0])
        if not summary["review"]:
            tell_fit(item.name, summary)
        for caveat in summary["review"]:
            logger.warning("%s: review. %s", item.name, caveat)

    def measures(self, item: CohortItem, output: Path) -> dict[str, Any]:
        summary = json.loads(ClassFiles.beside(output).summary.read_bytes())
        chances, counts = (zip(summary["classes"], summary[key], strict=True) for key in ("probabilities", "counts"))
        return (
            {"label": summary["label"], **{f"p_{name}": chance for name, chance in chances}}
            | {"tiles": summary["tiles"], **{f"tiles_{name}": count for name, count in counts}}
            | {"review": " ".join(summary["review"]), "input_fits": summary.get("input_fits")}
        )
