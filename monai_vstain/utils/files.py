"""Files that are either whole or absent."""

from __future__ import annotations

import csv
import io
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, cast

_staged: ContextVar[list[tuple[Path, Path]] | None] = ContextVar("staged", default=None)


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Put ``path`` in any OS error: one from ``write``, such as a full disk, names no file."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """Files written atomically inside this block take their names at its end, in order, or not at all."""
    if _staged.get() is not None:
        yield
        return
    staged: list[tuple[Path, Path]] = []
    token = _staged.set(staged)
    try:
        yield
        for part, path in staged:
            with blamed_on(path):
                part.replace(path)
    finally:
        _staged.reset(token)
        for part, _ in staged:
            part.unlink(missing_ok=True)


@contextmanager
def staged_file(path: Path) -> Iterator[BinaryIO]:
    """A file to write that replaces ``path`` once the block has ended well."""
    part = path.with_name(path.name + ".part")
    with blamed_on(path), all_or_nothing():
        path.parent.mkdir(parents=True, exist_ok=True)
        cast(list, _staged.get()).append((part, path))
        with part.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())


def write_atomically(path: Path, data: bytes | memoryview | str) -> None:
    """Replace ``path`` with ``data`` (text as UTF-8), or leave it as it was."""
    with staged_file(path) as file:
        file.write(data.encode() if isinstance(data, str) else data)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON: NaN and infinity become null."""
    write_atomically(path, json.dumps(_finite(content), indent=2) + "\n")


def stored_value(path: Path, key: str) -> Any:
    """An entry of a JSON file that we wrote earlier; None if the file is absent or is anything else."""
    try:
        return json.loads(path.read_bytes())[key]
    except (OSError, ValueError, LookupError, TypeError):
        return None


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return "'" + value if is_formula else _finite(value)

    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(name)) for name in columns] for row in rows)
    write_atomically(path, text.getvalue())
