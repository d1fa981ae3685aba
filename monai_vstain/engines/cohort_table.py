"""A cohort's table, with a row per slide. Runs into one folder add to it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_vstain.data.tables import read_table
from monai_vstain.utils import OVERWRITE, InputError, write_csv


def _as_written(cell: str) -> str | float:
    """Undoes :func:`write_csv`, so that a row which is read and written again stays the same."""
    if re.fullmatch(r"-\d+(\.\d+)?(e-?\d+)?", cell):
        return int(cell) if cell[1:].isdecimal() else float(cell)
    return re.sub(r"^'(?=\s*[=+@-])", "", cell)


class CohortTable:
    """Each row has the slide's ``name``, the ``model``, and under ``failed`` why it has no result.

    Args:
        path: the CSV.
        model: the id of this run's model. A table of another model, or of anything else, is refused.
        result_of: from a name to the slide's main result. An earlier run's row stays for as long as that does.
        overwrite: replace such a table, and forget earlier runs' failures.

    Attributes:
        order: a key to sort the rows by, in place of the order in which they came.
    """

    def __init__(self, path: Path, model: str, result_of: Callable[[str], Path], overwrite: bool = False) -> None:
        self.path, self.model, self.result_of, self.overwrite = path, model, result_of, overwrite
        self.order: Callable[[Mapping[str, Any]], Any] | None = None

    def earlier(self) -> list[dict[str, Any]]:
        """The rows of earlier runs that still hold."""
        if not self.path.exists():
            return []
        try:
            lines = read_table(self.path, ("name",))
        except InputError:
            lines = []
        rows = [{str(_as_written(name)): _as_written(cell) for name, cell in cells.items()} for _, cells in lines]
        if rows and all(row.get("model", self.model) == self.model for row in rows):
            return [
                r for r in rows if (not self.overwrite if r.get("failed") else self.result_of(str(r["name"])).exists())
            ]
        if not self.overwrite:
            raise InputError(f"{self.path}: exists, and is not this model's; {OVERWRITE}")
        return []

    def add(self, rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Write the earlier rows and these, and return them all. A failure never displaces a finished slide's row."""
        made, tried = {row["name"] for row in rows if not row["failed"]}, {row["name"] for row in rows}
        merged = [row for row in self.earlier() if row["name"] not in (tried if row.get("failed") else made)] + [*rows]
        merged = sorted(merged, key=self.order) if self.order else merged
        finished_first = sorted(merged, key=lambda row: bool(row.get("failed")))
        columns = dict.fromkeys((name for row in finished_first for name in row), "")
        write_csv(self.path, table := [columns | {"model": self.model} | dict(row) for row in merged])
        return table
