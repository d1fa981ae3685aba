"""Running a model on a list of slides."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from ignite.engine import Events
from monai.engines import Evaluator

from monai_vstain.data import CohortItem, scalings_by_slide
from monai_vstain.inferers import TrustFiles, nuclei_paths
from monai_vstain.models import NucleiModel, StainModel
from monai_vstain.reports import write_morphometry_report
from monai_vstain.slides import stem_of
from monai_vstain.transforms import ScaleChannels, tissue_moments
from monai_vstain.utils import InputError, describe, gather, own_share, rank_and_world, stored_value
from monai_vstain.utils.choices import on_disk

logger = logging.getLogger(__name__)


def refuse_inputs(dataset: Sequence[CohortItem], results: Sequence[Path]) -> None:
    """Refuse results of which one would replace an input."""
    inputs = {path.resolve() for item in dataset for path in on_disk(item.paths)}
    if taken := [path for path in results if path.resolve() in inputs]:
        raise InputError(f"{taken[0]}: is both an input and a result; use another --output_dir.")


class CohortRunner(Evaluator):
    """Runs a model on each input. A bad slide does not stop the others; the run fails at its end.

    In a process group each input goes to one rank. The first rank then sums up the cohort, and tells all failures.

    Args:
        model: what to run.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        outputs: the main result of each input.
        mpp: the inputs' pixel size in µm, for those without one in a manifest.
        channels: picks and orders their channels.
        overwrite: replace earlier results.
    """

    def __init__(
        self,
        model: Any,
        dataset: Sequence[CohortItem],
        outputs: Sequence[Path],
        mpp: float | None = None,
        channels: Sequence[int | str] | None = None,
        overwrite: bool = False,
    ) -> None:
        self.share = own_share([item.paths for item in dataset])
        super().__init__("cpu", self.share or [None], decollate=False)  # A rank without work still takes part.
        self.model, self.items, self.outputs = model, dataset, outputs
        self.mpp, self.channels, self.overwrite = mpp, channels, overwrite
        refuse_inputs(dataset, outputs)
        self.failures: dict[int, str] = {}

    def options(self, item: CohortItem) -> dict[str, Any]:
        """This method's own arguments of ``predict_slide``."""
        raise NotImplementedError

    def sum_up(self) -> None:
        """Write or say what concerns the whole cohort, once every input has had its turn."""

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.failures = {}
        super().run(global_epoch)
        self.failures = dict(sorted(failure for part in gather(self.failures) for failure in part.items()))
        if rank_and_world()[0] == 0:
            self.sum_up()
            if self.failures:
                raise InputError("\n".join(self.failures.values()))

    def _iteration(self, engine: Any, index: Any) -> dict[str, Path]:
        if index is None:
            return {}
        item, output, first = self.items[index], self.outputs[index], rank_and_world()[0] == 0
        kept = output.exists() and not self.overwrite
        try:
            shared = {"mpp": item.row.mpp or self.mpp, "channels": self.channels, "overwrite": self.overwrite}
            self.model.predict_slide(item.paths, output, progress=first, **shared, **self.options(item))
        except Exception as error:
            if describe(error) is None and len(self.items) == 1:
                raise
            place = f"{item.row.where}: " if item.row.values else ""
            self.failures[index] = place + (describe(error) or f"{item.paths[0]}: failed with {error!r}; run it alone.")
            return {}
        logger.info("%s %s", "Already done:" if kept else "Wrote", output)
        return {"output": output}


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
            refuse_inputs(dataset, [path for output in outputs for path in TrustFiles.beside(output)])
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
                logger.info("Trust: ok. %s", reason)
            else:
                logger.warning("Trust: review. %s See %s", reason, files.picture)

    def _pool_verdicts(self) -> None:
        found = {name: verdict for part in gather(self.verdicts) for name, verdict in part.items()}
        self.verdicts = {item.name: found[item.name] for item in self.items if item.name in found}

    def sum_up(self) -> None:
        names = [name for name, verdict in self.verdicts.items() if verdict != "ok"]
        if names and len(self.items) > 1:
            logger.warning("To review, %d of %d slides: %s", len(names), len(self.verdicts), ", ".join(names))


class CohortSegmenter(CohortRunner):
    """Writes ``NAME.nuclei.geojson`` and its tables for each input, and compares several in ``NAME.morphometry.*``.

    Args:
        model: finds nuclei.
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        source: the folder or manifest that ``dataset`` came from, which names the comparison.
        field_size: the side of the tiles that are summarised, in the model's pixels.
        shared: ``mpp``, ``channels`` and ``overwrite``, as for :class:`CohortRunner`.
    """

    def __init__(
        self,
        model: NucleiModel,
        dataset: Sequence[CohortItem],
        output_dir: Path | str,
        source: Path | str = "cohort",
        field_size: int = 512,
        **shared: Any,
    ) -> None:
        super().__init__(
            model, dataset, [Path(output_dir) / f"{item.name}.nuclei.geojson" for item in dataset], **shared
        )
        self.field_size = field_size
        self.page = Path(output_dir) / f"{stem_of(Path(source).resolve())}.morphometry.html"
        self._compared = len(dataset) > 1 or Path(source).is_dir() or bool(dataset[0].row.values)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._tell_count)

    def options(self, item: CohortItem) -> dict[str, Any]:
        return {"field_size": self.field_size}

    def _tell_count(self) -> None:
        index = cast(int, self.state.batch)
        if index in self.share and index not in self.failures:
            paths = nuclei_paths(self.outputs[index])
            count = stored_value(paths["summary"], "morphometry")["count"]
            tables = paths["nuclei"].name, paths["tiles"].name
            logger.info("%s nuclei; their measures are beside the outlines, in %s and %s", f"{count:,}", *tables)

    def sum_up(self) -> None:
        """This only restates the slides' own results, so it is always made anew."""
        done = [(item, nuclei_paths(self.outputs[n])) for n, item in enumerate(self.items) if n not in self.failures]
        if done and self._compared:
            write_morphometry_report(self.page, done)
            logger.info("Wrote %s", self.page)
