"""Fingerprints of files and options."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from monai_vstain.utils.choices import files_named

_BLOCK = 1 << 20


_BLOCKS = 64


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
