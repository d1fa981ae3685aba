"""A manifest whose ``input`` and ``target`` columns are two independent lists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from monai_vstain.data.held_out import HeldOutRows
from monai_vstain.data.manifest import Row, read_manifest
from monai_vstain.slides import Slide, at_pixel_size, open_slide
from monai_vstain.transforms import check_stain
from monai_vstain.utils import InputError


def _stain_of(row: Row) -> Row:
    """Beside an input, ``mpp`` and ``regions`` belong to that input."""
    own = {"mpp": "", "regions": ""} if row.get("input") else {}
    stated = {"mpp": row.get("target_mpp")} if row.get("target_mpp") else {}
    return replace(row, values=row.values | own | stated, image_column="target")


def read_lists(manifest: Path | str, dataset_dir: Path | str | None = None) -> tuple[list[Row], list[Row]]:
    """The rows that name an input, and those that name a stain, each with that as its main image."""
    rows = read_manifest(manifest, ("input", "target"), dataset_dir, matched=False)
    for column in ("input", "target"):
        if not any(row.get(column) for row in rows):
            raise InputError(f"{manifest}: its {column} column is empty; list label-free images and real stains.")
    return [row for row in rows if row.get("input")], [_stain_of(row) for row in rows if row.get("target")]


def open_stain(row: Row, model_mpp: float | None, target_mpp: float | None = None) -> tuple[Slide, Slide]:
    """A row's real stain as stored, and at the pixel size of the inputs."""
    stored = check_stain(open_slide(row.paths("target"), row.mpp or target_mpp))
    if stored.provenance:
        raise InputError(f"{stored.name}: is itself a generated image; give a real stain.")
    if model_mpp and not stored.mpp:
        raise InputError(
            f"{stored.name}: has no pixel size, and must be brought to the inputs' {model_mpp:.4g} µm/px; "
            "give it by --target_mpp, or in a target_mpp column."
        )
    return stored, at_pixel_size(stored, model_mpp)


class HeldOutLists(HeldOutRows):
    """The held-out rows of two independent lists.

    Attributes:
        inputs: the label-free images to stain.
        stains: the real stains to compare them with; all of the manifest's where none is held out.
    """

    def __init__(
        self, manifest: Path | str, trained_on: Sequence[Mapping[str, str]], dataset_dir: Path | str | None = None
    ) -> None:
        super().__init__(manifest, trained_on, dataset_dir)
        self.inputs, self.stains = ([r for r in self.rows if r.image_column == c] for c in ("input", "target"))
        if not self.inputs:
            raise InputError(f"{manifest}: its {self.which} rows hold no input that the model never saw; add some.")
        if not self.stains:
            self.stains = self._all_stains
            self.rows += self.stains
            self.notes.append("No real stain is held out, so the distances are to stains that the model learned from.")

    def _read(self, dataset_dir: Path | str | None) -> list[Row]:
        inputs, self._all_stains = read_lists(self.manifest, dataset_dir)
        return inputs + self._all_stains
