"""Choices written after a path, as in ``scan.czi::scene=1::z=max``."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from monai_vstain.utils.errors import InputError

FLAT_FIELD = "flat_field"
"""The one choice whose value is a path. It takes the rest of the text, so that this path can have choices too."""

DONE = "done"
"""In place of a flat field: the image's shading was corrected before."""

_CHOICE = re.compile(r"\s*::\s*(\w[\w-]*)\s*=\s*")


def split_choices(path: str | os.PathLike) -> tuple[Path, dict[str, str]]:
    """The file or folder that ``path`` names, and the choices after it, with keys in lower case."""
    file, *rest = _CHOICE.split(os.fspath(path), maxsplit=1)
    choices: dict[str, str] = {}
    while rest:
        key, text = re.sub(r"^flat-?field$", FLAT_FIELD, rest[0].lower()), rest[1]
        if key in choices:
            raise InputError(f"{path}: has ::{key}= twice; keep one.")
        choices[key], *rest = [text] if key == FLAT_FIELD else _CHOICE.split(text, maxsplit=1)
        if not choices[key]:
            raise InputError(f"{path}: has nothing after ::{key}=; fill it in, or remove it.")
    return Path(file), choices


def with_choices(path: str | os.PathLike, choices: Mapping[str, str]) -> Path:
    """``path`` with these choices too. Those that it has already hold."""
    file, own = split_choices(path)
    ordered = sorted({**choices, **own}.items(), key=lambda item: (item[0] == FLAT_FIELD, item[0]))
    return Path(f"{file}{''.join(f'::{key}={value}' for key, value in ordered)}")


def names_flat_field(text: str) -> bool:
    """Whether the text after ``::flat_field=``, if any, is a path."""
    return bool(text) and text.strip().casefold() != DONE


def anchored(path: str | os.PathLike) -> Path:
    """``path`` with its flat field's path made absolute, so that it can stand in a manifest anywhere."""
    file, choices = split_choices(path)
    if names_flat_field(choices.get(FLAT_FIELD, "")):
        choices[FLAT_FIELD] = os.path.abspath(os.path.expanduser(choices[FLAT_FIELD]))
    return with_choices(file, choices)


def files_named(path: str | os.PathLike) -> list[tuple[Path, dict[str, str]]]:
    """The file that ``path`` names, then its flat-field image if it has one, each with its own choices."""
    file, choices = split_choices(path)
    flat = choices.pop(FLAT_FIELD, "")
    return [(file, choices), *(files_named(Path(flat).expanduser()) if names_flat_field(flat) else [])]


def on_disk(paths: Iterable[Path]) -> list[Path]:
    """Every file that ``paths`` name, without choices."""
    return [file for path in paths for file, _ in files_named(path)]


def require_files(paths: Sequence[Path]) -> Sequence[Path]:
    """``paths``, once each file that they name is known to exist."""
    if missing := [file for file in on_disk(paths) if not file.exists()]:
        raise InputError(f"{missing[0]}: no such file; check the path.")
    return paths
