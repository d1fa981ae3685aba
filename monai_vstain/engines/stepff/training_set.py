"""A manifest of labelled images, checked and divided for a classifier."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.data import Case, Row
from monai_vstain.data.manifest import notes_of
from monai_vstain.data.records import image_digest, record_of, shared_group_notes
from monai_vstain.data.splits import assign_folds, group_keys, inner_split
from monai_vstain.data.stepff import read_class_rows, reader_columns, rows_to_learn_from
from monai_vstain.engines.stepff.chain import new_chain
from monai_vstain.engines.stepff.tile_reader import TileCache, TileReader
from monai_vstain.models.base import Channels
from monai_vstain.utils import InputError, digest_values

logger = logging.getLogger(__name__)
_FOLDS = 5


class ClassTrainingSet:
    """Checks every row that is not a ``test`` row, lays its tiles, and divides the patients.

    Each fold is scored by a network that learns from the other folds, but for some of their patients, who stop its
    training and set its temperature.

    Args:
        manifest: a table with ``input``, ``image`` or both, a ``label`` or ``regions``, and a ``group``.
        cache_dir: where the tiles' records are kept.
        dataset_dir: what the manifest's paths are relative to; by default its own folder.
        folds: by default those of a ``fold`` column, or five. With one, the ``val`` rows both choose and score.
        group_by: the column that keeps rows together, or ``row``.
        seed: of the folds that we make.
        arms: the ablations to train beside the full model, or ``all``.
        readers: the columns that hold readers' labels.
        mpp: the images' pixel size in µm, for rows without one in an ``mpp`` column.
        channels: picks and orders the label-free channels.
        reading: the other arguments of :func:`new_chain`.

    Attributes:
        train: for each fold, the cases to learn from.
        val: for each fold, the cases that choose and calibrate.
        scored: the cases of the report, each with its ``fold``.
        arms: the ``sources`` and ``features`` of each network, as ``StepFFEnsemble`` takes them.
        tiles: the cache.
    """

    def __init__(
        self,
        manifest: Path | str,
        cache_dir: Path | str,
        dataset_dir: Path | str | None = None,
        folds: int | None = None,
        group_by: str | None = None,
        seed: int = 0,
        arms: Sequence[str] | None = None,
        readers: Sequence[str] | None = None,
        mpp: float | None = None,
        channels: Channels = None,
        **reading: Any,
    ) -> None:
        rows, self.classes = rows_to_learn_from(read_class_rows(manifest, dataset_dir), group_by)
        self.readers = reader_columns(rows, readers, self.classes)
        self.folds = folds or len({row.get("fold") for row in rows} - {""}) or _FOLDS
        if self.folds > 1:
            assign_folds(rows, self.folds, group_by, seed)  # Its refusals need not wait for the images.
        self.chain = new_chain(rows, mpp=mpp, channels=channels, **reading)
        self.given_mpp, self.channels = mpp, channels
        self.mpp, self.arms = self.chain.mpp, self._arms(arms or (), rows)
        self.real_apart = "real" in self.arms and "real" not in self.chain.settings.sources
        reader = TileReader(rows, self.classes, self.chain, mpp, channels, self.real_apart)
        self.cases, self.tiles, self.notes = reader.cases, TileCache(reader, cache_dir), notes_of(rows) + reader.notes
        self._counts = np.array([np.bincount(case.labels, minlength=len(self.classes)) for case in self.cases])
        self._divide(group_by, seed)
        if self.chain.stainer and self.mpp and not self.chain.stainer.facts.mpp:
            self.notes.append(f"The stainer has no pixel size, and may not have learned at these {self.mpp:.3g} µm/px.")
        self._check_real(wanted=arms is not None and "all" not in [arm.casefold() for arm in arms])
        contents = [(self.tiles.paths[c.row.where].stem, c.labels.tolist(), c.row.values) for c in self.cases]
        record = [{key: e[key] for key in ("id", "group", "split", "digest", "fold") if key in e} for e in self.record]
        self.digest = digest_values(contents, self.classes, record)
        totals = ", ".join(
            f"{count} {name}" for name, count in zip(self.classes, self._counts.sum(axis=0), strict=True)
        )
        logger.info("Tiles of %d px in %d rows: %s.", self.chain.settings.field_size, len(self.cases), totals)
        if "label_free" in self.chain.settings.sources and self.chain.settings.features:
            logger.info("Label-free nuclei are taken to be %s (see --nuclei).", self.chain.settings.nuclei)

    def _arms(self, wanted: Sequence[str], rows: Sequence[Row]) -> dict[str, dict[str, Any]]:
        settings = self.chain.settings
        channels = {"label_free": len(settings.channel_names), "virtual": 3, "real": 3}

        def arm(sources: Sequence[str], features: int = 0) -> dict[str, Any]:
            return {"sources": {source: channels[source] for source in sources}, "features": features}

        alone = [*settings.sources, *["real"] * bool(self.chain.stainer and any(row.get("image") for row in rows))]
        known = {"full": arm(settings.sources, len(settings.features))} | {source: arm([source]) for source in alone}
        known |= {"both": arm(settings.sources)} if len(settings.sources) > 1 else {}
        known |= {"features": arm([], len(settings.features))} if settings.features else {}
        names = [name.casefold().replace("-", "_") for name in wanted]
        if unknown := [name for name in names if name not in (*known, "all")]:
            raise InputError(
                f"--arms {unknown[0]}: is not an arm for these images; choose from all, {', '.join(known)}."
            )
        chosen = {name: each for name, each in known.items() if {name, "all"} & {*names} and each != known["full"]}
        return {"full": known["full"], **chosen}

    def _divide(self, group_by: str | None, seed: int) -> None:
        rows = [case.row for case in self.cases]
        keys, held = np.array(group_keys(rows, group_by)), np.full(len(rows), -1)
        if self.folds > 1:
            images = [image_digest(row, regions=False) for row in rows]
            held = np.array(assign_folds(rows, self.folds, group_by, seed, self._counts, images))
        given = np.array([row.split == "val" and self.folds == 1 for row in rows])
        self.train: list[list[Case]] = []
        self.val: list[list[Case]] = []
        for fold in range(self.folds):
            rest, val = held != fold, given.copy()
            self._require_classes(rest & ~val, f"outside fold {fold}" if self.folds > 1 else "in its train rows")
            if not val.any():
                val[rest] = inner_split(keys[rest].tolist(), self._counts[rest], seed)
            self.train.append([self.cases[n] for n in np.flatnonzero(rest & ~val)])
            self.val.append([self.cases[n] for n in np.flatnonzero(val)] or self.train[-1])
            if not val.any():
                self.notes.append(f"Network {fold} had no patient to spare, and was chosen on its own training data.")
        splits = ["val" if held_out and self.folds == 1 else "train" for held_out in val]
        self.record, self.scored = record_of(rows, splits), self.cases if self.folds > 1 else self.val[0]
        if self.folds == 1:
            self.notes += shared_group_notes(rows, splits) if val.any() else []
            self.notes.append("With one fold, the scored rows also chose the model, so their scores are a little high.")
            return
        for case, entry, fold in zip(self.cases, self.record, held.tolist(), strict=True):
            case.fold, entry["fold"] = fold, str(fold)

    def _require_classes(self, chosen: np.ndarray, where: str) -> None:
        for name, count in zip(self.classes, self._counts[chosen].sum(axis=0), strict=True):
            if not count:
                raise InputError(
                    f"{self.cases[0].row.table}: has no tile of the class {name!r} {where} to learn from; each class "
                    "needs tissue from patients in two folds or more, so add some, or check the label's spelling."
                )

    def _check_real(self, wanted: bool) -> None:
        """Real H&E that only some rows have may be too little for an arm."""
        found = [{label for case in part if "real" in case.sources for label in case.labels} for part in self.train]
        if self.real_apart and min(map(len, found)) < len(self.classes):
            cause = "not every fold has real H&E of every class to learn from"
            if wanted:
                raise InputError(f"--arms real: {cause}; fill in more of the image column, or leave that arm out.")
            self.notes.append(f"There is no arm for real H&E: {cause}.")
            self.real_apart = False
            del self.arms["real"]

    @property
    def training_tiles(self) -> int:
        """How many a network learns from, on average."""
        return sum(len(case.tiles) for cases in self.train for case in cases) // self.folds
