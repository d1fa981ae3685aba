"""Scoring a virtual stain against the real one, field by field.

- ``nuclei_recall``, ``nuclei_precision``, ``nuclei_f1``: nuclei match one to one, at an IoU of 0.1 or more. The rest
  are ``nuclei_missing`` and ``nuclei_invented``.
- ``nuclei_ceiling``: the F1 of the real stain against a slightly blurred copy, about the most that this counter gives.
- ``nuclei_real``, ``nuclei_virtual``, ``nuclei_area_*``: count and mean area, with two-tailed paired t-tests.
- ``dye_r``: the correlation of the two stains' haematoxylin, aligned and blurred by 0.75 µm.
- ``psnr``, ``ssim``: on RGB in [0, 1]; SSIM with a Gaussian window of deviation 1.5.
- ``sharpness``: the mean gradient over the real stain's. 1 is right; grain counts as well as edges.
- ``drift_px``: the mean displacement between the stains, the pair's own misalignment included.
- ``*_aligned``: after block matching has moved the real stain by up to 24 px. The trained registration network plays no
  part.
- ``psnr_paper``, ``ssim_paper``: RegiStain's formulas, with the real stain's maximum as the peak and the field as one
  window.
- ``correlation``: of the aligned stains' detail. Below 0.3 for the baseline too, the pair does not line up.
- ``delta_e``: the mean CIEDE2000 colour difference, aligned.
- ``baseline_*``: the same for a per-pixel linear colour map, fitted on the training tissue.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.analysis import NucleiAgreement
from monai_vstain.data import Pair, PairedTrainingSet
from monai_vstain.engines.field_evaluator import FieldEvaluator
from monai_vstain.engines.fields import Field, list_fields
from monai_vstain.engines.registain.measuring import MeasuredField, gather_evidence, measure_quality
from monai_vstain.engines.registain.outlook import training_outlook
from monai_vstain.engines.registain.report import write_stain_report
from monai_vstain.metrics import compare_stains, detail_correlation, dye_correlation, paper_scores, selection_score
from monai_vstain.models import StainFacts, StainModel
from monai_vstain.registration import estimate_flow
from monai_vstain.reports import FieldPictures, ScoredField, false_colour, mean_scores, to_picture
from monai_vstain.slides.window import Window
from monai_vstain.transforms import unit_range
from monai_vstain.utils import rank_and_world

_TRAINING_SAMPLE = 512, 1.0  # The fields' side, and their megapixels.


@dataclass
class StainedField:
    """A field as checks see it. Images are (3, H, W) in [0, 1].

    Attributes:
        aligned: ``real`` moved onto ``virtual`` by ``flow``.
        baseline: the linear colour map's stain; None in validation.
        nuclei: what a check found, with the detector's probability of nucleus in ``virtual`` if it has one.
    """

    scored: ScoredField
    virtual: np.ndarray
    real: np.ndarray
    aligned: np.ndarray
    mpp: float | None
    flow: np.ndarray
    baseline: np.ndarray | None = None
    nuclei: tuple[NucleiAgreement, np.ndarray | None] | None = None


class StainEvaluator(FieldEvaluator):
    """Stains each field just as inference does, and scores it against the real stain.

    Args:
        fields: from :func:`list_fields`.
        model: what to score. Validation sets it before each run.
        thorough: add the paper's formulas, the drift left after aligning, and the linear colour map's scores.
        checks: each gets every :class:`StainedField`, and adds to its scores, marks and pictures. One with a
            ``description`` is named in the report.
        pictures: this many fields, those of lowest dye r, keep their pictures.
        val_handlers: MONAI handlers.
        training_set: what :meth:`calibrate` fits the model's trust map to. The report compares a sample of it too.
    """

    def __init__(
        self,
        fields: Sequence[Field[Pair]],
        model: StainModel | None = None,
        thorough: bool = True,
        checks: Sequence[Callable[[StainedField], None]] = (),
        pictures: int = 12,
        val_handlers: Sequence[Any] | None = None,
        training_set: PairedTrainingSet | None = None,
    ) -> None:
        self.thorough, self.checks, self.training_set = thorough, checks, training_set
        super().__init__(fields, model, pictures, val_handlers)

    def _compare(
        self, virtual: np.ndarray, real: np.ndarray, mpp: float | None
    ) -> tuple[dict[str, float], np.ndarray, np.ndarray]:
        flow = estimate_flow(virtual, real)
        scores, aligned = compare_stains(virtual, real, self.thorough, flow)
        scores["dye_r"] = dye_correlation(virtual, aligned, mpp)
        if self.thorough:
            scores |= paper_scores(virtual, aligned) | {"correlation": detail_correlation(virtual, aligned)}
        return scores, aligned, flow

    def score(self, position: int) -> ScoredField:
        pair, scale, location, size = self.fields[position]
        stained = self.model.stain(pair.input, pair.mask, scale)
        virtual, real = unit_range(stained.read(location, size)), unit_range(pair.target.read(location, size))
        real = real.clip(0, 1)
        mpp, flat = pair.input.mean_mpp, None
        scores, aligned, flow = self._compare(virtual, real, mpp)
        if self.thorough:
            flat = unit_range(stained.through(self.model.colour_map()).read(location, size))
            scores |= {f"baseline_{name}": value for name, value in self._compare(flat, real, mpp)[0].items()}
        pictures = FieldPictures.of(
            false_colour(pair.input.read(location, size)), to_picture(virtual), to_picture(real)
        )
        scored = MeasuredField(
            position, pair.row, pair.stored_box(location, size), scores, float(np.nan_to_num(scores["dye_r"])), pictures
        )
        field = StainedField(scored, virtual, real, aligned, mpp, flow, flat)
        for check in self.checks:
            check(field)
        if self.thorough and field.nuclei:
            window = Window(*location, *np.add(location, size).tolist())
            scored.evidence = gather_evidence(stained, window, virtual, *field.nuclei)
        if position + 1 == len(self.fields) or self.fields[position + 1].pair is not pair or rank_and_world()[1] > 1:
            pair.close()
        return scored

    def calibrate(self) -> StainFacts:
        if (data := self.training_set) is None:
            return self.model.facts
        train, val = (
            [(pair.input, pair.usable_tissue, scale) for pair, scale in zip(pairs, scalings, strict=True)]
            for pairs, scalings in ((data.train, data.train_scalings), (data.val, data.val_scalings))
        )
        return self.model.calibrate(train, val, [pair.row.group.casefold() for pair in (*data.train, *data.val)])

    def calibrate_input(self) -> dict[str, Any] | None:
        """An ``input_fit`` from the scored slides, for a model that was stored without one."""
        slides = {id(f.pair): f for f in self.fields}.values()
        scans = [(f.pair.input, f.pair.usable_tissue, f.scale) for f in slides]
        return self.model.calibrate(scans, (), [f.pair.row.group.casefold() for f in slides]).input_fit

    def summarise(self) -> dict[str, float]:
        means = mean_scores(self.scored)
        return means | {"score": selection_score(means)}

    def write_report(self, folder: Path, about: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        checks = [check.description for check in self.checks if hasattr(check, "description")]
        counter = next(filter(None, (getattr(check, "model", None) for check in self.checks)), None)
        size = self.fields[0].pair.input.mpp
        quality = measure_quality(self.model, self.scored, about["rows"], counter, size and float(np.mean(size)))
        about = {**about, "checks": checks, "quality": quality and quality.as_data()}
        if (data := self.training_set) and options.get("history"):
            fields = list_fields(data.train, data.train_scalings, *_TRAINING_SAMPLE)
            learned = StainEvaluator(fields, self.model, thorough=False, checks=self.checks, pictures=0)
            seen = mean_scores([learned.score(position) for position in range(len(fields))])
            about["outlook"] = training_outlook(options["history"], self.state.metrics, seen)
            about["notes"] = [*about["notes"], about["outlook"]["advice"]]
        return write_stain_report(folder, self.scored, about, **options)
