"""From a path as it stands in a cell, perhaps written on Windows or macOS, to the file here."""

from __future__ import annotations

import os
import unicodedata
from collections import defaultdict
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from monai_vstain.utils import InputError
from monai_vstain.utils.choices import FLAT_FIELD, names_flat_field, split_choices, with_choices


def plain_name(name: str) -> str:
    """What two names share if Windows or macOS takes them for one: they differ in letter case or accents' encoding."""
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(maxsize=16)
def _entries(folder: Path, _modified: int) -> dict[str, list[str]]:
    entries = defaultdict(list)
    for name in os.listdir(folder):
        entries[plain_name(name)].append(name)
    return dict(entries)


def _respelled(path: Path) -> Path:
    """``path``; or, if that is absent, the one file that Windows or macOS would open for it."""
    if os.path.lexists(path) or path.parent == path:
        return path
    folder = _respelled(path.parent)
    if not os.path.isdir(folder):
        return path
    found = _entries(folder.absolute(), folder.stat().st_mtime_ns).get(plain_name(path.name), [])
    return folder / (found[0] if len(found) == 1 else path.name)


def _off_drive(written: PureWindowsPath, folder: Path) -> Path:
    """A path on a Windows drive leads here only where it passes through a folder with the name of ``folder``."""
    name = plain_name(folder.resolve().name)
    tails = [written.parts[index + 1 :] for index, part in enumerate(written.parts) if plain_name(part) == name]
    found = [path for tail in tails if (path := _respelled(folder.joinpath(*tail))).exists()]
    if len(found) != 1:
        raise InputError(
            f"{written}: is on a Windows drive; write it relative to the manifest, "
            f"or pass the copy here of one of its folders, such as {written.parent.name!r}, as --dataset_dir."
        )
    return found[0]


def locate(text: str, folder: Path) -> Path:
    """The file that ``text`` names from ``folder``, with its choices. A flat field's path becomes absolute."""
    file, choices = split_choices(text)
    written = PureWindowsPath(str(file).strip('"'))  # Explorer's "Copy as path" adds quotation marks.
    if len(written.drive) == 2 and written.root:
        file = _off_drive(written, folder)
    else:
        file = _respelled(folder / Path(os.path.expanduser(written.as_posix())))
    if names_flat_field(choices.get(FLAT_FIELD, "")):
        choices[FLAT_FIELD] = os.path.abspath(locate(choices[FLAT_FIELD], folder))
    return with_choices(file, choices)
