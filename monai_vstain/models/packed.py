"""Opening a model's zip. Only its data is taken out, into a temporary folder."""

from __future__ import annotations

import lzma
import re
import shutil
import zipfile
import zlib
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from monai_vstain.utils import InputError, blamed_on, digest_values

MAX_BYTES, MAX_ENTRIES = 2 << 30, 1000
_SMALL_BYTES, _MAX_RATIO = 256 << 20, 20
_DATA = re.compile(r"configs/model\.json|models/\w+\.pt|docs/README\.md")
_FACTS = re.compile(r"([^/]+/)?configs/model\.json")


@cache
def _scratch() -> TemporaryDirectory:
    """It goes when the process ends."""
    return TemporaryDirectory(prefix="vstain_")


def is_unpacked(folder: Path) -> bool:
    """Whether ``folder`` is the temporary copy of a zip."""
    return bool(_scratch.cache_info().currsize) and folder.resolve().is_relative_to(Path(_scratch().name).resolve())


def _top_folder(path: Path, entries: list[zipfile.ZipInfo]) -> str:
    """Where in the zip the model lies, once the zip is known to keep to its limits."""
    size = sum(entry.file_size for entry in entries)
    if size > min(MAX_BYTES, max(_SMALL_BYTES, _MAX_RATIO * path.stat().st_size)) or len(entries) > MAX_ENTRIES:
        raise InputError(
            f"{path}: unpacks to {size >> 20:,} MiB in {len(entries):,} entries, which is past the limit (2 GiB, "
            f"{_MAX_RATIO} times its size, {MAX_ENTRIES:,} entries); if you trust it, unpack it and give the folder."
        )
    for name in (entry.filename.replace("\\", "/") for entry in entries):
        if ".." in PurePosixPath(name).parts or re.match(r"/|\w:", name):
            raise InputError(f"{path}: has the path {name!r}, which leaves its folder; do not use this file.")
    found = [match[1] or "" for entry in entries if (match := _FACTS.fullmatch(entry.filename))]
    if not found or (len(found) > 1 and "" not in found):
        raise InputError(f"{path}: does not hold one model with its configs/model.json; make it by 'vstain pack'.")
    return min(found)


def _extract(path: Path, folder: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        top = _top_folder(path, archive.infolist())
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"in {damaged!r}")
        for entry in archive.infolist():
            if entry.filename.startswith(top) and _DATA.fullmatch(name := entry.filename.removeprefix(top)):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with blamed_on(folder / name), archive.open(entry) as packed, (folder / name).open("wb") as file:
                    shutil.copyfileobj(packed, file)


def unpacked(path: Path) -> Path:
    """The folder of the model in a zip, for as long as this process lives."""
    status = path.stat()
    home = Path(_scratch().name, digest_values(str(path.resolve()), status.st_size, status.st_mtime_ns)[:8])
    folder = home / (path.stem.strip(".") or "model")
    if not folder.is_dir():
        try:
            _extract(path, folder)
        except BaseException as error:
            shutil.rmtree(home, ignore_errors=True)
            broken = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeError
            if isinstance(error, broken) or (isinstance(error, OSError) and not error.filename):
                raise InputError(f"{path}: is a damaged or encrypted zip; copy it again.") from error
            raise
    return folder
