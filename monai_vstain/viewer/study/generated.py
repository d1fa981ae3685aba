"""A study's generated images, made by a model from rows that it was not trained on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from monai_vstain.data import HeldOutRows, Row, open_target
from monai_vstain.models import StainModel, load_model
from monai_vstain.slides import Slide, SlideView
from monai_vstain.utils import InputError
from monai_vstain.viewer.study.fields import Field, field_of

Fields = dict[str, Field]


def _of_one_area(row: Row, real: Slide, generated: Slide) -> Fields:
    """Two slides of one area, so that the real one needs no pixel size of its own."""
    real = SlideView(real)
    if generated.mpp:
        rows, columns = np.multiply(generated.mpp, generated.shape) / real.shape
        real.mpp = float(rows), float(columns)
    return {"real": field_of(row, "real", real), "generated": field_of(row, "generated", generated)}


def _stained(model: StainModel, row: Row) -> Fields:
    with model.open(row.paths("input"), row.mpp) as source:
        return _of_one_area(row, open_target(row, source), model.stain(*model.locate_tissue(source)))


def held_out_fields(
    manifest: Path, dataset_dir: Path | None, name: Path | str, device: str | None
) -> tuple[list[Row], Callable[[Row], Fields], list[str]]:
    """The rows that ``vstain evaluate`` would score, what opens a row's two images, and notes for the report."""
    model = load_model(name, device)
    if not isinstance(model, StainModel):
        raise InputError(
            f"{name}: is a {model.facts.bundle} model, which makes no image; give one that stains or enlarges."
        )
    chosen = HeldOutRows(manifest, model.facts.trained_on, dataset_dir)
    note = (
        f"The model {model.facts.bundle} {model.id} generated the images, from {len(chosen.rows)} {chosen.which} rows."
    )
    return chosen.rows, functools.partial(_stained, model), [note, *chosen.notes]
