"""Fingerprints of files and options.

A digest reads all of a file up to 64 MiB, and 64 evenly spaced MiB of a larger one. Inference adds its modification
time, and training reads all of it once. A selector such as ``::scene=1`` is part of a file's identity.

A result's ``origin``, by which the viewer finds its slide, reads 64 pieces of 16 KiB. A flat field, the order of
channel files and the spelling of a selector do not count for it. A file that is converted or saved anew is another
scan.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from monai_vstain.utils.choices import files_named, on_disk

_BLOCKS = 64


def _digest_file(digest: Any, path: Path, strict: bool, block: int) -> None:
    status = path.stat()
    sampled = status.st_size > _BLOCKS * block
    digest.update(f"{status.st_size} {status.st_mtime_ns if strict and sampled else ''};".encode())
    with path.open("rb") as file:
        for index in range(min(_BLOCKS, math.ceil(status.st_size / block))):
            file.seek(index * (status.st_size - block) // (_BLOCKS - 1) if sampled else index * block)
            digest.update(file.read(block))


def _digest_folder(digest: Any, folder: Path, strict: bool, block: int) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    step = math.ceil(len(files) / _BLOCKS)
    for index, path in enumerate(files):
        status = path.stat()
        digest.update(
            f"{path.relative_to(folder)} {status.st_size} {status.st_mtime_ns * (strict and step > 1)};".encode()
        )
        if index % step == 0:
            _digest_file(digest, path, strict, block)


def digest_files(paths: Iterable[Path], strict: bool = False, block: int = 1 << 20) -> str:
    """Identify files by their content, wherever they lie, and by the choices after their paths.

    Of a file above 64 times ``block`` bytes, the size and 64 evenly spaced blocks count; of a folder, such as an
    OME-Zarr, all names and sizes, and 64 evenly spaced files. With ``strict`` modification times count too, so that an
    edit between those is noticed.
    """
    digest = hashlib.sha256()
    for path in paths:
        for file, choices in files_named(path):
            digest.update("".join(f"::{key}={value}" for key, value in sorted(choices.items())).encode())
            (_digest_folder if file.is_dir() else _digest_file)(digest, file, strict, block)
    return digest.hexdigest()[:32]


def digest_skipped(paths: Iterable[Path], block: int = 1 << 20) -> str:
    """Identify every byte of those files and folders that :func:`digest_files` only samples; empty if none."""
    found = []
    for path in filter(Path.exists, on_disk(paths)):
        files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
        for name in (file for file in files if len(files) > _BLOCKS or file.stat().st_size > _BLOCKS * block):
            with name.open("rb") as file:
                found.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest_values(found) if found else ""


def digest_values(*values: Any) -> str:
    """Identify plain values, such as options."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
