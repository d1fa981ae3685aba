"""Staining a list of slides."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from monai_vstain.analysis import TrustFiles
from monai_vstain.analysis.trust.verdict import MIN_QUALITY
from monai_vstain.data import CohortItem, scalings_by_slide
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.models import StainModel
from monai_vstain.transforms import ScaleChannels, tissue_moments
from monai_vstain.utils import InputError
from monai_vstain.utils.files import stored_json

logger = logging.getLogger(__name__)

_EXPECTED = ("expected_recall", "expected_precision", "expected_agreement")
_COLUMNS = ("verdict", "input_fits", *_EXPECTED, "flagged_fraction", "reason")
_OWN = ("verdict", *_EXPECTED, "reason")


def _verdict_of(stain: Path) -> dict[str, Any]:
    summary = stored_json(TrustFiles.beside(stain).summary)
    return {key: summary.get(key) for key in _COLUMNS}


def _worst_first(row: Mapping[str, Any]) -> tuple[object, ...]:
    """Failures, then inputs that do not fit, then the other reviews; in each, the lowest expectation first."""
    known = [float(row[name]) for name in _EXPECTED if row.get(name) not in (None, "")]
    kind = not row.get("failed"), row.get("verdict") == "ok", str(row.get("input_fits")).lower() != "false"
    return *kind, min(known[:2], default=0), -float(row.get("flagged_fraction") or 0)


class CohortStainer(CohortRunner):
    """Writes ``NAME.stained.ome.tif`` and its trust map for each input, and a table of verdicts, worst first.

    A target with a name gives ``NAME.TARGET.stained.ome.tif``. With several, a row holds the worst of their verdicts,
    and then each one's own cells under ``TARGET_verdict`` and so on.

    Args:
        model: the stain.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        output_ext: ``.ome.tif``, ``.ome.zarr``, ``.dcm``, or ``.png`` for small images.
        compression: of a pyramid.
        trust: write the trust map, if the model has a calibration.
        min_quality: the expected recall and precision that ``ok`` needs.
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
        min_quality: float = MIN_QUALITY,
        **shared: Any,
    ) -> None:
        model.refuse_failed()
        shared["min_quality"] = min_quality
        self.trust, self.verdicts = trust and model.calibration is not None, dict[str, str]()
        first = model.targets[0].name
        names = f"{'.' * bool(first)}{first}.stained{output_ext}", "{}.stained.csv"
        super().__init__(model, dataset, output_dir, *names, compression=compression, trust=self.trust, **shared)
        if self.table and self.trust:
            self.table.order = _worst_first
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

    def main_files(self, output: Path) -> Iterable[Path]:
        return self.model.outputs(output)

    def beside(self, output: Path) -> Iterable[Path]:
        return [file for path in self.main_files(output) if self.trust for file in TrustFiles.beside(path)]

    def options(self, item: CohortItem) -> dict[str, Any]:
        return {"scale": self._scalings.get(item.row.where)}

    def measures(self, item: CohortItem, output: Path) -> dict[str, Any]:
        if not TrustFiles.beside(output).summary.exists():  # Without ``trust``, an earlier run's may still hold.
            return {}
        each = {target.name: _verdict_of(path) for path, target in self.model.outputs(output).items()}
        own = {f"{name}_{key}": found[key] for name, found in each.items() if len(each) > 1 for key in _OWN}
        return min(each.values(), key=_worst_first) | own

    def tell(self, item: CohortItem, output: Path) -> None:
        for path, target in self.model.outputs(output).items() if self.trust else ():
            found, name = _verdict_of(path), f"{item.name}, {target.name}" if target.name else item.name
            if found["verdict"] == "ok":
                logger.info("Trust in %s: ok. %s", name, found["reason"])
            else:
                logger.warning("Trust in %s: review. %s See %s", name, found["reason"], TrustFiles.beside(path).picture)
            self.verdicts[item.name] = self.measures(item, output)["verdict"]

    def sum_up(self, table: Sequence[dict[str, Any]]) -> None:
        verdicts = {row["name"]: row["verdict"] for row in self.rows if row.get("verdict")}
        if (names := [name for name, verdict in verdicts.items() if verdict != "ok"]) and len(self.items) > 1:
            logger.warning("To review, %d of %d slides: %s", len(names), len(verdicts), ", ".join(names))
