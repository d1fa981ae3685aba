"""Which rows train, which validate, and which are held out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from monai_vstain.data.manifest import Row, check_each
from monai_vstain.utils import InputError, digest_values

_VAL_SHARE = 0.1
_INNER_PARTS = 5


def _linked(rows: Sequence[Row], but: str = "") -> list[str]:
    """One key for rows that share a group, a patient or a slide, also by way of other rows; empty without any."""
    from scipy.cluster.hierarchy import DisjointSet

    ties = [[(column, name.casefold()) for column, name in row.ties.items() if column != but] for row in rows]
    sets = DisjointSet(tie for each in ties for tie in each)
    for each in ties:
        for tie in each[1:]:
            sets.merge(each[0], tie)
    names = defaultdict(list)
    for row, each in zip(rows, ties, strict=True):
        if each:
            group = (row.patient if but else row.group).casefold()
            names[sets[each[0]]].append((not group, group or "=".join(each[0])))
    keys = {root: min(found)[1] for root, found in names.items()}
    return [keys[sets[each[0]]] if each else "" for each in ties]


def _ties_by_column(rows: Sequence[Row]) -> dict[str, list[str]]:
    ties = [row.ties for row in rows]
    return {column: [each.get(column, "") for each in ties] for column in dict.fromkeys(chain.from_iterable(ties))}


def shared_ties(rows: Sequence[Row], others: Sequence[Row]) -> list[str]:
    """The groups, patients and slides of ``others`` that are in ``rows`` too."""
    known = {(column, name.casefold()) for row in rows for column, name in row.ties.items()}
    return sorted({name for row in others for column, name in row.ties.items() if (column, name.casefold()) in known})


def group_keys(rows: Sequence[Row], group_by: str | None) -> list[str]:
    """What keeps rows together: group, patient and slide; another column; or ``row`` for nothing. Empty if unknown."""
    if group_by == "row":
        return [row.get(row.image_column) for row in rows]
    if group_by is None:
        return _linked(rows)
    column = find_column(rows, group_by, "--group_by")
    return [row.name_in(column).casefold() for row in rows]


def find_column(rows: Sequence[Row], name: str, option: str) -> str:
    """The column that an option names, in any letter case."""
    for column in rows[0].values:
        if column.casefold() == name.casefold():
            return column
    raise InputError(f"{option} {name}: the manifest has no such column; choose from {', '.join(rows[0].values)}.")


def refuse_leaks(rows: Sequence[Row], splits: Sequence[str], keys: Sequence[str], what: str) -> None:
    """Refuse a ``test`` row that shares a non-empty key with a ``train`` row. ``{}`` in ``what`` is that key."""
    sides = list(zip(rows, splits, keys, strict=True))
    trained = {key.casefold(): row for row, split, key in sides if split == "train" and key}
    leaks = {key: row for row, split, key in sides if split == "test" and key.casefold() in trained}
    if leaks:
        raise InputError(
            "\n".join(
                f"{row.where}: this test row has the same {what.replace('{}', repr(key))} as a train row "
                f"({trained[key.casefold()].where}); keep each on one side of the split."
                for key, row in leaks.items()
            )
        )


def refuse_group_leaks(rows: Sequence[Row], splits: Sequence[str]) -> None:
    """Refuse a group, patient or slide that is in both ``test`` and ``train``."""
    for column, names in _ties_by_column(rows).items():
        refuse_leaks(rows, splits, names, f"{column}, {{}},")


def _hold_out(keys: Sequence[str], seed: int, strata: Sequence[set[str]] = ()) -> set[str]:
    """A tenth of the distinct keys, whatever their order: at least one of each stratum, and never all of one."""
    distinct = sorted(set(keys), key=lambda key: digest_values(seed, key))
    held: set[str] = set()
    for key in distinct:
        own = [each for each in strata if key in each]
        wanted = len(held) < len(distinct) * _VAL_SHARE or any(not each & held for each in own)
        if wanted and len(distinct) > 1 and not any(each <= held | {key} for each in own):
            held.add(key)
    return held


def assign_splits(
    rows: Sequence[Row], group_by: str | None = None, seed: int = 0, columns: Sequence[str] = ()
) -> list[str]:
    """``train``, ``val`` or ``test`` for each row.

    The ``split`` column holds where there is one. Without ``val`` rows, a tenth of the training groups validate;
    where the training rows are all of one group, a tenth of those rows do. Each of ``columns`` is then filled
    in on both sides, if that can be.
    """
    keys, given = group_keys(rows, group_by), any(row.get("split") for row in rows)
    manifest = rows[0].table
    if not given and not any(keys):
        raise InputError(
            f"{manifest}: has neither a group nor a split column; add the patient of each row as 'group' "
            "(for folders, a subfolder for each patient), or pass --group_by row if the rows are independent."
        )
    key_of = {row.where: key for row, key in zip(rows, keys, strict=True)}

    def split_of(row: Row) -> str:
        if not (row.split if given else key_of[row.where]):
            raise InputError(f"its {'split' if given else 'group'} is empty, unlike other rows'; fill it in.")
        return row.split or "train"

    splits = check_each(rows, split_of)
    refuse_group_leaks(rows, splits)
    if group_by:
        refuse_leaks(rows, splits, keys, "value in the --group_by column")
    train = [index for index, split in enumerate(splits) if split == "train"]
    if not train:
        raise InputError(f"{manifest}: has no train rows; write 'train' in the split column of some.")
    if "val" not in splits:
        if (
            not group_by and len({keys[index] for index in train}) == 1
        ):  # Groups that cut across patients link them all.
            keys = _linked(rows, but="group")
        several = len({keys[index] for index in train}) > 1
        labels = [keys[index] if several and keys[index] else rows[index].id for index in train]
        strata = [{label for n, label in zip(train, labels, strict=True) if rows[n].get(column)} for column in columns]
        held = _hold_out(labels, seed, strata)
        for index, label in zip(train, labels, strict=True):
            splits[index] = "val" if label in held else "train"
    return splits


def _deal(counts: Mapping[str, np.ndarray], parts: int, seed: int) -> dict[str, int]:
    """A part for each key. The largest go first, each to the part that has least of its classes so far."""
    total = np.maximum(np.sum(list(counts.values()), axis=0), 1)
    held, members, part_of = np.zeros((parts, len(total))), [0] * parts, {}
    for key in sorted(counts, key=lambda key: (-(counts[key] / total).sum(), digest_values(seed, key))):
        crowding = held @ (counts[key] / total)
        part = part_of[key] = min(zip(crowding, members, range(parts), strict=True))[2]
        held[part] += counts[key] / total
        members[part] += 1
    return part_of


def _by_key(keys: Sequence[str], counts: np.ndarray) -> dict[str, np.ndarray]:
    sums: dict[str, np.ndarray] = {}
    for key, count in zip(keys, counts, strict=True):
        sums[key] = sums.get(key, 0) + count
    return sums


def _refuse_straddling(rows: Sequence[Row], keys: Sequence[str], folds: Sequence[int], what: str, mend: str) -> None:
    first: dict[str, tuple[Row, int]] = {}
    for row, key, fold in zip(rows, keys, folds, strict=True):
        other, its_fold = first.setdefault(key.casefold(), (row, fold))
        if key and its_fold != fold:
            named = what.replace("{}", repr(key))
            raise InputError(f"{row.where}: its {named} lies in two folds (see {other.where}); {mend}.")


def assign_folds(
    rows: Sequence[Row],
    folds: int,
    group_by: str | None = None,
    seed: int = 0,
    counts: np.ndarray | None = None,
    digests: Sequence[str] | None = None,
) -> list[int]:
    """A fold from 0 for each row: by the ``fold`` column where there is one, else by dealing out the groups.

    Args:
        rows: of a manifest.
        folds: how many.
        group_by: the column that keeps rows together, or ``row``; by default their group, patient and slide.
        seed: of the deal.
        counts: (rows, classes), each row's tiles of each class. The deal spreads every class evenly.
        digests: of each row's image. One image in two folds is refused.
    """
    given = [row.get("fold") for row in rows]
    keys = [key or row.id for row, key in zip(rows, group_keys(rows, group_by), strict=True)]
    manifest = rows[0].table
    if any(given):
        names = sorted(set(given), key=lambda name: (len(name), name))
        if not all(given) or len(names) != folds:
            mend = "set --folds" if all(given) else "fill it in"
            raise InputError(f"{manifest}: its fold column must give every row one of {folds} values; {mend}.")
        held, mend = [names.index(name) for name in given], "keep each group in one"
    elif len(set(keys)) < folds:
        raise InputError(f"{manifest}: has {len(set(keys))} groups for {folds} folds; add groups, or lower --folds.")
    else:
        sizes = {key: np.ones(1) for key in keys} if counts is None else _by_key(keys, counts)
        fold_of = _deal(sizes, folds, seed)
        held, mend = [fold_of[key] for key in keys], "leave --group_by out"
    for column, cells in _ties_by_column(rows).items():
        _refuse_straddling(rows, cells, held, f"{column}, {{}},", mend)
    _refuse_straddling(rows, keys, held, "group", mend)
    _refuse_straddling(rows, digests or [""] * len(rows), held, "image", "list each image under one patient")
    return held


def inner_split(keys: Sequence[str], counts: np.ndarray, seed: int = 0) -> np.ndarray:
    """Which rows validate while the others train: whole groups, a fifth of them or enough to hold every class.

    Every class stays in training. Where no groups can be spared on those terms, no row validates.

    Args:
        keys: each row's group.
        counts: (rows, classes), each row's tiles of each class.
        seed: of the deal.
    """
    by_key = _by_key(keys, counts)
    chosen, most = np.zeros(len(keys), bool), 0
    for parts in range(min(_INNER_PARTS, len(by_key)), 1, -1):
        part_of = _deal(by_key, parts, seed)
        options = [np.array([part_of[key] == part for key in keys]) for part in range(parts)]
        for held in sorted(options, key=lambda held: counts[held].sum()):
            if counts[~held].sum(axis=0).all() and (classes := int(counts[held].any(axis=0).sum())) > most:
                chosen, most = held, classes
    return chosen
