"""One evaluation, from a manifest to a report."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path

from ignite.engine import Events

from monai_vstain.data import HeldOutRows, find_column
from monai_vstain.engines import FieldEvaluator
from monai_vstain.reports import REPORT_FILES
from monai_vstain.utils import (
    InputError,
    all_or_nothing,
    digest_files,
    digest_values,
    progress_bar,
    rank_and_world,
    refuse_inputs,
    require_same,
    stored_value,
)

logger = logging.getLogger(__name__)


def raise_failure(failure: str | None) -> None:
    """A report with a ``failure`` is written in full, and then ends its command as an error."""
    if failure:
        raise InputError(failure)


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
        self.evaluator, self.folder, self.overwrite = evaluator, Path(output_dir), overwrite
        self.by = find_column(rows.rows, by, "--by") if by else None
        refuse_inputs([self.folder / "metrics.csv"], [rows.manifest])
        columns = (*rows.columns, "regions")
        files = digest_files((p for row in rows.rows for c in columns if row.get(c) for p in row.paths(c)), strict=True)
        fingerprint = digest_values(evaluator.model.id, settings, files, [row.values for row in rows.rows])
        self.about = {"model": evaluator.model.id, "rows": rows.which, "notes": rows.notes, "fingerprint": fingerprint}

    def run(self) -> None:
        taken = [self.folder / name for name in REPORT_FILES if (self.folder / name).exists()]
        if taken and not self.overwrite:
            require_same(
                taken[-1], stored_value(self.folder / "metrics.json", "fingerprint"), self.about["fingerprint"]
            )
            if len(taken) == len(REPORT_FILES):
                logger.info("Already scored: %s", self.folder / "report.html")
                raise_failure(stored_value(self.folder / "metrics.json", "failure"))
                return
        self.folder.mkdir(parents=True, exist_ok=True)
        bar = progress_bar(
            total=len(self.evaluator.fields), desc="Scoring", unit=getattr(self.evaluator, "unit", "field")
        )
        with all_or_nothing():  # Checks may write files too.
            with bar, self.evaluator.add_event_handler(Events.ITERATION_COMPLETED, lambda: bar.update()):
                self.evaluator.run()
            if rank_and_world()[0]:
                return
            summary = self.evaluator.write_report(self.folder, self.about, by=self.by)
        for line in [*summary["notes"], summary["headline"], f"Wrote {self.folder / 'report.html'}"]:
            logger.info("%s", line)
        raise_failure(summary.get("failure"))
