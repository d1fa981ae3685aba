"""Which rows of a manifest a model is scored on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from monai_vstain.data.anonymity import KnownPatients
from monai_vstain.data.manifest import Row, check_each, notes_of, read_manifest
from monai_vstain.data.records import image_digest
from monai_vstain.data.splits import refuse_group_leaks
from monai_vstain.data.targets import read_pairs
from monai_vstain.utils import InputError


class HeldOutRows:
    """The ``test`` rows of a manifest, else its ``val`` rows, else all that a model was not trained on.

    Args:
        manifest: a CSV.
        trained_on: the model's record of its ``train`` and ``val`` rows.
        dataset_dir: what the manifest's paths are relative to; by default its own folder.
        columns: the file columns that it must have, the main image first.

    Attributes:
        rows: those to score.
        which: ``test``, ``val`` or ``untrained``.
        notes: what a reader of the scores should know.
    """

    def __init__(
        self,
        manifest: Path | str,
        trained_on: Sequence[Mapping[str, str]],
        dataset_dir: Path | str | None = None,
        columns: Sequence[str] = ("input", "target"),
    ) -> None:
        self.manifest, self.columns = Path(manifest), columns
        rows = self._read(dataset_dir)
        splits = check_each(rows, lambda row: row.split)
        refuse_group_leaks(rows, splits)
        self.which = next((split for split in ("test", "val") if split in splits), "untrained")
        rows = [row for row, split in zip(rows, splits, strict=True) if self.which in (split, "untrained")]

        seen = {entry["digest"]: entry["split"] for entry in sorted(trained_on, key=lambda e: e["split"] == "train")}
        used = check_each(rows, lambda row: seen.get(image_digest(row)))
        if self.which == "test" and "train" in used:
            raise InputError(
                f"{rows[used.index('train')].where}: the model was trained on this test row's image; "
                "take such rows out of the test split."
            )
        self.rows: list[Row] = [row for row, use in zip(rows, used, strict=True) if use != "train"]
        if not self.rows:
            raise InputError(f"{manifest}: the model was trained on every row to score; add rows that it never saw.")

        self.notes = notes_of(self.rows)
        if "train" in used:
            self.notes.append(f"Rows left out because the model was trained on them: {used.count('train')}.")
        if "val" in used:
            self.notes.append(f"{used.count('val')} of these rows chose the model, so their scores are a little high.")
        if shared := KnownPatients(entry for entry in trained_on if entry["split"] == "train").among(self.rows):
            self.notes.append(
                f"The model was trained on the same groups ({', '.join(shared)}); new ones will score lower."
            )

    def _read(self, dataset_dir: Path | str | None) -> list[Row]:
        if tuple(self.columns) == ("input", "target"):
            return read_pairs(self.manifest, dataset_dir)
        return read_manifest(self.manifest, self.columns, dataset_dir)
