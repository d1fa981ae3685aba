"""Keeping a run from harming what is already on disk."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from monai_vstain.utils.choices import on_disk
from monai_vstain.utils.errors import InputError

OVERWRITE = "pass --overwrite, or use another --output_dir."


def hold(descriptor: int, path: Path) -> None:
    """Keep other processes from working on ``path`` until ``descriptor`` closes or this one dies."""
    with suppress(OSError):  # Some cluster file systems have no locks.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{path}: another run is writing it; wait for it, or use another --output_dir.") from None


@contextmanager
def held_folder(folder: Path) -> Iterator[None]:
    """Make ``folder``, and :func:`hold` it for the length of the block."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        hold(descriptor, folder)
        yield
    finally:
        os.close(descriptor)


def refuse_inputs(results: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse a result that is one of ``inputs``, under whatever name."""

    def identity(path: Path) -> tuple[int, int]:
        return path.stat().st_dev, path.stat().st_ino

    present = {identity(path) for path in on_disk(inputs) if path.exists()}
    if taken := [path for path in results if path.exists() and identity(path) in present]:
        raise InputError(f"{taken[0]}: is both an input and a result; use another --output_dir.")


def refuse_existing(results: Iterable[Path], overwrite: bool = False) -> None:
    """Refuse to replace any of ``results`` without ``overwrite``."""
    if not overwrite and (taken := [path for path in results if path.exists()]):
        raise InputError(f"{taken[0]}: exists; {OVERWRITE}")


def require_same(result: Path, stored: object, wanted: object) -> None:
    """Refuse an existing result whose stored fingerprint is not the wanted one."""
    if wanted is None or stored != wanted:
        raise InputError(f"{result}: exists, and was not made from this input, model and options; {OVERWRITE}")


def refuse_newer(path: Path, version: int, known: int) -> None:
    """Refuse a file that a later release wrote in a format of its own."""
    if version > known:
        raise InputError(f"{path}: has format version {version}, which is newer; upgrade monai-vstain.")
