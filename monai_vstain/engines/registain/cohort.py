"""Staining a list of slides."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from monai_vstain.analysis import TrustFiles
from monai_vstain.data import CohortItem, scalings_by_slide
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.models import StainModel
from monai_vstain.transforms import ScaleChannels, tissue_moments
from monai_vstain.utils import InputError, stored_value

logger = logging.getLogger(__name__)


class CohortStainer(CohortRunner):
    """Writes ``NAME.stained.ome.tif`` and its trust map for each input, and the verdicts in ``SOURCE.stained.csv``.

    Args:
        model: the stain.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        output_ext: ``.ome.tif``, ``.ome.zarr``, ``.dcm``, or ``.png`` for small images.
        compression: of a pyramid.
        trust: write the trust map, if the model has a calibration.
        shared: ``mpp``, ``channels``, ``shard``, ``overwrite`` and ``join_study``, as for :class:`CohortRunner`.

    Attributes:
        verdicts: after a run, ``ok`` or ``review`` by the NAME of each slide that this process mapped.
    """

    def __init__(
        self,
        model: StainModel,
        dataset: Sequence[CohortItem],
        output_dir: Path | str,
        output_ext: str = ".ome.tif",
        compression: str = "jpeg",
        trust: bool = True,
        **shared: Any,
    ) -> None:
        self.trust, self.verdicts = trust and model.calibration is not None, dict[str, str]()
        names = f".stained{output_ext}", "{}.stained.csv"
        super().__init__(model, dataset, output_dir, *names, compression=compression, trust=self.trust, **shared)
        if trust and not self.trust:
            logger.warning("This model has no trust calibration, so no trust map is written; a new training adds one.")
        self._scalings = self._pool_scalings() if model.facts.scaling == "slide" else {}

    def _pool_scalings(self) -> dict[str, ScaleChannels]:
        """The rows that share a ``slide`` share their scaling. A bad row is reported when its turn comes."""
        rows, moments = [], []
        for item in self.slide_mates():
            with suppress(InputError), self.model.open(item.paths, item.row.mpp_or(self.mpp), self.channels) as slide:
                moments.append(tissue_moments(*self.model.locate_tissue(slide)))
                rows.append(item.row)
        return {row.where: scale for row, scale in zip(rows, scalings_by_slide(rows, moments), strict=True)}

    def beside(self, output: Path) -> Iterable[Path]:
        return TrustFiles.beside(output) if self.trust else ()

    def options(self, item: CohortItem) -> dict[str, Any]:
        return {"scale": self._scalings.get(item.row.where)}

    def measures(self, item: CohortItem, output: Path) -> dict[str, Any]:
        keys = ("verdict", "reason", "flagged_fraction") if self.trust else ()
        return {key: stored_value(TrustFiles.beside(output).summary, key) for key in keys}

    def tell(self, item: CohortItem, output: Path) -> None:
        if found := self.measures(item, output):
            self.verdicts[item.name] = found["verdict"]
            if found["verdict"] == "ok":
                logger.info("Trust in %s: ok. %s", item.name, found["reason"])
            else:
                picture = TrustFiles.beside(output).picture
                logger.warning("Trust in %s: review. %s See %s", item.name, found["reason"], picture)

    def sum_up(self, table: Sequence[dict[str, Any]]) -> None:
        verdicts = {row["name"]: row["verdict"] for row in self.rows if row.get("verdict")}
        if (names := [name for name, verdict in verdicts.items() if verdict != "ok"]) and len(self.items) > 1:
            logger.warning("To review, %d of %d slides: %s", len(names), len(verdicts), ", ".join(names))
