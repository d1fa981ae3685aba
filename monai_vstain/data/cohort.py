"""The slides of one inference run, from a file, a folder or a manifest."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from monai_vstain.data.manifest import Row, check_each, read_manifest, together
from monai_vstain.data.tables import TABLE_SUFFIXES
from monai_vstain.slides import SUFFIXES, expand_each, images_in, is_slide_folder, paths_of, stem_of
from monai_vstain.utils import InputError
from monai_vstain.utils.choices import anchored, on_disk, split_choices, with_choices

logger = logging.getLogger(__name__)
_TRUST_MAP = ".trust"


class CohortItem(NamedTuple):
    """One input: its manifest row, real or made up, its files, and the NAME of its results."""

    row: Row
    paths: tuple[Path, ...]
    name: str


def is_table(source: Path | str) -> bool:
    """Whether ``source`` names a manifest, not images."""
    return split_choices(source)[0].suffix.lower() in TABLE_SUFFIXES


def _singles(paths: Sequence[Path]) -> list[tuple[Path, ...]]:
    """The files of one image; or of each, where a choice of ``each`` stands for several."""
    each = [expand_each(path) for path in paths]
    if len(set(map(len, each))) > 1:
        raise InputError(f"{'|'.join(map(str, paths))}: each stands for different numbers of images in these files.")
    return list(zip(*each, strict=True))


def images_named(source: Path | str, skip: str | Sequence[str] = "") -> list[tuple[Path, ...]]:
    """The files of each image that a path or a folder names. Choices after a folder apply to each of its images.

    Args:
        source: an image, channel files joined by ``|``, or a folder. Trust maps in a folder are passed over.
        skip: so are files whose NAME ends so, or in one of these ways.
    """
    folder, choices = split_choices(source)
    if not folder.is_dir() or is_slide_folder(folder):
        return _singles([anchored(path) for path in paths_of(source)])
    images, flat = images_in(folder), on_disk([anchored(source)])[1:]
    others = sorted({*folder.iterdir()} - {*images})
    if names := [f.name for f in others if f.name[0] != "." and f.suffix.lower() not in (*SUFFIXES, *TABLE_SUFFIXES)]:
        logger.info("Passed over %d files or folders of other kinds: %s", len(names), ", ".join(names[:10]))
    ends = (_TRUST_MAP, *filter(None, [skip] if isinstance(skip, str) else skip))
    images = [file for file in images if not stem_of(file).endswith(ends) and Path(os.path.abspath(file)) not in flat]
    if not images:
        raise InputError(f"{folder}: holds no images; give a slide, a folder of slides or a manifest.")
    return [single for file in images for single in _singles([anchored(with_choices(file, choices))])]


def _from_manifest(path: Path | str, folder: Path | str | None, column: str) -> list[CohortItem]:
    rows = [row for row in read_manifest(path, (column,), folder) if row.get(column)]
    if not rows:
        raise InputError(f"{path}: its {column} column is empty; write the path of an image in each row.")
    found = check_each(rows, lambda row: _singles(row.paths(column)))
    items = [CohortItem(row, paths, stem_of(paths[0])) for row, each in zip(rows, found, strict=True) for paths in each]
    ids = [
        row.get("id") and row.get("id") + f"_{number}" * (len(each) > 1)
        for row, each in zip(rows, found, strict=True)
        for number in range(len(each))
    ]
    if _clashes(items) and all(text and text == Path(text).name and text[0] != "." for text in ids):
        return [item._replace(name=text) for item, text in zip(items, ids, strict=True)]
    return items


def _clashes(items: Sequence[CohortItem]) -> list[list[CohortItem]]:
    by_name = defaultdict(list)
    for item in items:
        by_name[item.name.casefold()].append(item)  # Some file systems ignore letter case.
    return [group for group in by_name.values() if len(group) > 1]


def list_inputs(
    source: Path | str,
    dataset_dir: Path | str | None = None,
    column: str = "input",
    skip: str | Sequence[str] = ".stained",
) -> list[CohortItem]:
    """The inputs that ``source`` names. Inputs that would share a result's name are refused.

    Args:
        source: an image, channel files joined by ``|``, a folder of images, or a manifest.
            Where a manifest's file names repeat, its ``id`` column names the results.
        dataset_dir: what a manifest's paths are relative to; by default its own folder.
        column: the manifest's column of images.
        skip: a folder's files whose NAME ends so are earlier results, and are passed over; empty for none.
    """
    if is_table(source):
        items = _from_manifest(source, dataset_dir, column)
    else:
        found = images_named(source, skip)
        folder = split_choices(source)[0]
        table = str(folder) if len(found) > 1 or (folder.is_dir() and not is_slide_folder(folder)) else ""
        rows = together(Row({}, str(paths[0]), Path(), table=table, files=paths) for paths in found)
        items = [CohortItem(row, row.files, stem_of(row.files[0])) for row in rows]
    if clashes := _clashes(items):
        raise InputError(
            "\n".join(
                f"{' and '.join(str(item.paths[0]) for item in group)}: would share the result name "
                f"{group[0].name!r}; rename one, or list them in a manifest with an id column."
                for group in clashes
            )
        )
    return items
