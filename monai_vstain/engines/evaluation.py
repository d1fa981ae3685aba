"""Scoring a finished model on the held-out rows of a manifest."""

from __future__ import annotations

from collections.abc import Sequence

from monai_vstain.data import HeldOutRows, Pair, Row, Section, check_each, make_pair, open_target, scalings_by_slide
from monai_vstain.engines.fields import Field, list_fields
from monai_vstain.models import StainModel
from monai_vstain.transforms import ScaleChannels, tissue_moments


def held_out_fields(
    held_out: HeldOutRows,
    model: StainModel,
    mpp: float | None = None,
    channels: Sequence[int | str] | None = None,
    field_size: int = 2048,
) -> list[Field]:
    """The fields of those rows, opened and masked just as ``model`` would for inference. All bad rows are listed."""

    def open_pair(row: Row) -> Pair:
        with model.open(row.paths("input"), row.mpp_or(mpp), channels) as stored, open_target(row, stored) as target:
            on_grid, mask = model.locate_tissue(stored)
            return make_pair(row, stored.shape, on_grid, target, mask)

    pairs = check_each(held_out.rows, open_pair)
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
