"""Enlarging a list of slides."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_vstain.data import CohortItem
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.models import MsrModel


class CohortEnlarger(CohortRunner):
    """Writes ``NAME.x8.ome.tif``, or the like for another scale, for each input.

    Args:
        model: enlarges.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        scale: 2, 4 or 8; by default the largest that the model learned.
        output_ext: ``.ome.tif``, or ``.png`` for small images.
        compression: of a pyramid.
        shared: ``mpp``, ``channels`` and ``overwrite``, as for :class:`CohortRunner`.
    """

    def __init__(
        self,
        model: MsrModel,
        dataset: Sequence[CohortItem],
        output_dir: Path | str,
        scale: int | None = None,
        output_ext: str = ".ome.tif",
        compression: str = "jpeg",
        **shared: Any,
    ) -> None:
        self.scale, self.compression = scale or max(model.facts.scales), compression
        model.check_scale(self.scale)
        outputs = [Path(output_dir) / f"{item.name}.x{self.scale}{output_ext}" for item in dataset]
        super().__init__(model, dataset, outputs, **shared)

    def options(self, item: CohortItem) -> dict[str, Any]:
        return {"scale": self.scale, "compression": self.compression}
