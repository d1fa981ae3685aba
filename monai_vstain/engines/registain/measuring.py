"""From a stain's scored fields to the quality that its model stores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from monai_vstain.analysis import NucleiAgreement
from monai_vstain.analysis.trust.calibration import SPOT_STEP
from monai_vstain.analysis.trust.quality import Evidence, Quality, stain_features
from monai_vstain.analysis.trust.real_nuclei import nucleus_features
from monai_vstain.analysis.trust.signals import CELL_PX, SPOT_PX, measure_cells
from monai_vstain.data.anonymity import KnownPatients
from monai_vstain.data.records import image_digest
from monai_vstain.engines.registain.markers import Cells, channel_quality
from monai_vstain.models import NucleiModel, StainedSlide, StainModel
from monai_vstain.models.stain_trust import as_input
from monai_vstain.reports import ScoredField, mean_scores
from monai_vstain.reports.scores import table_of
from monai_vstain.slides.window import Window

_LEAST_GAIN = 0.05


@dataclass
class MeasuredField(ScoredField):
    """With the evidence on its nuclei, where those were counted, or the cells of its fluorescence."""

    evidence: Evidence | None = None
    cells: Cells | None = None


def gather_evidence(
    stained: StainedSlide, window: Window, virtual: np.ndarray, found: NucleiAgreement, probability: np.ndarray | None
) -> Evidence:
    """Of a window of a slide, from its (3, H, W) stain in [0, 1], its nuclei and the detector's probability."""
    mpp, (rows, columns) = (
        stained.mean_mpp,
        np.maximum(np.floor_divide(window.size, CELL_PX), 1),
    )
    margins = [(0, 0), *((0, max(CELL_PX - length, 0)) for length in window.size)]
    stain, scan = (
        np.pad(x, margins, "symmetric") for x in (virtual, stained.source.read(window.location, window.size))
    )
    spots = np.ones(np.floor_divide(scan.shape[1:], SPOT_PX))
    appearance = measure_cells(stained.scale(scan), spots, every=SPOT_STEP).appearance
    cells = stain_features(torch.from_numpy(stain), mpp), appearance, as_input(stained).tissue(window) >= 0.5
    nuclei = nucleus_features(found.virtual, virtual, mpp, probability)
    return Evidence.of(found, nuclei, *(values[:rows, :columns] for values in cells))


def measure_quality(
    model: StainModel, fields: Sequence[ScoredField], rows: str, counter: NucleiModel | None, mpp: float | None
) -> Quality | None:
    """From the fields that the model did not learn from, and whose real stain is sound; None if there are none.

    Args:
        model: what was scored, for one target.
        fields: its scores.
        rows: which rows those are of, such as ``val``.
        counter: the nuclei model that counted, if one did.
        mpp: the fields' pixel size in µm, if known.
    """
    learned = [entry for entry in model.facts.trained_on if entry["split"] == "train"]
    digests, distinct = {entry["digest"] for entry in learned}, {field.row.where: field.row for field in fields}
    unseen = {where: row for where, row in distinct.items() if image_digest(row) not in digests}
    fields = [field for field in fields if field.row.where in unseen]
    if not (fields := [field for field in fields if not field.set_apart] or fields):
        return None
    patients = {field.row.group.casefold() for field in fields} - {""}
    shared = bool(KnownPatients(learned).among(list(unseen.values())))
    about = {
        "rows": rows,
        "patients": len(patients) or None,
        "patients_in_training": shared or (False if patients else None),
    }
    if not model.target.rgb:
        table = table_of(fields)
        channels = {n: channel_quality(table, n) for n in model.target.labels if f"error_{n}" in table}
        return Quality.of_channels(channels, {"fields": len(fields), **about})
    means = mean_scores(fields)
    about["worse_than_baseline"] = means["psnr"] < means.get("baseline_psnr", 0) and (
        means["correlation"] < means.get("baseline_correlation", 0) + _LEAST_GAIN
    )
    evidence = [field.evidence for field in fields if isinstance(field, MeasuredField) and field.evidence]
    detector = counter.id if counter else None
    return Quality.measure([f.scores for f in fields], [f.group for f in fields], evidence, detector, mpp, about)
