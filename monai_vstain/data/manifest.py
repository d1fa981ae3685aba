"""The manifest: a CSV with one row per image or slide."""

from __future__ import annotations

import csv
import io
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from monai_vstain.utils import InputError, describe

_T = TypeVar("_T")
_R = TypeVar("_R")
_OWN_COLUMNS = (
    "input",
    "target",
    "id",
    "group",
    "patient",
    "slide",
    "split",
    "fold",
    "mpp",
    "regions",
    "note",
    "label",
    "kind",
)
_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


@dataclass(frozen=True)
class Row:
    """One row of a manifest.

    Attributes:
        values: its cells as text, by column. The columns that we interpret are in lower case.
        where: the file and line, for messages.
        folder: what its paths are relative to.
        image_column: the column of its main image.
    """

    values: dict[str, str]
    where: str
    folder: Path
    image_column: str = "input"

    def get(self, column: str) -> str:
        return self.values.get(column, "")

    @property
    def id(self) -> str:
        return self.get("id") or self.get(self.image_column)

    @property
    def group(self) -> str:
        return self.get("group") or self.get("patient")

    @property
    def split(self) -> str:
        """``train``, ``val``, ``test``, or empty."""
        text = self.get("split")
        if text and text.casefold() not in _SPLITS:
            raise InputError(f"split is {text!r}; write train, val or test.")
        return _SPLITS.get(text.casefold(), "")

    @property
    def mpp(self) -> float | None:
        text = self.get("mpp")
        try:
            value = float(text.replace(",", ".")) if text else None
        except ValueError:
            value = math.nan
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"mpp is {text!r}; write the pixel size in µm as a positive number, or leave it empty.")
        return value

    def paths(self, column: str) -> tuple[Path, ...]:
        """The files in a cell, which ``|`` separates."""
        names = [name.strip().replace("\\", "/") for name in self.get(column).split("|")]
        if not all(names):
            raise InputError(f"{column} lacks a file name; fill it in, or delete the row.")
        return tuple(self.folder / name for name in names)


def _column(name: str, required: Sequence[str]) -> str:
    plain = name.casefold().replace(" ", "_")
    return plain if plain in _OWN_COLUMNS or plain in required else name


def _table(path: Path, required: Sequence[str]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, and the numbered lines below it, under whichever separator shows the required columns."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it as 'CSV UTF-8'.") from None
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}; check its quotation marks.") from None
        for index, (_, cells) in enumerate(lines):
            header = [_column(cell, required) for cell in cells]
            if set(required) <= set(header):
                return header, [line for line in lines[index + 1 :] if any(line[1])]
    raise InputError(f"{path}: has no header with the columns {', '.join(required)}; add or rename them.")


def read_manifest(path: Path | str, required: Sequence[str], folder: Path | str | None = None) -> list[Row]:
    """Read a manifest. Every cell stays text, so ids such as ``007`` and ``NA`` survive.

    Args:
        path: a UTF-8 CSV, separated by commas, semicolons or tabs.
        required: columns that it must have, the main image first, in lower case. The file may use
            capitals, and spaces for underscores.
        folder: what its paths are relative to; by default its own folder.
    """
    path = Path(path)
    header, lines = _table(path, required)
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path}: has the column {twice[0]!r} twice; delete or rename one.")
    if not lines:
        raise InputError(f"{path}: has no rows below its header; add one for each image.")

    def parse(line: tuple[int, list[str]]) -> Row:
        number, cells = line
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {number}: has more cells than the header; quote cells that hold commas.")
        values = {name: cell for name, cell in zip(header, cells + [""] * len(header), strict=False) if name}
        return Row(values, f"{path}, line {number}", Path(folder or path.parent), required[0])

    return check_each(lines, parse)


def notes_of(rows: Iterable[Row]) -> list[str]:
    """The distinct texts of the ``note`` column, which reports and model cards repeat."""
    return list(dict.fromkeys(row.get("note") for row in rows if row.get("note")))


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
