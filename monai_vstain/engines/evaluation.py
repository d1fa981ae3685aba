"""Scoring a finished model on the held-out rows of a manifest."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from monai_vstain.data import HeldOutRows, Pair, Row, Section, check_each, make_pair, open_target, scalings_by_slide
from monai_vstain.data.targets import refuse_other_kind, rows_with
from monai_vstain.engines.fields import Field, list_fields
from monai_vstain.models import StainModel
from monai_vstain.transforms import ScaleChannels, tissue_moments
from monai_vstain.utils import InputError


def held_out_fields(
    held_out: HeldOutRows,
    model: StainModel,
    mpp: float | None = None,
    channels: Sequence[int | str] | None = None,
    field_size: int = 2048,
) -> list[Field]:
    """The fields of those rows, opened and masked just as ``model`` would for inference. All bad rows are listed."""

    rows, targets = held_out.rows, model.targets
    if "target" in rows[0].values:
        targets = [replace(model.target, name="")]
    elif not model.targets[0].name:
        raise InputError(f"{held_out.manifest}: has no column target, which this model's stain needs; rename one.")
    if not (rows := rows_with(rows, targets)):
        columns = " or ".join(target.column for target in targets)
        raise InputError(f"{held_out.manifest}: none of its {held_out.which} rows has {columns}; add some.")
    for target in targets:
        refuse_other_kind(rows, target)

    def open_pair(row: Row) -> Pair:
        with model.open(row.paths("input"), row.mpp_or(mpp), channels) as stored, ExitStack() as opened:
            reals = {
                own.name: opened.enter_context(open_target(row, stored, target))
                for own, target in zip(model.targets, targets, strict=True)
                if row.get(target.column)
            }
            on_grid, mask = model.locate_tissue(stored)
            return make_pair(row, stored.shape, on_grid, reals, mask)

    pairs = check_each(rows, open_pair)
    return list_fields(pairs, held_out_scalings(pairs, model), field_size)


def held_out_scalings(sections: Sequence[Section], model: StainModel) -> Sequence[ScaleChannels | None]:
    """Each section's scaling, pooled by ``slide``, if the model scales by slide."""
    if model.facts.scaling != "slide":
        return [None] * len(sections)
    moments = []
    for section in sections:
        with section.input:
            moments.append(tissue_moments(section.input, section.mask))
    return scalings_by_slide([section.row for section in sections], moments)
