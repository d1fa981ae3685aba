"""Folders of images with matching names, in place of a manifest."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from monai_vstain.data.locating import plain_name
from monai_vstain.data.tables import MissingColumns
from monai_vstain.slides import SUFFIXES, images_in, stem_of
from monai_vstain.utils import InputError

_MAX_LISTED = 10


def _folder_of_each(source: Path, columns: Sequence[str]) -> list[Path]:
    if not source.is_dir():
        folders = [Path(part.strip()).expanduser() for part in str(source).split("|")]
        if missing := [folder for folder in folders if not folder.is_dir()]:
            raise InputError(f"{missing[0]}: no such folder; check the path.")
    else:
        inside = {path.name.casefold().removesuffix("s"): path for path in source.iterdir() if path.is_dir()}
        named = [inside.get(column.removesuffix("s")) for column in columns]
        folders = [folder for folder in named if folder] if all(named) else [source]
    if len(folders) != len(columns):
        raise MissingColumns(
            f"{source}: is not one folder each for {' and '.join(columns)}; give a table, such folders joined by |, "
            "or a folder that holds them under those names."
        )
    return folders


def _walk(folder: Path, suffixes: Sequence[str], above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    images = images_in(folder, suffixes)
    yield from images
    above |= {folder.resolve()}
    for path in sorted(folder.iterdir()):
        if path.is_dir() and path.name[0] != "." and path not in images and path.resolve() not in above:
            yield from _walk(path, suffixes, above)


def _by_name(folder: Path, column: str) -> dict[str, Path]:
    """The images at any depth, by their path from ``folder`` without its suffix."""
    found: dict[str, Path] = {}
    for path in _walk(folder, (*SUFFIXES, ".geojson") if column == "instances" else SUFFIXES):
        name = plain_name((path.parent.relative_to(folder) / stem_of(path)).as_posix())
        if found.setdefault(name, path) != path:
            raise InputError(f"{found[name]} and {path}: differ only in suffix or letter case; keep one, or rename it.")
    if not found:
        raise InputError(f"{folder}: holds no images; give a folder of them, or a manifest.")
    return found


def _cells(path: Path, folder: Path, splits: Mapping[str, str]) -> dict[str, str]:
    """A folder named for a split gives that, and the first other folder the group."""
    parts = path.parent.relative_to(folder).parts
    split = next((part for part in parts if part.casefold() in splits), "")
    group = next((part for part in parts if part != split), "")
    return {"id": "_".join([*parts, stem_of(path)]), "group": group, "split": split}


def read_folders(
    source: Path, columns: Sequence[str], splits: Mapping[str, str], matched: bool = True
) -> list[dict[str, str]]:
    """The cells of the manifest that ``source`` stands for, with absolute paths.

    Args:
        source: one folder per column, joined by ``|``; or a folder whose subfolders are named for the columns.
        columns: what the folders hold.
        splits: the words that name a split.
        matched: each row holds the images of one name. Otherwise each image has a row of its own.
    """
    folders = _folder_of_each(source, columns)
    found = [_by_name(folder, column) for folder, column in zip(folders, columns, strict=True)]
    if not matched:
        return [
            _cells(path, folder, splits) | dict.fromkeys(columns, "") | {column: os.path.abspath(path)}
            for column, folder, images in zip(columns, folders, found, strict=True)
            for path in images.values()
        ]
    if alone := [
        f"{path}: {folder} has no image of the same name; rename or remove it, or list the pairs in a manifest."
        for images in found
        for name, path in images.items()
        for folder, others in zip(folders, found, strict=True)
        if name not in others
    ]:
        more = [f"{source}: has {len(alone) - _MAX_LISTED} more such images."] * (len(alone) > _MAX_LISTED)
        raise InputError("\n".join(alone[:_MAX_LISTED] + more))
    return [
        _cells(path, folders[0], splits)
        | {column: os.path.abspath(images[name]) for column, images in zip(columns, found, strict=True)}
        for name, path in found[0].items()
    ]
