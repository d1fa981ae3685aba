"""The manifest: a table with one row per image or slide."""

from __future__ import annotations

import logging
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from monai_vstain.data.folder_table import read_folders
from monai_vstain.data.locating import locate
from monai_vstain.data.tables import plain_column, read_table
from monai_vstain.slides import MPP_TOLERANCE, expand_each, open_slide
from monai_vstain.utils import InputError, describe
from monai_vstain.utils.choices import FLAT_FIELD, anchored, split_choices, with_choices

logger = logging.getLogger(__name__)
_T = TypeVar("_T")
_R = TypeVar("_R")
_IMAGE_COLUMNS = ("input", "image", "target")
_LENGTH = re.compile(r"(\+?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?)\s*(?:[µμu]m(?:/px)?)?", re.IGNORECASE)
_NUMBERED = r"[_.]*(id|identifier|no|nr|num|number|code|name|barcode|uid|#)?\.?"
_PATIENT = re.compile(f"(patient|pat|pt|subject|participant|case|donor|animal|mouse){_NUMBERED}|pid|mrn")
_TISSUE = re.compile(f"(slide|wsi|specimen){_NUMBERED}")
_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


class Siblings:
    """The rows that were listed together, and the pixel sizes that their files state, read when first needed."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._kept: dict[str, set[str]] = {}

    def __deepcopy__(self, _: object) -> Siblings:
        return self

    def keeps_own_size(self, row: Row, column: str) -> bool:
        """Whether the row's file states a pixel size, while the files of ``column`` do not all state that one."""
        if column not in self._kept:
            sizes = {}
            for other in self.rows if len(self.rows) > 1 else ():
                with suppress(InputError, OSError):  # It is reported when its turn comes.
                    if not other.size_in_cell(column):
                        with open_slide([expand_each(path)[0] for path in other.files or other.paths(column)]) as slide:
                            sizes[other.where] = slide.mpp
            known = {where: size for where, size in sizes.items() if size}
            values = [value for size in known.values() for value in size]
            agree = len(known) == len(sizes) and max(values, default=1) <= min(values, default=1) * (1 + MPP_TOLERANCE)
            self._kept[column] = set() if agree else set(known)
            if self._kept[column]:
                logger.info(
                    "The given pixel size serves the %d of %d images that state none; the others keep their own.",
                    len(sizes) - len(known),
                    len(sizes),
                )
        return row.where in self._kept[column]


@dataclass(frozen=True)
class Row:
    """One row of a manifest.

    Attributes:
        values: its cells as text, by column. The columns that we interpret are in lower case.
        where: the file and line, for messages.
        folder: what its paths are relative to.
        image_column: the column of its main image.
        table: the file or folders that it comes from, for messages.
        files: the image of a row that stands for a file of a folder.
        siblings: the rows that it was listed with.
    """

    values: dict[str, str]
    where: str
    folder: Path
    image_column: str = "input"
    table: str = ""
    files: tuple[Path, ...] = ()
    siblings: Siblings = field(default_factory=Siblings, compare=False, repr=False)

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
        """What intervals resample: ``group``, or else the patient."""
        return self.name_in("group") or self.patient

    @property
    def patient(self) -> str:
        """The cell under ``patient``, or under a name such as ``Patient ID``, ``subject`` or ``case``."""
        cells = (
            self.name_in(column) for column in ("patient", *self.values) if _PATIENT.fullmatch(plain_column(column))
        )
        return next(filter(None, cells), "")

    @property
    def slide(self) -> str:
        """What the rows that were cut from one slide share, however their ``slide`` cells are capitalised or spaced."""
        return self.name_in("slide").casefold()

    @property
    def ties(self) -> dict[str, str]:
        """By column, each cell that ties it to other rows: its group, patient and slide. No split may part those."""
        ties = {}
        for column in self.values:
            plain, name = plain_column(column), self.name_in(column)
            if name and (plain == "group" or _PATIENT.fullmatch(plain)):
                ties[column] = name
            elif name and _TISSUE.fullmatch(plain):  # Each patient may have a slide 1, or a slide A.
                ties[column] = (
                    f"{name} of {self.patient or self.group}"
                    if self.group and re.fullmatch(r"\d\d?|\w", name)
                    else name
                )
        return ties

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

    def size_in_cell(self, column: str) -> float | None:
        """The pixel size that the row gives for its image in ``column``. Beside an input, ``mpp`` is the input's."""
        if column != "target":
            return self.mpp
        return pixel_size("target_mpp", self.get("target_mpp")) or (None if self.get("input") else self.mpp)

    def mpp_or(self, given: float | None, column: str = "") -> float | None:
        """The pixel size to open the main image, or that of ``column``, with; None for the file's own.

        A cell comes first. ``given``, which is an option for all rows, fills in for files that state none. It
        replaces a stated one only where all files state the same.
        """
        column = column or self.image_column
        if (own := self.size_in_cell(column)) or not given:
            return own
        return None if self.siblings.keeps_own_size(self, column) else given

    def paths(self, column: str) -> tuple[Path, ...]:
        """The files in a cell, which ``|`` separates, each with the choices after it."""
        names = [name.strip() for name in self.get(column).split("|")]
        if not all(names):
            raise InputError(f"{column} lacks a file name; fill it in, or delete the row.")
        return tuple(locate(name, self.folder) for name in names)


def together(rows: Iterable[Row]) -> list[Row]:
    """``rows`` as one another's siblings."""
    siblings = Siblings()
    siblings.rows = [replace(row, siblings=siblings) for row in rows]
    return list(siblings.rows)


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
        path: a CSV file, an .xlsx workbook, or one folder of images per required column, joined by ``|``.
            Choices after it, such as ``::z=max``, apply to each main image; ``::sheet=NAME`` picks a sheet.
        required: columns that it must have, the main image first, in lower case. The file may use
            capitals, and spaces for underscores.
        folder: what its paths are relative to; by default its own folder.
        matched: folders hold pairs, of the same names; otherwise independent lists.
    """
    path, shared = split_choices(anchored(path))
    if not path.is_file() and any("|" in value for value in shared.values()):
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
    return together(check_each(rows, lambda row: _with_choices(row, shared)))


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
            place = f"{row.where}: " if isinstance(row, Row) else ""
            problems += (place + (describe(error) or str(error))).splitlines()
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    return results
