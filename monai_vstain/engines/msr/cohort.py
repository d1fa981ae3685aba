"""Enlarging a list of slides."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_vstain.data import CohortItem
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.models import MsrModel


class CohortEnlarger(CohortRunner):
    """Writes ``NAME.x8.ome.tif`` for each input, or the like for another scale, and ``SOURCE.x8.csv``.

    Args:
        model: enlarges.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        scale: 2, 4 or 8; by default the largest that the model learned.
        output_ext: ``.ome.tif``, ``.ome.zarr``, ``.dcm``, or ``.png`` for small images.
        compression: of a pyramid.
        shared: ``mpp``, ``channels``, ``shard``, ``overwrite`` and ``join_study``, as for :class:`CohortRunner`.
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
        scale = scale or max(model.facts.scales)
        model.check_scale(scale)
        names = f".x{scale}{output_ext}", f"{{}}.x{scale}.csv"
        super().__init__(model, dataset, output_dir, *names, scale=scale, compression=compression, **shared)
