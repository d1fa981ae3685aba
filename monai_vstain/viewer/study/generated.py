"""A study's generated images, made by a model from rows that it was not trained on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from monai_vstain.data import HeldOutRows, Row, open_target
from monai_vstain.data.msr import as_tensor, input_and_targets, open_scan_pair
from monai_vstain.models import MsrModel, StainModel
from monai_vstain.slides import ArraySlide, Slide, SlideView
from monai_vstain.utils import InputError
from monai_vstain.viewer.on_demand import load_generator
from monai_vstain.viewer.study.fields import Field, field_of

Fields = dict[str, Field]
_MAX_SIMULATED_PX = 8192


def _of_one_area(row: Row, real: Slide, generated: Slide) -> Fields:
    """Two slides of one area, so that the real one needs no pixel size of its own."""
    real = SlideView(real)
    if generated.mpp:
        rows, columns = np.multiply(generated.mpp, generated.shape) / real.shape
        real.mpp = float(rows), float(columns)
    return {"real": field_of(row, "real", real), "generated": field_of(row, "generated", generated)}


def _stained(model: StainModel, row: Row) -> Fields:
    with model.open(row.paths("input"), row.mpp) as source:
        return _of_one_area(
            row,
            open_target(row, source, None if "target" in row.values else model.target),
            model.stain(*model.locate_tissue(source)),
        )


def _enlarged(model: MsrModel, row: Row) -> Fields:
    """Without a real low-magnification scan, one is simulated as in training."""
    pair = open_scan_pair(row, model.facts.mpp)
    scan, real = pair.input, SlideView(pair.target)
    real.levels = [(scan.shape[0] * pair.scale, scan.shape[1] * pair.scale)]
    if not pair.real:
        if max(real.shape) > _MAX_SIMULATED_PX:
            raise InputError(
                f"{real.name}: is above {_MAX_SIMULATED_PX} px a side; cut fields from it, or add an input."
            )
        with real:
            low, _ = input_and_targets(as_tensor(real.read()), pair.scale)
        scan = ArraySlide(np.rint(low.numpy() * 255).astype(np.uint8), scan.mpp, real.name)
    return _of_one_area(row, real, model.enlarge(scan, pair.mask, pair.scale))


def held_out_fields(
    manifest: Path, dataset_dir: Path | None, name: Path | str, device: str | None
) -> tuple[list[Row], Callable[[Row], Fields], list[str]]:
    """The rows that ``vstain evaluate`` would score, what opens a row's two images, and notes for the report."""
    model = load_generator(name, device)
    if isinstance(model, StainModel):
        model.require_one_stain(f"--model {name}")
    columns, fields_of = (
        (("input", "target"), functools.partial(_stained, model))
        if isinstance(model, StainModel)
        else (("image",), functools.partial(_enlarged, model))
    )
    chosen = HeldOutRows(manifest, model.facts.trained_on, dataset_dir, columns)
    note = f"The model {model.facts.bundle} {model.id} generated the images of {len(chosen.rows)} {chosen.which} rows."
    return chosen.rows, fields_of, [note, *chosen.notes]
