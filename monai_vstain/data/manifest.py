"""The manifest: a table with one row per image or slide."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from monai_vstain.data.folder_table import read_folders
from monai_vstain.data.locating import locate
from monai_vstain.data.tables import plain_column, read_table
from monai_vstain.utils import InputError, describe
from monai_vstain.utils.choices import FLAT_FIELD, anchored, split_choices, with_choices

_T = TypeVar("_T")
_R = TypeVar("_R")
_IMAGE_COLUMNS = ("input", "image", "target")
_LENGTH = re.compile(r"(\+?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?)\s*(?:[µμu]m(?:/px)?)?", re.IGNORECASE)
_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


@dataclass(frozen=True)
class Row:
    """One row of a manifest.

    Attributes:
        values: its cells as text, by column. The columns that we interpret are in lower case.
        where: the file and line, for messages.
        folder: what its paths are relative to.
        image_column: the column of its main image.
        table: the file or folders that it comes from, for messages.
    """

    values: dict[str, str]
    where: str
    folder: Path
    image_column: str = "input"
    table: str = ""

    def get(self, column: str) -> str:
        """A cell, however its header is capitalised or spaced; empty where there is no such column."""
        if column in self.values:
            return self.values[column]
        return next((text for name, text in self.values.items() if plain_column(name) == plain_column(column)), "")

    def name_in(self, column: str) -> str:
        """A cell that names a patient or the like, with any run of spaces, no-break ones too, as one."""
        return " ".join(self.get(column).split())

    @property
    def id(self) -> str:
        return self.get("id") or self.get(self.image_column)

    @property
    def group(self) -> str:
        return self.name_in("group") or self.name_in("patient")

    @property
    def split(self) -> str:
        """``train``, ``val``, ``test``, or empty."""
        text = self.get("split")
        if text and text.casefold() not in _SPLITS:
            raise InputError(f"split is {text!r}; write train, val or test.")
        return _SPLITS.get(text.casefold(), "")

    @property
    def mpp(self) -> float | None:
        return pixel_size("mpp", self.get("mpp"))

    def paths(self, column: str) -> tuple[Path, ...]:
        """The files in a cell, which ``|`` separates, each with the choices after it."""
        names = [name.strip() for name in self.get(column).split("|")]
        if not all(names):
            raise InputError(f"{column} lacks a file name; fill it in, or delete the row.")
        return tuple(locate(name, self.folder) for name in names)


def carried(cells: Mapping[str, str], own: Collection[str]) -> dict[str, str]:
    """A row's cells for a table of results. One whose column is among that table's ``own`` goes under ``manifest_``."""
    return {f"manifest_{name}" if name in own else name: text for name, text in cells.items() if name != "id"}


def pixel_size(column: str, text: str) -> float | None:
    """The µm in a cell of ``column``, with a decimal point or comma; None if it is empty, or marked as missing."""
    if text.casefold() in ("", "na", "n/a", "nan"):
        return None
    number = _LENGTH.fullmatch(text)
    value = float(number[1].replace(",", ".")) if number else math.nan
    if not 0 < value < math.inf:
        raise InputError(f"{column} is {text!r}; write the pixel size in µm as a positive number, or leave it empty.")
    return value


def _with_choices(row: Row, shared: dict[str, str]) -> Row:
    """Move the ``flat_field`` column and the whole manifest's choices into the image's cell, to travel with it."""
    values = dict(row.values)
    flats = [name.strip() for name in values.pop(FLAT_FIELD, "").split("|") if name.strip()]
    scanned = next((column for column in _IMAGE_COLUMNS if column in values), "")
    if flats and values.get(scanned):
        names = values[scanned].split("|")
        if len(flats) not in (1, len(names)):
            raise InputError(f"has {len(flats)} flat fields for {len(names)} files; give one, or one for each file.")
        each = zip(names, flats * len(names), strict=False)
        values[scanned] = "|".join(str(with_choices(name.strip(), {FLAT_FIELD: flat})) for name, flat in each)
    main = row.image_column if row.image_column in _IMAGE_COLUMNS else scanned
    if shared and values.get(main):
        values[main] = "|".join(str(with_choices(name.strip(), shared)) for name in values[main].split("|"))
    return replace(row, values=values)


def read_manifest(
    path: Path | str, required: Sequence[str], folder: Path | str | None = None, matched: bool = True
) -> list[Row]:
    """Read a manifest. Every cell stays text, so ids such as ``007`` and ``NA`` survive.

    Args:
        path: a UTF-8 CSV, an .xlsx workbook, or one folder of images per required column, joined by ``|``.
            Choices after it, such as ``::z=max``, apply to each main image; ``::sheet=NAME`` picks a sheet.
        required: columns that it must have, the main image first, in lower case. The file may use
            capitals, and spaces for underscores.
        folder: what its paths are relative to; by default its own folder.
        matched: folders hold pairs, of the same names; otherwise independent lists.
    """
    path, shared = split_choices(anchored(path))
    if any("|" in value for value in shared.values()):
        raise InputError(f"{path}: has choices before a |; write them once, after the last folder.")
    if path.is_dir() or ("|" in str(path) and not path.exists()):
        lines = [(repr(cells["id"]), cells) for cells in read_folders(path, required, _SPLITS, matched)]
        if not matched:
            lines = [(f"{next(name for name in required if cells[name])} {place}", cells) for place, cells in lines]
    else:
        lines = [(f"line {number}", cells) for number, cells in read_table(path, required, shared.pop("sheet", None))]
    rows = [
        Row(
            {name: unicodedata.normalize("NFC", text) for name, text in cells.items()},
            f"{path}, {place}",
            Path(folder or path.parent),
            required[0],
            str(path),
        )
        for place, cells in lines
    ]
    return check_each(rows, lambda row: _with_choices(row, shared))


def notes_of(rows: Iterable[Row]) -> list[str]:
    """The distinct texts of the ``note`` column, which reports and model cards repeat."""
    return list(dict.fromkeys(f"The manifest notes: {row.get('note')}" for row in rows if row.get("note")))


def check_each(items: Iterable[_T], check: Callable[[_T], _R]) -> list[_R]:
    """``check`` of every item. If any is bad, raise one error with a line for each; a row's line says where it is."""
    results, problems = [], []
    for item in items:
        try:
            results.append(check(item))
        except (InputError, OSError) as error:
            row = getattr(item, "row", item)
            problems.append((f"{row.where}: " if isinstance(row, Row) else "") + (describe(error) or str(error)))
    if problems:
        raise InputError("\n".join(problems))
    return results
