"""Files that are either whole or absent."""

from __future__ import annotations

import csv
import io
import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, cast

_staged: ContextVar[list[tuple[Path | None, Path]] | None] = ContextVar("staged", default=None)


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Put ``path`` in any OS error: one from ``write``, such as a full disk, names no file."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


def part_of(path: Path) -> Path:
    """Where ``path`` lies while it is being written."""
    return path.with_name(path.name + ".part")


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _publish(part: Path | None, path: Path) -> None:
    if part is None:
        remove(path)
    elif part.is_dir() and path.exists():  # A folder cannot replace another in one step.
        remove(old := part_of(part))
        path.replace(old)
        part.replace(path)
        remove(old)
    else:
        part.replace(path)


@contextmanager
def all_or_nothing(alone: bool = False) -> Iterator[None]:
    """Files written atomically inside this block take their names at its end, in order, or not at all.

    Inside another such block they wait for that one's end, unless this one stands ``alone``.
    """
    if _staged.get() is not None and not alone:
        yield
        return
    staged: list[tuple[Path | None, Path]] = []
    token = _staged.set(staged)
    try:
        yield
        for part, path in staged:
            with blamed_on(path):
                _publish(part, path)
    finally:
        _staged.reset(token)
        for part in filter(None, (part for part, _ in staged)):
            remove(part)


def stage(part: Path | None, path: Path) -> None:
    """When the surrounding :func:`all_or_nothing` ends well, rename ``part`` to ``path``; for None, delete ``path``."""
    cast(list, _staged.get()).append((part, path))


@contextmanager
def staged_file(path: Path) -> Iterator[BinaryIO]:
    """A file to write that replaces ``path`` once the block has ended well."""
    with blamed_on(path), all_or_nothing():
        path.parent.mkdir(parents=True, exist_ok=True)
        stage(part_of(path), path)
        with part_of(path).open("wb") as file:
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


def stored_json(path: Path) -> dict[str, Any]:
    """The entries of a JSON file that we wrote earlier; none if the file is absent or is anything else."""
    try:
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError):
        return {}


def stored_value(path: Path, key: str) -> Any:
    """One entry of :func:`stored_json`, or None."""
    return stored_json(path).get(key)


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
