"""Staining a list of slides."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from monai.engines import Evaluator

from monai_vstain.data import CohortItem, scalings_by_slide
from monai_vstain.models import StainModel
from monai_vstain.transforms import ScaleChannels, tissue_moments
from monai_vstain.utils import InputError, describe

logger = logging.getLogger(__name__)


class CohortStainer(Evaluator):
    """Writes ``NAME.stained.ome.tif`` for each input. A bad slide does not stop the others; the run fails at its end.

    Args:
        model: the stain.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        output_ext: ``.ome.tif``, or ``.png`` for small images.
        compression: of a pyramid.
        mpp: the inputs' pixel size in µm, for those without one in a manifest.
        channels: picks and orders their channels.
        overwrite: replace earlier results.
    """

    def __init__(
        self,
        model: StainModel,
        dataset: Sequence[CohortItem],
        output_dir: Path | str,
        output_ext: str = ".ome.tif",
        compression: str = "jpeg",
        mpp: float | None = None,
        channels: Sequence[int | str] | None = None,
        overwrite: bool = False,
    ) -> None:
        super().__init__("cpu", list(range(len(dataset))), decollate=False)
        self.model, self.items, self.mpp, self.channels = model, dataset, mpp, channels
        self.compression, self.overwrite = compression, overwrite
        self.outputs = [Path(output_dir) / f"{item.name}.stained{output_ext}" for item in dataset]
        inputs = {path.resolve() for item in dataset for path in item.paths}
        if taken := [path for path in self.outputs if path.resolve() in inputs]:
            raise InputError(f"{taken[0]}: is both an input and a result; use another --output_dir.")
        self._failures: list[str] = []
        self._scalings: dict[str, ScaleChannels] = {}

    def _pool_scalings(self) -> None:
        """For ``scaling: slide``, the rows that share a ``slide`` share their scaling."""
        rows, moments = [], []
        for item in self.items:
            if item.row.get("slide"):
                # A bad slide is reported when its turn comes.
                with (
                    suppress(InputError),
                    self.model.open(item.paths, item.row.mpp or self.mpp, self.channels) as slide,
                ):
                    moments.append(tissue_moments(*self.model.locate_tissue(slide)))
                    rows.append(item.row)
        self._scalings = {row.where: scale for row, scale in zip(rows, scalings_by_slide(rows, moments), strict=True)}

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self._failures = []
        if self.model.facts.scaling == "slide":
            self._pool_scalings()
        super().run(global_epoch)
        if self._failures:
            raise InputError("\n".join(self._failures))

    def _iteration(self, engine: Any, index: Any) -> dict[str, Path]:
        item, output = self.items[index], self.outputs[index]
        kept = output.exists() and not self.overwrite
        try:
            self.model.predict_slide(
                item.paths,
                output,
                mpp=item.row.mpp or self.mpp,
                channels=self.channels,
                compression=self.compression,
                overwrite=self.overwrite,
                progress=True,
                scale=self._scalings.get(item.row.where),
            )
        except Exception as error:
            if describe(error) is None and len(self.items) == 1:
                raise
            place = f"{item.row.where}: " if item.row.values else ""
            self._failures.append(place + (describe(error) or f"{item.paths[0]}: failed with {error!r}; run it alone."))
            return {}
        logger.info("%s %s", "Already done:" if kept else "Wrote", output)
        return {"output": output}
