"""Staining a list of slides."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from ignite.engine import Events

from monai_vstain.analysis import TrustFiles
from monai_vstain.data import CohortItem, scalings_by_slide
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.models import StainModel
from monai_vstain.transforms import ScaleChannels, tissue_moments
from monai_vstain.utils import InputError, gather, stored_value

logger = logging.getLogger(__name__)


class CohortStainer(CohortRunner):
    """Writes ``NAME.stained.ome.tif`` and its trust map for each input, and prints each verdict.

    Args:
        model: the stain.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        output_ext: ``.ome.tif``, or ``.png`` for small images.
        compression: of a pyramid.
        trust: write the trust map, if the model has a calibration.
        shared: ``mpp``, ``channels`` and ``overwrite``, as for :class:`CohortRunner`.

    Attributes:
        verdicts: after a run, ``ok`` or ``review`` by the NAME of each slide with a trust map.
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
        outputs = [Path(output_dir) / f"{item.name}.stained{output_ext}" for item in dataset]
        super().__init__(model, dataset, outputs, **shared)
        self.compression, self.trust = compression, trust and model.calibration is not None
        self.verdicts: dict[str, str] = {}
        if self.trust:
            self.refuse_inputs(path for output in outputs for path in TrustFiles.beside(output))
            self.add_event_handler(Events.ITERATION_COMPLETED, self._tell_verdict)
            self.add_event_handler(Events.COMPLETED, self._pool_verdicts)
        elif trust:
            logger.warning("This model has no trust calibration, so no trust map is written; a new training adds one.")
        self._scalings: dict[str, ScaleChannels] = {}
        if model.facts.scaling == "slide":
            self.add_event_handler(Events.STARTED, self._pool_scalings)

    def _pool_scalings(self) -> None:
        """The rows that share a ``slide`` share their scaling. A bad row is reported when its turn comes."""
        moments = {}
        for index in self.share:
            if (item := self.items[index]).row.get("slide"):
                with (
                    suppress(InputError),
                    self.model.open(item.paths, item.row.mpp or self.mpp, self.channels) as slide,
                ):
                    moments[index] = tissue_moments(*self.model.locate_tissue(slide))
        moments = dict(sorted(entry for part in gather(moments) for entry in part.items()))
        rows = [self.items[index].row for index in moments]
        scalings = scalings_by_slide(rows, list(moments.values()))
        self._scalings = {row.where: scale for row, scale in zip(rows, scalings, strict=True)}

    def options(self, item: CohortItem) -> dict[str, Any]:
        return {"compression": self.compression, "scale": self._scalings.get(item.row.where), "trust": self.trust}

    def _tell_verdict(self) -> None:
        index = cast(int, self.state.batch)
        if index in self.share and index not in self.failures:
            name, files = self.items[index].name, TrustFiles.beside(self.outputs[index])
            verdict = self.verdicts[name] = stored_value(files.summary, "verdict")
            reason = stored_value(files.summary, "reason")
            if verdict == "ok":
                logger.info("Trust in %s: ok. %s", name, reason)
            else:
                logger.warning("Trust in %s: review. %s See %s", name, reason, files.picture)

    def _pool_verdicts(self) -> None:
        found = {name: verdict for part in gather(self.verdicts) for name, verdict in part.items()}
        self.verdicts = {item.name: found[item.name] for item in self.items if item.name in found}

    def sum_up(self) -> None:
        names = [name for name, verdict in self.verdicts.items() if verdict != "ok"]
        if names and len(self.items) > 1:
            logger.warning("To review, %d of %d slides: %s", len(names), len(self.verdicts), ", ".join(names))
