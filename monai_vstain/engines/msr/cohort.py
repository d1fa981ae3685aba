"""Enlarging a list of slides."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from monai_vstain.data import CohortItem
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.models import MsrModel
from monai_vstain.models.input_check import UNCHECKED, tell_fit
from monai_vstain.models.msr import fit_file
from monai_vstain.utils import stored_value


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

    def beside(self, output: Path) -> Iterable[Path]:
        return [fit_file(output)]

    def measures(self, item: CohortItem, output: Path) -> dict[str, Any]:
        return {key: stored_value(fit_file(output), key) for key in UNCHECKED}

    def tell(self, item: CohortItem, output: Path) -> None:
        tell_fit(item.name, self.measures(item, output))
