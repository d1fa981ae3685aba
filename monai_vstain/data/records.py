"""A model's record of the rows that it learned from, and the checks that go with making one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from monai_vstain.data.manifest import Row, check_each
from monai_vstain.data.splits import assign_splits, refuse_leaks, shared_ties
from monai_vstain.data.targets import target_columns
from monai_vstain.slides import open_slide
from monai_vstain.utils import digest_files
from monai_vstain.utils.choices import files_named, require_files, with_choices
from monai_vstain.utils.digests import digest_skipped

_T = TypeVar("_T")


def _regions(row: Row) -> Sequence[Path]:
    return require_files(row.paths("regions")) if row.get("regions") else ()


def pixels_digest(row: Row) -> str:
    """Identifies all that decides which values are read from a row's image, for resuming."""
    return digest_files([*row.paths(row.image_column), *_regions(row)])


def image_digest(row: Row, regions: bool = True) -> str:
    """Identifies the tissue of a row's image and regions, so that a model knows its training data anywhere.

    A flat field, the order of channel files and the spelling of choices do not count.
    """
    with open_slide(row.paths(row.image_column)) as slide:
        paths = slide.picked
    ordered = sorted(paths, key=lambda path: digest_files([path])) if len(paths) > 1 else paths
    return digest_files([*ordered, *(_regions(row) if regions else ())])


def all_of(*jobs: Callable[[], Any]) -> list[Any]:
    """What each job gives, or one error with the lines of all that fail."""
    return check_each(jobs, operator.call)


def checked_splits(
    rows: Sequence[Row], read: Callable[[Row], _T], group_by: str | None, seed: int, columns: Sequence[str] = ()
) -> tuple[list[str], list[_T]]:
    """Each row's split and ``read`` of it, or one error that lists everything wrong with either."""
    splits, results = all_of(lambda: assign_splits(rows, group_by, seed, columns), lambda: check_each(rows, read))
    return splits, results


def train_and_val(items: Sequence[_T | None], splits: Sequence[str]) -> tuple[list[_T], list[_T]]:
    """The items of the ``train`` rows and of the ``val`` rows. Without the latter, the former choose the model too."""
    train, val = ([item for item, on in zip(items, splits, strict=True) if item and on == s] for s in ("train", "val"))
    return train, val or train


def _file_name(row: Row) -> str:
    file, choices = files_named(row.paths(row.image_column)[0])[0]
    return str(with_choices(file.name, choices))


def _entry(row: Row, split: str, digest: str) -> dict[str, str]:
    columns = "input", *target_columns(row), "image", "instances"
    files = (path for column in columns if row.get(column) for path in row.paths(column))
    names = {"id": row.get("id") or _file_name(row), "group": row.group, "ties": "\n".join(row.ties.values())}
    return names | {"split": split, "digest": digest, "large_files": digest_skipped(files)}


def record_of(rows: Sequence[Row], splits: Sequence[str]) -> list[dict[str, str]]:
    """An entry for each ``train`` and ``val`` row. A test row that copies a train row is refused.

    The entries still hold names; :func:`monai_vstain.data.anonymity.without_names` gives what ``model.json`` stores.
    """
    digests = check_each(rows, image_digest)
    refuse_leaks(rows, splits, digests, "image")
    return [_entry(*each) for each in zip(rows, splits, digests, strict=True) if each[1] != "test"]


def shared_group_notes(rows: Sequence[Row], splits: Sequence[str]) -> list[str]:
    """What a reader should know where validation is not independent of training."""
    if "val" not in splits:
        return ["The manifest has one training row and no other, so the model was chosen on its own training data."]
    if shared := shared_ties(*train_and_val(rows, splits)):
        return [f"Validation and training share groups ({', '.join(shared)}), so new patients will score lower."]
    return []
