"""Files that are either whole or absent, and fingerprints of their content."""

from __future__ import annotations

import csv
import fcntl
import hashlib
import io
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, cast

from monai_vstain.utils.choices import files_named
from monai_vstain.utils.errors import InputError

_BLOCK = 1 << 20
_BLOCKS = 64
_staged: ContextVar[list[tuple[Path, Path]] | None] = ContextVar("staged", default=None)


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Put ``path`` in any OS error: one from ``write``, such as a full disk, names no file."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


def hold(descriptor: int, path: Path) -> None:
    """Keep other processes from working on ``path`` until ``descriptor`` closes or this one dies."""
    with suppress(OSError):  # Some cluster file systems have no locks.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{path}: another run is writing it; wait for it, or use another --output_dir.") from None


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


def _digest_file(digest: Any, path: Path, strict: bool) -> None:
    status = path.stat()
    sampled = status.st_size > _BLOCKS * _BLOCK
    digest.update(f"{status.st_size} {status.st_mtime_ns if strict and sampled else ''};".encode())
    with path.open("rb") as file:
        for index in range(min(_BLOCKS, math.ceil(status.st_size / _BLOCK))):
            file.seek(index * (status.st_size - _BLOCK) // (_BLOCKS - 1) if sampled else index * _BLOCK)
            digest.update(file.read(_BLOCK))


def _digest_folder(digest: Any, folder: Path, strict: bool) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    step = math.ceil(len(files) / _BLOCKS)
    for index, path in enumerate(files):
        status = path.stat()
        digest.update(
            f"{path.relative_to(folder)} {status.st_size} {status.st_mtime_ns * (strict and step > 1)};".encode()
        )
        if index % step == 0:
            _digest_file(digest, path, strict)


def digest_files(paths: Iterable[Path], strict: bool = False) -> str:
    """Identify files by their content, wherever they lie, and by the choices after their paths.

    Of a file above 64 MiB, the size and 64 evenly spaced MiB count; of a folder, such as an OME-Zarr, all names and
    sizes, and 64 evenly spaced files. With ``strict`` modification times count too, so that an edit between those is
    noticed.
    """
    digest = hashlib.sha256()
    for path in paths:
        for file, choices in files_named(path):
            digest.update("".join(f"::{key}={value}" for key, value in sorted(choices.items())).encode())
            (_digest_folder if file.is_dir() else _digest_file)(digest, file, strict)
    return digest.hexdigest()[:32]


def digest_values(*values: Any) -> str:
    """Identify plain values, such as options."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
