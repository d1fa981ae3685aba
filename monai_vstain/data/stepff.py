"""StepFF's data: the rows of a classifier's manifest, and its training patches."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose
from torch.utils.data import Dataset

from monai_vstain.data.anonymity import KnownPatients
from monai_vstain.data.augmenting import Augmentation, augment, draw_seed
from monai_vstain.data.classes import Classes
from monai_vstain.data.held_out import HeldOutRows
from monai_vstain.data.manifest import Row, check_each, read_manifest
from monai_vstain.data.records import image_digest
from monai_vstain.data.splits import find_column, group_keys, refuse_group_leaks, refuse_leaks
from monai_vstain.data.tables import MissingColumns
from monai_vstain.data.tiles import Case, labels_of
from monai_vstain.transforms import RandFlipTurnd, RandSourceJitterd, unit_range
from monai_vstain.utils import InputError


def read_class_rows(manifest: Path | str, dataset_dir: Path | str | None = None) -> list[Row]:
    """A manifest whose main image is ``input``, or else ``image``."""
    for column in ("input", "image"):
        try:
            rows = read_manifest(manifest, (column,), dataset_dir)
        except MissingColumns:
            continue
        if any(row.get(column) for row in rows):
            return rows
    raise InputError(f"{manifest}: names no images; add an input column (label-free), an image column (H&E), or both.")


def reader_columns(rows: Sequence[Row], readers: Sequence[str] | None, classes: Classes) -> list[str]:
    """The columns that ``readers`` name. Each of their cells must hold a class, or nothing."""
    columns = list(dict.fromkeys(find_column(rows, name, "--readers") for name in readers or ()))
    check_each(rows, lambda row: [classes.number(row.get(column), column) for column in columns if row.get(column)])
    return columns


def rows_to_learn_from(rows: Sequence[Row], group_by: str | None) -> tuple[list[Row], Classes]:
    """The rows that are not ``test`` rows, and their classes. No image is opened, so mistakes show at once."""
    if not any(keys := group_keys(rows, group_by)):
        raise InputError(
            f"{rows[0].table}: does not say which rows come from one patient; add the patient of each row as 'group', "
            "or pass --group_by row if the rows are independent."
        )
    key_of, has_splits = dict(zip((row.where for row in rows), keys, strict=True)), any(r.get("split") for r in rows)

    def side_of(row: Row) -> str:
        if not key_of[row.where] or (has_splits and not row.split):
            raise InputError(
                f"its {'split' if key_of[row.where] else 'group'} is empty, unlike other rows'; fill it in."
            )
        return "test" if row.split == "test" else "train"

    sides = check_each(rows, side_of)
    refuse_group_leaks(rows, sides)
    refuse_leaks(rows, sides, keys, "value in the --group_by column")
    used = [row for row, side in zip(rows, sides, strict=True) if side == "train"]
    labels = [label for named in check_each(used, labels_of) for label in named]
    classes = Classes.among(labels, rows[0].table)
    refuse_leaks(rows, sides, check_each(rows, image_digest), "image")
    return used, classes


class OutOfFoldRows(HeldOutRows):
    """:class:`HeldOutRows` for a model with one network per fold, which can also score the rows that it learned from.

    Those are scored where the manifest holds no others. A row of a patient that the model knows goes to the one
    network that never saw that patient.

    Args:
        manifest: a table with labels.
        trained_on: the model's record; its entries have a ``fold`` unless it has only one network.
        dataset_dir: what the manifest's paths are relative to.
        columns: the image columns that the model needs.
    """

    def __init__(
        self,
        manifest: Path | str,
        trained_on: Sequence[Mapping[str, str]],
        dataset_dir: Path | str | None = None,
        columns: Sequence[str] = ("input",),
    ) -> None:
        folded = [entry for entry in trained_on if "fold" in entry]
        self._by_image = {entry["digest"]: int(entry["fold"]) for entry in folded}
        self._patients = KnownPatients(folded)
        super().__init__(manifest, [entry for entry in trained_on if "fold" not in entry], dataset_dir, columns)
        self.columns = tuple(dict.fromkeys([*columns, "image"]))
        new = [row for row in self.rows if image_digest(row) not in self._by_image]
        if self.which == "test" and len(new) < len(self.rows):
            old = next(row for row in self.rows if row not in new)
            raise InputError(f"{old.where}: the model was trained on this test row's image; take it out of the split.")
        if not new:
            self.which = "out-of-fold"
            return
        if left_out := len(self.rows) - len(new):
            self.notes.append(f"Rows left out because the model was trained on them: {left_out}.")
        self.rows = new
        if known := sorted({row.group for row in new if self.fold_of(row) is not None}):
            self.notes.append(
                f"The model knows some of these groups ({', '.join(known)}), so each of them is scored by the one "
                "network that never saw it."
            )

    def fold_of(self, row: Row) -> int | None:
        """The network that may score ``row``; None if all may."""
        entry = self._patients.entry_of(row.patient) or self._patients.entry_of(row.group)
        return self._by_image.get(image_digest(row), int(entry["fold"]) if entry else None)


class _Pool:
    """The tiles that one network learns from, with the chance of each."""

    def __init__(self, cases: Sequence[Case], balance: bool) -> None:
        self.tiles = [(case, index) for case in cases for index in range(len(case.tiles))]
        keys = [(case.row.group.casefold() or case.row.where, int(case.labels[n])) for case, n in self.tiles]
        weights, sizes, labels = np.ones(len(keys)), Counter(keys), [label for _, label in keys]
        if balance:
            weights = np.array([sizes[key] ** -0.5 for key in keys])
            weights /= np.bincount(labels, weights)[labels]
        self._bounds = np.cumsum(weights)

    def draw(self, random: np.random.Generator) -> tuple[Case, int]:
        return self.tiles[np.searchsorted(self._bounds, random.random() * self._bounds[-1])]


class ClassPatches(Dataset):
    """An endless dataset with one patch per fold. Arms of the same images see the same patch.

    An item has (folds, C, P, P) pixels for each source, ``features`` (folds, F) and ``label`` (folds,). Real H&E that
    only its own arm uses is drawn apart, with ``real_label``, since not every row need have it.

    Args:
        folds: for each, the cases to learn from.
        stored: from a case to its tiles' records, as ``TileCache`` keeps them.
        sources: those of the full model.
        real_apart: also draw real H&E.
        patch_size: P, cut from anywhere in the stored tile; by default all of it.
        turns: with ``jitter``, a short form of ``augmentation``: flips, and if true quarter turns too.
        jitter: a random array transform of H&E. With it, label-free gain varies by a tenth.
        balance: draw every class equally often, and within it each patient by the root of their number of tiles.
        seed: with the index, fixes a patch.
        augmentation: gets each source in turn as ``image``, with the same random draws, its class as ``label``, and
            ``stained``.
    """

    def __init__(
        self,
        folds: Sequence[Sequence[Case]],
        stored: Callable[[Case], np.ndarray],
        sources: Sequence[str],
        real_apart: bool = False,
        patch_size: int | None = None,
        turns: bool | None = None,
        jitter: Any = None,
        balance: bool = False,
        seed: int = 0,
        augmentation: Augmentation = None,
    ) -> None:
        if turns is not None:
            augmentation = Compose(
                [RandFlipTurnd("image", turns), *[RandSourceJitterd("image", jitter)] * bool(jitter)]
            )
        self.stored, self.sources, self.patch_size = stored, sources, patch_size
        self.augmentation, self.seed = augmentation, seed
        self._pools = [_Pool(cases, balance) for cases in folds]
        with_real = [[case for case in cases if "real" in case.sources] for cases in folds if real_apart]
        self._real_pools = [_Pool(cases, balance) for cases in with_real]

    def __len__(self) -> int:
        return sys.maxsize

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        random = np.random.default_rng([self.seed, index])
        item = self._draw(self._pools, self.sources, random)
        if self._real_pools:
            real = self._draw(self._real_pools, ["real"], random)
            item |= {"real": real["real"], "real_label": real["label"]}
        return item

    def _draw(self, pools: Sequence[_Pool], sources: Sequence[str], random: Any) -> dict[str, torch.Tensor]:
        patches = [self._cut(*pool.draw(random), sources, random) for pool in pools]
        return {key: torch.stack([patch[key] for patch in patches]) for key in patches[0]}

    def _cut(self, case: Case, index: int, sources: Sequence[str], random: Any) -> Mapping[str, torch.Tensor]:
        record = self.stored(case)[index]
        side = record[sources[0]].shape[-1]
        size = min(self.patch_size or side, side)
        top, left = random.integers(side - size + 1, size=2)
        seed = draw_seed(random)
        patch = {"features": torch.tensor(record["features"].tolist()), "label": torch.tensor(case.labels[index])}
        for source in sources:
            image = torch.from_numpy(unit_range(record[source][:, top : top + size, left : left + size]))
            about = {"label": patch["label"], "stained": torch.tensor(source != "label_free")}
            patch[source] = augment(self.augmentation, seed, image=image, **about)["image"]
        return patch
