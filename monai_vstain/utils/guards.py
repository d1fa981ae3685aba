"""The reader studies' guards, on :mod:`monai_vstain.utils.results`."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from monai_vstain.utils.results import Result, locked


def held_folder(folder: Path) -> AbstractContextManager[None]:
    return locked(folder / "images")


def refuse_existing(results: Iterable[Path], overwrite: bool = False) -> None:
    Result(results, None, overwrite).check()
