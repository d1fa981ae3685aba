"""Tables as spreadsheets save them: CSV with any usual separator, and .xlsx. Every cell stays text.

These rules hold for manifests, landmarks, ``qc.csv`` and ``fields.csv``.

- Text may be UTF-8, or Excel's "Unicode Text" or Western "CSV" (cp1252), with commas, semicolons or tabs. Other code
  pages are misread or refused. ``.xls`` and ``.ods`` are refused.
- Of an ``.xlsx``, the one visible sheet with the needed columns is read, or ``m.xlsx::sheet=NAME``. Merged rows share
  their value, and formulas need stored results.
- Titles above the header, empty rows, a repeated header and stray spaces are passed over. Letter case, spaces and
  hyphens in column names do not count.
- Ids such as ``007`` or ``NA`` stay text. Decimal commas are read, but a landmark such as ``1.200`` is refused unless
  the table's other numbers settle it.
- A path may have backslashes, or another letter case or accent encoding, where exactly one file fits.
  ``D:/study/af/a.tif`` is found if the manifest's folder, or ``--dataset_dir``, is named ``study`` or ``af``.
"""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from monai_vstain.data.workbook import sheets_of
from monai_vstain.utils import InputError
from monai_vstain.utils.text import read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
_OWN_COLUMNS = (
    *("input", "target", "image", "flat_field", "id", "group", "patient", "slide"),
    *("split", "fold", "mpp", "regions", "note", "label", "kind"),
)
_END = "\x03"
_PADDING = re.compile(r"^[\s\u200b\ufeff]+|[\s\u200b\ufeff]+$")
_KEPT_AS_TEXT = re.compile(r"""="([^"]*)"|'(\s*[=+@-].*)""", re.DOTALL)
_SIZE_COLUMN = re.compile(
    r"(target_)?(mpp|pixel_?size|resolution)?[_(\[,]*(?:in_)?(\w*?m|micr\w+?)((/|_?per_?)(px|pixel))?[)\]]?"
)
_MICRONS = re.compile(r"[μu]m|micr(on|ometer|ometre)s?")
_Lines = list[tuple[int, list[str]]]


class MissingColumns(InputError):
    """No line of the table is a header with the columns that were asked for."""


class _Table(NamedTuple):
    name: str
    header: list[str]
    lines: _Lines


@lru_cache(1024)
def plain_column(name: str) -> str:
    """A column's name without the letter case and word breaks that people vary."""
    return re.sub(r"[\s_-]+", "_", name.casefold()).replace("flatfield", "flat_field")


def _clean(cell: str) -> str:
    """Without padding, and without the marks that keep a spreadsheet from converting text: ="007" and '-1."""
    cell = _PADDING.sub("", cell)
    return (marked[1] or marked[2] or "") if (marked := _KEPT_AS_TEXT.fullmatch(cell)) else cell


def _readings(path: Path) -> Iterator[tuple[str, _Lines]]:
    """The numbered lines of a text file under each separator."""
    text = read_text(path)
    for separator in ",;\t":
        reader, lines, start = (
            csv.reader(io.StringIO(f"{text}\n{_END}", None), delimiter=separator, skipinitialspace=True),
            [],
            1,
        )
        try:
            for cells in reader:
                lines.append((start, cells))
                start = reader.line_num + 1
        except csv.Error:  # A cell of over 128 KiB, which is what an open quotation mark makes of a long file.
            lines.append((start, ["", _END]))
        yield separator, lines[:-1] if lines[-1][1] == [_END] else lines


def _with_pixel_sizes(path: Path, header: list[str]) -> list[str]:
    """``header`` with a column such as ``mpp (µm)``, ``Pixel size [µm]`` or ``µm/px`` under the name ``mpp``."""
    header = list(header)
    for index, name in enumerate(header):
        found = _SIZE_COLUMN.fullmatch(plain_column(name))
        if found and (found[2] or found[4]) and (own := f"{found[1] or ''}mpp") not in header:
            if _MICRONS.fullmatch(found[3]):
                header[index] = own
            elif found[3] in ("nm", "mm"):
                raise InputError(f"{path}: its column {name!r} is not in µm; convert it, and name it {own}.")
    return header


def _below_header(name: str, lines: _Lines, required: Sequence[str]) -> _Table | None:
    """The first line with the required columns, and the lines below it that hold something else."""
    lines = [(number, [_clean(cell) for cell in cells]) for number, cells in lines]
    for index, (_, cells) in enumerate(lines):
        if set(required) <= set(map(plain_column, cells)):
            header = [plain if (plain := plain_column(cell)) in (*_OWN_COLUMNS, *required) else cell for cell in cells]
            return _Table(name, header, [line for line in lines[index + 1 :] if any(line[1]) and line[1] != cells])
    return None


def _find(path: Path, required: Sequence[str], sheet: str | None) -> tuple[_Table, str]:
    """The table, and its separator."""
    if not path.exists():
        raise InputError(f"{path}: no such file; check the path.")
    if path.suffix.lower() in (".xls", ".ods"):
        raise InputError(f"{path}: is a kind of workbook that we do not read; save it as .xlsx or 'CSV UTF-8'.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        tables = [found for name, lines in sheets_of(path, sheet) if (found := _below_header(name, lines, required))]
        filled = [table for table in tables if table.lines] or tables[:1]
        if len(filled) > 1:
            names = " and ".join(repr(table.name) for table in filled)
            raise InputError(f"{path}: has such a table on the sheets {names}; after its path add ::sheet=NAME.")
        if filled:
            return filled[0], ""
    elif sheet:
        raise InputError(f"{path}: has no sheets; remove ::sheet={sheet}.")
    else:
        for separator, lines in _readings(path):
            if table := _below_header("", lines, required):
                return table, separator
    raise MissingColumns(f"{path}: has no header with the columns {', '.join(required)}; add or rename them.")


def read_table(path: Path, required: Sequence[str], sheet: str | None = None) -> list[tuple[int, dict[str, str]]]:
    """The number and the cells, by column, of each line. Titles above the header and empty lines are passed over.

    Args:
        path: a text file, separated by commas, semicolons or tabs, or an .xlsx workbook.
        required: columns that it must have, in lower case. The file may use capitals, and spaces for underscores.
        sheet: of a workbook; by default the one visible sheet with those columns.
    """
    (_, header, lines), separator = _find(path, required, sheet)
    header = _with_pixel_sizes(path, header)
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path}: has the column {twice[0]!r} twice; delete or rename one.")
    if not lines:
        raise InputError(f"{path}: has no rows below its header; add some.")
    if lines[-1][1][-1].endswith(_END):
        raise InputError(f"{path}, line {lines[-1][0]}: opens a quotation mark that never closes; remove or close it.")
    named = max(index for index, name in enumerate(header) if name) + 1
    # Under a header that ends in empty cells, a decimal comma would otherwise lose its digits unnoticed.
    if spilled := [
        f'{path}, line {number}: has more cells than the header; quote cells that hold a separator, such as "0,5".'
        for number, cells in lines
        if any(cells[len(header) :]) or (separator == "," and "".join(cells[named : named + 1]).isdecimal())
    ]:
        raise InputError("\n".join(spilled))
    return [
        (number, {name: cell for name, cell in zip(header, cells + [""] * len(header), strict=False) if name})
        for number, cells in lines
    ]
