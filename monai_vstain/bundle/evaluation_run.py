"""One evaluation, from a manifest to a report."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

from ignite.engine import Events

from monai_vstain.analysis import Quality
from monai_vstain.bundle.context import report_sources
from monai_vstain.data import HeldOutRows, find_column
from monai_vstain.data.targets import target_columns
from monai_vstain.engines import FieldEvaluator, StainEvaluator
from monai_vstain.models.facts import locate_model, require_changeable, store_measured
from monai_vstain.reports import REPORT_FILES
from monai_vstain.utils import (
    InputError,
    Result,
    all_or_nothing,
    digest_files,
    digest_values,
    progress_bar,
    rank_and_world,
    stored_value,
)

logger = logging.getLogger(__name__)


def raise_failure(failure: str | None) -> None:
    """A report with a ``failure`` is written in full, and then ends its command as an error."""
    if failure:
        raise InputError(failure)


def tell_outcome(summary: Mapping[str, Any], wrote: str) -> None:
    """Print a report's notes, scores and conclusion, and raise its failure."""
    for line in [*summary["notes"], summary["headline"], summary["conclusion"]["headline"], wrote]:
        logger.info("%s", line)
    raise_failure(summary.get("failure"))


class EvaluationRun:
    """Runs ``evaluator``, and writes ``metrics.json``, ``metrics.csv`` and ``report.html``.

    Args:
        evaluator: with its model and fields.
        rows: where the fields come from.
        output_dir: for the three files.
        settings: identifies the options; the same ones, rows and model are not scored twice.
        by: a manifest column to break the scores down by.
        overwrite: replace an earlier report.
        store_in: the model's folder, to record a stain's measured quality in.
    """

    def __init__(
        self,
        evaluator: FieldEvaluator,
        rows: HeldOutRows,
        output_dir: Path | str,
        settings: Mapping[str, str] | None = None,
        by: str | None = None,
        overwrite: bool = False,
        store_in: Path | str | None = None,
    ) -> None:
        self.store_in = None if store_in is None else require_changeable(locate_model(store_in))
        if self.store_in and not isinstance(evaluator, StainEvaluator):
            raise InputError("--store: needs each input's own real stain; pass --paired true if the rows are pairs.")
        self.evaluator, self.folder = evaluator, Path(output_dir)
        self.by = find_column(rows.rows, by, "--by") if by else None
        stains = (column for row in rows.rows if "target" in rows.columns for column in target_columns(row))
        columns = dict.fromkeys((*rows.columns, *stains, "regions"))
        files = digest_files((p for row in rows.rows for c in columns if row.get(c) for p in row.paths(c)), strict=True)
        fingerprint = digest_values(evaluator.model.id, settings, files, [row.values for row in rows.rows])
        self.about = {"model": evaluator.model.id, "rows": rows.which, "notes": rows.notes, "fingerprint": fingerprint}
        self.about["sources"] = report_sources("bundle_root")
        stored = partial(stored_value, self.folder / "metrics.json", "fingerprint")
        self.result = Result((self.folder / n for n in REPORT_FILES), fingerprint, overwrite, [rows.manifest], stored)

    def _store(self, folder: Path, quality: dict[str, Any]) -> None:
        evaluator = cast(StainEvaluator, self.evaluator)
        model = evaluator.model
        each = quality.get("targets", {"": quality})
        for target in model.targets:
            earlier = model.stored_quality(target) or {}
            if each.get(target.name, {}).get("too_few_nuclei") and earlier.get("recall") is not None:
                raise InputError("--store: these rows show too few nuclei to replace what the model has; add rows.")
        store_measured(folder, quality=quality, input_fit=model.facts.input_fit or evaluator.calibrate_input())
        for name, own in each.items():
            described = Quality.from_data(own, model.input_channels).describe()
            logger.info("Stored in %s%s: %s", folder, name and f", for {name}", described)

    def run(self) -> None:
        with all_or_nothing() if rank_and_world()[0] else self.result:  # The first rank writes; checks may do so too.
            if self.result.check() and not self.store_in:
                logger.info("Already scored: %s", self.folder / "report.html")
                raise_failure(stored_value(self.folder / "metrics.json", "failure"))
                return
            unit = getattr(self.evaluator, "unit", "field")
            bar = progress_bar(total=len(self.evaluator.fields), desc="Scoring", unit=unit)
            with bar, self.evaluator.add_event_handler(Events.ITERATION_COMPLETED, lambda: bar.update()):
                self.evaluator.run()
            if rank_and_world()[0]:
                return
            summary = self.evaluator.write_report(self.folder, self.about, by=self.by)
            if self.store_in:
                self._store(self.store_in, summary["quality"])
        tell_outcome(summary, f"Wrote {self.folder / 'report.html'}")
