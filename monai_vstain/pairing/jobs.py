"""What is to be done for each slide pair of a manifest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monai_vstain.data import Row, check_each
from monai_vstain.data.locating import locate
from monai_vstain.data.splits import refuse_group_leaks
from monai_vstain.pairing.files import name_rows
from monai_vstain.utils import InputError, digest_files, digest_values
from monai_vstain.utils.choices import require_files
from monai_vstain.utils.options import flag

OWN_COLUMNS = ("aligned", "landmarks", "transform", "target_mpp", "regions", "target_regions")
"""Columns that describe the raw slides, and so are not carried over to their fields."""


@dataclass(frozen=True)
class FieldOptions:
    """The options that decide a field's pixels. ``vstain pair --help`` describes each."""

    field_size: int | None = None
    margin: int | None = None
    mutual_information: bool = True
    aligned: bool = False
    mpp: float | None = None
    target_mpp: float | None = None
    channels: tuple[str, ...] | None = None
    scale: int | None = None


@dataclass(frozen=True)
class PairJob:
    """One row of a manifest, with its own columns merged into the options.

    Attributes:
        row: as written.
        name: of its folder, and the start of its fields' ids.
        folder: where its results go.
        options: for this row.
    """

    row: Row
    name: str
    folder: Path
    options: FieldOptions

    def file(self, column: str) -> Path | None:
        """The path in an optional column."""
        text = self.row.get(column)
        return locate(text, self.row.folder) if text else None

    @property
    def inputs(self) -> list[Path]:
        """The files that decide its fields' pixels."""
        guides = filter(None, (self.file("landmarks"), self.file("transform")))
        return [*self.row.paths("input"), *self.row.paths("target"), *guides]

    def fingerprint(self) -> str:
        return digest_values(digest_files(require_files(self.inputs), strict=True), vars(self.options))


def _options_of(row: Row, options: FieldOptions) -> FieldOptions:
    own: dict[str, Any] = {"mpp": row.mpp_or(options.mpp), "target_mpp": row.mpp_or(options.target_mpp, "target")}
    if text := row.get("aligned"):
        try:
            own["aligned"] = flag(text)
        except ValueError as expected:
            raise InputError(f"aligned is {text!r}; write {expected}, or leave it empty.") from None
    merged = replace(options, **own)
    if sum(map(bool, (merged.aligned, row.get("landmarks"), row.get("transform")))) > 1:
        raise InputError("has more than one of aligned, landmarks and transform; keep one.")
    return merged


def list_jobs(rows: Sequence[Row], options: FieldOptions, folder: Path) -> list[PairJob]:
    """A job for each row. What training would refuse in the manifest is refused now, before hours of work."""
    splits = check_each(rows, lambda row: row.split)
    if any(splits) and not all(splits):
        raise InputError(f"{rows[splits.index('')].where}: its split is empty, unlike other rows'; fill it in.")
    refuse_group_leaks(rows, splits)
    check_each(rows, lambda row: row.paths("target"))
    own = check_each(rows, lambda row: _options_of(row, options))
    return [
        PairJob(row, name, folder / name, merged)
        for row, name, merged in zip(rows, name_rows(rows, "input"), own, strict=True)
    ]
