"""A manifest of labelled images, checked and divided for training."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_vstain.data.labelled import LabelledField, read_labelled
from monai_vstain.data.manifest import Row, check_each, notes_of, read_manifest
from monai_vstain.data.records import checked_splits, pixels_digest, record_of, shared_group_notes
from monai_vstain.data.splits import assign_folds
from monai_vstain.slides import at_pixel_size
from monai_vstain.utils import InputError, digest_files, digest_values


class NucleiTrainingSet:
    """Reads every ``train`` and ``val`` row into memory, and lists all bad rows at once.

    Args:
        manifest: a CSV with ``image`` and ``instances`` columns.
        dataset_dir: what its paths are relative to; by default its own folder.
        channels: picks the one channel to use, where images have several that are not RGB.
        mpp: the images' pixel size in µm, for rows without one in an ``mpp`` column.
        folds: with one, ``val`` rows validate. With more, ``train`` and ``val`` rows are divided by group, or by a
            ``fold`` column, and each fold validates the network that learns from the others.
        group_by: the column that keeps rows together in a split that we make, or ``row``.
        seed: of that split.
        finest_mpp: the model works at the images' median pixel size, but no finer than this.
        model_mpp: the pixel size of a model to go on from, in place of that rule.

    Attributes:
        train: for each fold, the fields to learn from.
        val: for each fold, the fields to validate on.
        mpp: the model's pixel size; None if the images have none.
        oversample: 2 where the labels are much finer than the model, whose maps then earn enlarging; else 1.
    """

    def __init__(
        self,
        manifest: Path | str,
        dataset_dir: Path | str | None = None,
        channels: Sequence[int | str] | None = None,
        mpp: float | None = None,
        folds: int = 1,
        group_by: str | None = None,
        seed: int = 0,
        finest_mpp: float = 0.0,
        model_mpp: float | None = None,
    ) -> None:
        rows = read_manifest(manifest, ("image", "instances"), dataset_dir)

        def read(row: Row) -> list[LabelledField]:
            return [] if row.split == "test" else read_labelled(row, mpp, channels)

        splits, parts = checked_splits(rows, read, group_by, seed)
        if folds > 1:
            splits = [split if split == "test" else "train" for split in splits]
        self.record = record_of(rows, splits)
        self.notes = notes_of(rows) + (shared_group_notes(rows, splits) if folds == 1 else [])
        used = [(row, part) for row, part, split in zip(rows, parts, splits, strict=True) if split != "test"]
        if folds > 1:
            held = assign_folds([row for row, _ in used], folds, group_by, seed)
        else:
            held = [0 if split == "val" else -1 for split in splits if split != "test"]
        fields = [(field, fold) for (_, part), fold in zip(used, held, strict=True) for field in part]
        self.train = [[field for field, fold in fields if fold != k] for k in range(folds)]
        self.val = [[field for field, fold in fields if fold == k] or self.train[k] for k in range(folds)]
        if not all(any(field.labels.any() for field in part) for part in (*self.train, *self.val)):
            raise InputError(f"{manifest}: its training or validation rows hold no nuclei; check the instances column.")

        sizes = [np.mean(field.image.mpp) for field, _ in fields if field.image.mpp]
        self.mpp = model_mpp or (max(float(np.median(sizes)), finest_mpp) if sizes else None)
        self.oversample = 2 if sizes and self.mpp and self.mpp > 1.5 * np.median(sizes) else 1
        check_each([field for field, _ in fields], lambda field: at_pixel_size(field.image, self.mpp))
        contents = [(pixels_digest(row), digest_files(row.paths("instances")), row.mpp) for row, _ in used]
        self.digest = digest_values(contents, held)
