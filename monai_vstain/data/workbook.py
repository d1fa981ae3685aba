"""The cells of an .xlsx workbook, as the text that Excel shows or holds."""

from __future__ import annotations

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from monai_vstain.utils import InputError

MAX_UNPACKED_BYTES = 64 << 20
MAX_CELLS = 2_000_000


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and value == int(value):
        padded = re.fullmatch("0+", cell.number_format)  # The id 007 is often the number 7, formatted as 000.
        return f"{int(value):0{len(padded[0]) if padded else 1}d}"
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _load(path: Path) -> tuple[Any, Any]:
    """The workbook with the stored results of its formulas, and with the formulas."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml"))
        if size <= MAX_UNPACKED_BYTES:
            with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it would not save again.
                values, formulas = (
                    openpyxl.load_workbook(io.BytesIO(path.read_bytes()), data_only=only) for only in (True, False)
                )
            return values, formulas
    except (zipfile.BadZipFile, LookupError, ValueError, SyntaxError):
        raise InputError(f"{path}: is damaged, encrypted or not .xlsx; save it again, with no password.") from None
    raise InputError(f"{path}: unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB, the limit; save it as 'CSV UTF-8'.")


def sheets_of(path: Path, wanted: str | None = None) -> Iterator[tuple[str, list[tuple[int, list[str]]]]]:
    """The name and numbered rows of each visible sheet, or of the ``wanted`` one. Merged rows share their value."""
    book, formulas = _load(path)
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if wanted and not (sheets := [sheet for sheet in book.worksheets if sheet.title.casefold() == wanted.casefold()]):
        raise InputError(f"{path}: has no sheet {wanted!r}; choose from {', '.join(book.sheetnames)}.")
    for sheet in sheets:
        if sheet.max_row * sheet.max_column > MAX_CELLS:
            raise InputError(f"{path}: a sheet spans over {MAX_CELLS:,} cells, the limit; save it as 'CSV UTF-8'.")
        for row in formulas[sheet.title].iter_rows():
            for cell in (cell for cell in row if cell.data_type == "f"):
                stored = sheet[cell.coordinate]
                if stored.value is None and stored.data_type == "n":  # An empty result is stored as text.
                    raise InputError(
                        f"{path}: the formula in {cell.coordinate} has no stored result; open and save it in Excel."
                    )
        rows = [[_text(cell) for cell in row] for row in sheet.iter_rows()]
        for merged in sheet.merged_cells.ranges:
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
        yield sheet.title, list(enumerate(rows, 1))
