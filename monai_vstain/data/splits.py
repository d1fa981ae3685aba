"""Which rows train, which validate, and which are held out."""

from __future__ import annotations

import math
from collections.abc import Sequence

from monai_vstain.data.manifest import Row, check_each
from monai_vstain.utils import InputError, digest_values

_VAL_SHARE = 0.1


def group_keys(rows: Sequence[Row], group_by: str | None) -> list[str]:
    """What keeps rows together: ``group`` or ``patient``, another column, or ``row`` for nothing. Empty if unknown."""
    if group_by == "row":
        return [row.get(row.image_column) for row in rows]
    if group_by is None:
        return [row.group.casefold() for row in rows]
    column = find_column(rows, group_by, "--group_by")
    return [row.get(column).casefold() for row in rows]


def find_column(rows: Sequence[Row], name: str, option: str) -> str:
    """The column that an option names, in any letter case."""
    for column in rows[0].values:
        if column.casefold() == name.casefold():
            return column
    raise InputError(f"{option} {name}: the manifest has no such column; choose from {', '.join(rows[0].values)}.")


def refuse_leaks(rows: Sequence[Row], splits: Sequence[str], keys: Sequence[str], what: str) -> None:
    """Refuse a ``test`` row that shares a non-empty key with a ``train`` row."""
    trained = {key: row for row, split, key in zip(rows, splits, keys, strict=True) if split == "train" and key}
    leaks = {key: row for row, split, key in zip(rows, splits, keys, strict=True) if split == "test" and key in trained}
    if leaks:
        raise InputError(
            "\n".join(
                f"{row.where}: this test row has the same {what.format(row=row)} as a train row "
                f"({trained[key].where}); keep each on one side of the split."
                for key, row in leaks.items()
            )
        )


def _hold_out(keys: Sequence[str], seed: int) -> set[str]:
    """A tenth of the distinct keys, whatever their order."""
    distinct = sorted(set(keys), key=lambda key: digest_values(seed, key))
    return set(distinct[: math.ceil(len(distinct) * _VAL_SHARE)]) if len(distinct) > 1 else set()


def assign_splits(rows: Sequence[Row], group_by: str | None = None, seed: int = 0) -> list[str]:
    """``train``, ``val`` or ``test`` for each row.

    The ``split`` column holds where there is one. Without ``val`` rows, a tenth of the training groups validate;
    where the training rows are all of one group, a tenth of those rows do.
    """
    keys, given = group_keys(rows, group_by), any(row.get("split") for row in rows)
    manifest = rows[0].where.rpartition(", line")[0]
    if not given and not any(keys):
        raise InputError(
            f"{manifest}: has neither a group nor a split column; add the patient of each row as 'group', "
            "or pass --group_by row if the rows are independent."
        )
    key_of = {row.where: key for row, key in zip(rows, keys, strict=True)}

    def split_of(row: Row) -> str:
        if not (row.split if given else key_of[row.where]):
            raise InputError(f"its {'split' if given else 'group'} is empty, unlike other rows'; fill it in.")
        return row.split or "train"

    splits = check_each(rows, split_of)
    refuse_leaks(rows, splits, group_keys(rows, None), "group, {row.group!r},")
    if group_by:
        refuse_leaks(rows, splits, keys, "value in the --group_by column")
    train = [index for index, split in enumerate(splits) if split == "train"]
    if not train:
        raise InputError(f"{manifest}: has no train rows; write 'train' in the split column of some.")
    if "val" not in splits:
        several = len({keys[index] for index in train}) > 1
        labels = [keys[index] if several and keys[index] else rows[index].id for index in train]
        held = _hold_out(labels, seed)
        for index, label in zip(train, labels, strict=True):
            splits[index] = "val" if label in held else "train"
    return splits


def assign_folds(rows: Sequence[Row], folds: int, group_by: str | None = None, seed: int = 0) -> list[int]:
    """A fold from 0 for each row: by the ``fold`` column where there is one, else by dealing out the groups."""
    given = [row.get("fold") for row in rows]
    keys = [key or row.id for row, key in zip(rows, group_keys(rows, group_by), strict=True)]
    manifest = rows[0].where.rpartition(", line")[0]
    if any(given):
        if not all(given) or len(set(given)) != folds:
            raise InputError(f"{manifest}: its fold column must give every row one of {folds} values; set --folds.")
        if len(set(zip(keys, given, strict=True))) > len(set(keys)):
            raise InputError(f"{manifest}: a group lies in two folds; keep each group in one.")
        return [sorted(set(given)).index(fold) for fold in given]
    distinct = sorted(set(keys), key=lambda key: digest_values(seed, key))
    if len(distinct) < folds:
        raise InputError(f"{manifest}: has {len(distinct)} groups for {folds} folds; add groups, or lower --folds.")
    fold_of = {key: index % folds for index, key in enumerate(distinct)}
    return [fold_of[key] for key in keys]
