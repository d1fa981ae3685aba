"""What a model that makes no stain learns of its training inputs, so that it can tell a slide that does not fit."""

from __future__ import annotations

from typing import Any

from monai_vstain.data import NucleiTrainingSet, ScanTrainingSet
from monai_vstain.models import NucleiModel, StepffModel, TrainedModel
from monai_vstain.models.input_check import calibrate_input, colour_input, spread_over
from monai_vstain.transforms import pool_moments, tissue_moments

_MOST_SLIDES = 96


def _of_nuclei(model: NucleiModel, data: NucleiTrainingSet) -> dict[str, Any] | None:
    fields = spread_over([*data.train[0], *data.val[0]], _MOST_SLIDES)
    return calibrate_input([one for field in fields if (one := model.colour_input(field.image, field.row.group))])


def _of_classifier(model: StepffModel, data: Any) -> dict[str, Any] | None:
    if model.chain.stainer:
        return None  # The stainer judges the input.
    rows, specimens = [case.row for case in spread_over(data.cases, _MOST_SLIDES)], []
    for row in rows:
        main, *image = map(row.paths, model.chain.columns)
        with model.chain.open(main, image[0] if image else None, row.mpp_or(data.given_mpp), data.channels) as specimen:
            specimens.append(specimen)  # A closed slide opens again when it is read.
    fixed = None
    if "label_free" in specimens[0].views and specimens[0].scale is None:
        fixed = pool_moments(tissue_moments(one.views["label_free"], one.mask) for one in specimens).scaling()
    inputs = [one.as_input(fixed)._replace(group=r.group) for one, r in zip(specimens, rows, strict=True)]
    fit = calibrate_input(inputs, specimens[0].scale is not None)
    return fit and fit | {"scale": fixed and [fixed.mean.ravel().tolist(), fixed.std.ravel().tolist()]}


def input_fit_of(model: TrainedModel, data: Any) -> dict[str, Any] | None:
    """The ``input_fit`` of a nuclei model, an enlarger or a classifier that learned from the training set ``data``."""
    if isinstance(data, ScanTrainingSet):
        scans = [*data.train, *data.val]
        return calibrate_input([colour_input(scan.input, scan.usable_tissue, scan.row.group) for scan in scans])
    return _of_nuclei(model, data) if isinstance(model, NucleiModel) else _of_classifier(model, data)  # type: ignore[arg-type]
