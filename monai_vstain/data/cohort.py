"""The slides of one inference run, from a file, a folder or a manifest."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from monai_vstain.data.manifest import Row, check_each, read_manifest
from monai_vstain.slides import SUFFIXES, paths_of
from monai_vstain.utils import InputError

logger = logging.getLogger(__name__)
_TABLES = (".csv", ".tsv", ".txt")


class CohortItem(NamedTuple):
    """One input: its manifest row, real or made up, its files, and the NAME of its results."""

    row: Row
    paths: tuple[Path, ...]
    name: str


def _stem(path: Path) -> str:
    return path.stem[:-4] if path.stem.lower().endswith(".ome") else path.stem


def _item(paths: tuple[Path, ...]) -> CohortItem:
    return CohortItem(Row({}, str(paths[0]), Path()), paths, _stem(paths[0]))


def _from_manifest(path: Path, folder: Path | str | None, column: str) -> list[CohortItem]:
    rows = [row for row in read_manifest(path, (column,), folder) if row.get(column)]
    items = [
        CohortItem(row, paths, _stem(paths[0])) for row, paths in zip(rows, check_each(rows, _inputs), strict=True)
    ]
    ids = [row.get("id") for row in rows]
    if _clashes(items) and all(text and text == Path(text).name and text[0] != "." for text in ids):
        return [item._replace(name=text) for item, text in zip(items, ids, strict=True)]
    return items


def _inputs(row: Row) -> tuple[Path, ...]:
    return row.paths(row.image_column)


def _clashes(items: Sequence[CohortItem]) -> list[list[CohortItem]]:
    by_name = defaultdict(list)
    for item in items:
        by_name[item.name.casefold()].append(item)  # Some file systems ignore letter case.
    return [group for group in by_name.values() if len(group) > 1]


def list_inputs(
    source: Path | str, dataset_dir: Path | str | None = None, column: str = "input", skip: str = ".stained"
) -> list[CohortItem]:
    """The inputs that ``source`` names. Inputs that would share a result's name are refused.

    Args:
        source: an image, channel files joined by ``|``, a folder of images, or a manifest.
            Where a manifest's file names repeat, its ``id`` column names the results.
        dataset_dir: what a manifest's paths are relative to; by default its own folder.
        column: the manifest's column of images.
        skip: a folder's files whose NAME ends so are earlier results, and are passed over; empty for none.
    """
    path = Path(source)
    if path.is_dir():
        files = (file for file in sorted(path.iterdir()) if file.suffix.lower() in SUFFIXES and file.is_file())
        items = [_item((file,)) for file in files if file.name[0] != "." and not (skip and _stem(file).endswith(skip))]
        others = [file.name for file in sorted(path.iterdir()) if file.suffix.lower() not in (*SUFFIXES, *_TABLES)]
        if others := [name for name in others if name[0] != "."]:
            logger.info("Passed over %d files or folders of other kinds: %s", len(others), ", ".join(others[:10]))
    elif path.suffix.lower() in _TABLES:
        items = _from_manifest(path, dataset_dir, column)
    else:
        items = [_item(paths_of(source))]
    if not items:
        raise InputError(f"{path}: holds no images; give a slide, a folder of slides or a manifest.")
    if clashes := _clashes(items):
        raise InputError(
            "\n".join(
                f"{' and '.join(str(item.paths[0]) for item in group)}: would share the result name "
                f"{group[0].name!r}; rename one, or list them in a manifest with an id column."
                for group in clashes
            )
        )
    return items
