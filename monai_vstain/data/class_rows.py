"""The rows of a classifier's manifest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from monai_vstain.data.classes import Classes
from monai_vstain.data.held_out import HeldOutRows
from monai_vstain.data.manifest import Row, check_each, read_manifest
from monai_vstain.data.records import image_digest
from monai_vstain.data.splits import find_column, group_keys, refuse_group_leaks, refuse_leaks
from monai_vstain.data.tables import MissingColumns
from monai_vstain.data.tiles import labels_of
from monai_vstain.utils import InputError


def read_class_rows(manifest: Path | str, dataset_dir: Path | str | None = None) -> list[Row]:
    """A manifest whose main image is ``input``, or else ``image``."""
    for column in ("input", "image"):
        try:
            rows = read_manifest(manifest, (column,), dataset_dir)
        except MissingColumns:
            continue
        if any(row.get(column) for row in rows):
            return rows
    raise InputError(f"{manifest}: names no images; add an input column (label-free), an image column (H&E), or both.")


def reader_columns(rows: Sequence[Row], readers: Sequence[str] | None, classes: Classes) -> list[str]:
    """The columns that ``readers`` name. Each of their cells must hold a class, or nothing."""
    columns = list(dict.fromkeys(find_column(rows, name, "--readers") for name in readers or ()))
    check_each(rows, lambda row: [classes.number(row.get(column), column) for column in columns if row.get(column)])
    return columns


def rows_to_learn_from(rows: Sequence[Row], group_by: str | None) -> tuple[list[Row], Classes]:
    """The rows that are not ``test`` rows, and their classes. No image is opened, so mistakes show at once."""
    if not any(keys := group_keys(rows, group_by)):
        raise InputError(
            f"{rows[0].table}: does not say which rows come from one patient; add the patient of each row as 'group', "
            "or pass --group_by row if the rows are independent."
        )
    key_of, has_splits = dict(zip((row.where for row in rows), keys, strict=True)), any(r.get("split") for r in rows)

    def side_of(row: Row) -> str:
        if not key_of[row.where] or (has_splits and not row.split):
            raise InputError(
                f"its {'split' if key_of[row.where] else 'group'} is empty, unlike other rows'; fill it in."
            )
        return "test" if row.split == "test" else "train"

    sides = check_each(rows, side_of)
    refuse_group_leaks(rows, sides)
    refuse_leaks(rows, sides, keys, "value in the --group_by column")
    used = [row for row, side in zip(rows, sides, strict=True) if side == "train"]
    labels = [label for named in check_each(used, labels_of) for label in named]
    classes = Classes.among(labels, rows[0].table)
    refuse_leaks(rows, sides, check_each(rows, image_digest), "image")
    return used, classes


class OutOfFoldRows(HeldOutRows):
    """:class:`HeldOutRows` for a model with one network per fold, which can also score the rows that it learned from.

    Those are scored where the manifest holds no others. A row of a patient that the model knows goes to the one
    network that never saw that patient.

    Args:
        manifest: a table with labels.
        trained_on: the model's record; its entries have a ``fold`` unless it has only one network.
        dataset_dir: what the manifest's paths are relative to.
        columns: the image columns that the model needs.
    """

    def __init__(
        self,
        manifest: Path | str,
        trained_on: Sequence[Mapping[str, str]],
        dataset_dir: Path | str | None = None,
        columns: Sequence[str] = ("input",),
    ) -> None:
        folded = [entry for entry in trained_on if "fold" in entry]
        self._by_image = {entry["digest"]: int(entry["fold"]) for entry in folded}
        self._by_group = {entry["group"].casefold(): int(entry["fold"]) for entry in folded if entry["group"]}
        super().__init__(manifest, [entry for entry in trained_on if "fold" not in entry], dataset_dir, columns)
        self.columns = tuple(dict.fromkeys([*columns, "image"]))
        new = [row for row in self.rows if image_digest(row) not in self._by_image]
        if self.which == "test" and len(new) < len(self.rows):
            old = next(row for row in self.rows if row not in new)
            raise InputError(f"{old.where}: the model was trained on this test row's image; take it out of the split.")
        if not new:
            self.which = "out-of-fold"
            return
        if left_out := len(self.rows) - len(new):
            self.notes.append(f"Rows left out because the model was trained on them: {left_out}.")
        self.rows = new
        if known := sorted({row.group for row in new if self.fold_of(row) is not None}):
            self.notes.append(
                f"The model knows some of these groups ({', '.join(known)}), so each of them is scored by the one "
                "network that never saw it."
            )

    def fold_of(self, row: Row) -> int | None:
        """The network that may score ``row``; None if all may."""
        return self._by_image.get(image_digest(row), self._by_group.get(row.group.casefold()))
