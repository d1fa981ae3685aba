"""One evaluation, from a manifest to a report."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ignite.engine import Events

from monai_vstain.bundle.context import report_sources
from monai_vstain.data import HeldOutRows, find_column
from monai_vstain.engines import FieldEvaluator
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
    """

    def __init__(
        self,
        evaluator: FieldEvaluator,
        rows: HeldOutRows,
        output_dir: Path | str,
        settings: Mapping[str, str] | None = None,
        by: str | None = None,
        overwrite: bool = False,
    ) -> None:
        self.evaluator, self.folder = evaluator, Path(output_dir)
        self.by = find_column(rows.rows, by, "--by") if by else None
        columns = (*rows.columns, "regions")
        files = digest_files((p for row in rows.rows for c in columns if row.get(c) for p in row.paths(c)), strict=True)
        fingerprint = digest_values(evaluator.model.id, settings, files, [row.values for row in rows.rows])
        self.about = {"model": evaluator.model.id, "rows": rows.which, "notes": rows.notes, "fingerprint": fingerprint}
        self.about["sources"] = report_sources("bundle_root")
        stored = partial(stored_value, self.folder / "metrics.json", "fingerprint")
        self.result = Result((self.folder / n for n in REPORT_FILES), fingerprint, overwrite, [rows.manifest], stored)

    def run(self) -> None:
        with all_or_nothing() if rank_and_world()[0] else self.result:  # The first rank writes; checks may do so too.
            if self.result.check():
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
        tell_outcome(summary, f"Wrote {self.folder / 'report.html'}")
