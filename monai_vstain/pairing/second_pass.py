"""The paper's second screening: a first model stains each field, and pairs that score badly are dropped."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from monai_vstain import metrics, models
from monai_vstain.pairing.jobs import PairJob
from monai_vstain.pairing.records import FieldRecord, PairRecord, field_files
from monai_vstain.pairing.screening import Limits
from monai_vstain.slides import ResampledSlide, open_slide
from monai_vstain.transforms import unit_range
from monai_vstain.utils import InputError, progress_bar

_MAX_DROPPED = 0.8


def score_fields(model: models.StainModel, job: PairJob, record: PairRecord, fields: Sequence[FieldRecord]) -> None:
    """Add ``psnr`` and ``ssim`` to the measures of those fields that this model has not scored, and save them.

    Small shifts are taken out first, since training corrects those itself.
    """
    missing = [field for field in fields if field.scored_by != model.id]
    if not missing:
        return
    with open_slide(job.row.paths("input"), job.options.mpp) as source:
        try:
            for field in progress_bar(len(missing) > 16, iterable=missing, desc=f"Scoring {job.name}", unit="field"):
                x, y, width, height = field.box
                virtual = model.predict_region(source, (y, x), (height, width), channels=job.options.channels)
                with open_slide(
                    job.row.paths("target") if record.in_place else field_files(job.folder, field)[1]
                ) as target:
                    real = ResampledSlide(target, virtual.shape[1:]).read()
                scores = metrics.score_stain(unit_range(virtual), unit_range(real).clip(0, 1), residual_drift=False)
                field.measures |= {"psnr": scores["psnr_aligned"], "ssim": scores["ssim_aligned"]}
                field.scored_by = model.id
        finally:
            record.save(job.folder)


def scores_low(field: FieldRecord, limits: Limits) -> bool:
    return field.measures["psnr"] < limits.min_psnr or field.measures["ssim"] < limits.min_ssim


def distribution(fields: Sequence[FieldRecord]) -> str:
    psnr, ssim = (np.percentile([field.measures[name] for field in fields], [10, 50, 90]) for name in ("psnr", "ssim"))
    return "the 10th, 50th and 90th percentiles are PSNR {:.1f}, {:.1f}, {:.1f} and SSIM {:.2f}, {:.2f}, {:.2f}".format(
        *psnr, *ssim
    )


def refuse_to_drop_most(fields: Sequence[FieldRecord], limits: Limits, model_name: str) -> None:
    """Scores that low say more about the model or the thresholds than about the fields."""
    low = sum(scores_low(field, limits) for field in fields)
    if low > _MAX_DROPPED * len(fields):
        raise InputError(
            f"{model_name}: would drop {low} of {len(fields)} fields, as {distribution(fields)}; "
            "set --min_psnr and --min_ssim near the 10th, or train it for longer."
        )
