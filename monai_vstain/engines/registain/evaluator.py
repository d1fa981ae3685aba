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
from monai_vstain.engines.harm_training import calibrate_with_critic
from monai_vstain.engines.registain.marker_report import write_marker_report
from monai_vstain.engines.registain.markers import align_markers, compare_markers, find_cells, marker_selection_score
from monai_vstain.engines.registain.measuring import MeasuredField, gather_evidence, measure_quality
from monai_vstain.engines.registain.outlook import training_outlook
from monai_vstain.engines.registain.report import write_overview, write_stain_report
from monai_vstain.metrics import compare_stains, detail_correlation, dye_correlation, paper_scores, selection_score
from monai_vstain.models import StainFacts, StainModel
from monai_vstain.registration import estimate_flow
from monai_vstain.reports import FieldPictures, ScoredField, false_colour, in_hues, mean_scores, to_picture
from monai_vstain.slides.window import Window
from monai_vstain.transforms import Target, unit_range
from monai_vstain.utils import rank_and_world

_TRAINING_SAMPLE = 512, 1.0  # The fields' side, and their megapixels.
_MOST_SHOWN = 6


def _of_baseline(scores: Mapping[str, float]) -> dict[str, float]:
    return {f"baseline_{name}": value for name, value in scores.items()}


@dataclass
class StainedField:
    """A field as checks see it. Images are (channels, H, W) in [0, 1].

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
            ``description`` is named in the report, and one with ``only_he`` gets no other stain.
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
        each = [field._replace(pair=field.pair.only(name)) for field in fields for name in field.pair.reals]
        super().__init__(each, model, pictures, val_handlers)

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
        target = next(target for target in self.model.targets if target.name in pair.reals)
        stained = self.model.stain(pair.input, pair.mask, scale).of(target)
        made = [stained, *[stained.through(self.model.colour_map())] * self.thorough]
        real, virtual, *flat = (target.to_unit(slide.read(location, size)).clip(0, 1) for slide in (pair.target, *made))
        scan, mpp = pair.input.read(location, size), pair.input.mean_mpp
        shown = to_picture(unit_range(scan)) if self.model.facts.stained_input else false_colour(scan)
        pictures = FieldPictures.of(shown, *map(to_picture if target.rgb else in_hues, (virtual, real)))
        scored = MeasuredField(position, pair.row, pair.stored_box(location, size), {}, 0, pictures, target=target.name)
        if target.rgb:
            scored.scores, aligned, flow = self._compare(virtual, real, mpp)
            for baseline in flat:
                scored.scores |= _of_baseline(self._compare(baseline, real, mpp)[0])
        else:
            aligned, flow = self._score_markers(scored, target, scan, real, virtual, *flat)
        scored.sort_score = float(
            np.nan_to_num(scored.scores["dye_r"] if target.rgb else scored.scores["marker_r"], nan=not target.rgb)
        )
        field = StainedField(scored, virtual, real, aligned, mpp, flow, *flat)
        for check in self._checks_of(target):
            check(field)
        if self.thorough and field.nuclei:
            window = Window(*location, *np.add(location, size).tolist())
            scored.evidence = gather_evidence(stained, window, virtual, *field.nuclei)
        following = self.fields[position + 1].pair.input if position + 1 < len(self.fields) else None
        if following is not pair.input or rank_and_world()[1] > 1:
            for other in self.fields[max(position + 1 - len(self.model.targets), 0) : position + 1]:
                other.pair.close()
        return scored

    def _checks_of(self, target: Target) -> list[Callable[[StainedField], None]]:
        return [check for check in self.checks if target.may_be_he or not getattr(check, "only_he", False)]

    def _score_markers(
        self,
        scored: MeasuredField,
        target: Target,
        scan: np.ndarray,
        real: np.ndarray,
        virtual: np.ndarray,
        flat: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fill in the scores of fluorescence, with its cells if there is a baseline; give ``aligned`` and the flow."""
        pair, _, location, size = self.fields[scored.position]
        tissue, (aligned, flow) = pair.mask.covers(location, size), align_markers(virtual, real)
        cells, found_in, mpp = None, "", pair.input.mean_mpp
        if flat is not None:
            counter = next((check.find for check in self.checks if hasattr(check, "find")), None)
            names = None if self.model.facts.stained_input else pair.input.channel_names
            cells, found_in = find_cells(aligned, target, scan, names, counter, mpp)
        scored.scores, found = compare_markers(virtual, aligned, target, tissue, cells)
        scored.scores["drift_px"] = float(np.hypot(*flow.mean(axis=(1, 2))))
        if found and flat is not None:
            centres = (found.centres + 0.5 + location) * pair.stored_shape / pair.input.shape
            scored.cells = found._replace(found_in=found_in, centres=centres)
            scored.scores |= _of_baseline(compare_markers(flat, align_markers(flat, real)[0], target, tissue, cells)[0])
        if scored.pictures and 1 < target.channels <= _MOST_SHOWN:
            for label, *both in zip(target.labels, virtual, aligned, strict=True):
                scored.pictures.extra[f"{label}: virtual in magenta, real in green"] = in_hues(
                    np.stack([*both, both[0]])
                )
        return aligned, flow

    def calibrate(self) -> StainFacts:
        if (data := self.training_set) is None:
            return self.model.facts
        train, val = (
            [(pair.input, pair.usable_tissue, scale) for pair, scale in zip(pairs, scalings, strict=True)]
            for pairs, scalings in ((data.train, data.train_scalings), (data.val, data.val_scalings))
        )
        return calibrate_with_critic(
            self.model, train, val, [pair.row.group.casefold() for pair in (*data.train, *data.val)]
        )

    def calibrate_input(self) -> dict[str, Any] | None:
        """An ``input_fit`` from the scored slides, for a model that was stored without one."""
        slides = {id(f.pair.input): f for f in self.fields}.values()
        scans = [(f.pair.input, f.pair.usable_tissue, f.scale) for f in slides]
        return self.model.calibrate(scans, (), [f.pair.row.group.casefold() for f in slides]).input_fit

    def _by_target(self) -> dict[str, list[Any]]:
        parts = {t.name: [field for field in self.scored if field.target == t.name] for t in self.model.targets}
        return {name: fields for name, fields in parts.items() if fields}

    def summarise(self) -> dict[str, float]:
        """Of several targets, each one's scores stand under ``NAME/``, and ``score`` is the mean of theirs."""
        each = {name: mean_scores(fields) for name, fields in self._by_target().items()}
        for means in each.values():
            means["score"] = (marker_selection_score if "marker_r" in means else selection_score)(means)
        if len(self.model.targets) == 1:
            return next(iter(each.values()))
        named = {f"{name}/{score}": value for name, means in each.items() for score, value in means.items()}
        return named | {"score": float(np.mean([means["score"] for means in each.values()]))}

    def write_report(self, folder: Path, about: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        """Of several targets, each gets its report in a folder of its name, below an overview."""
        several, parts, summaries = len(self.model.targets) > 1, self._by_target(), {}
        for name, fields in parts.items():
            history = [
                entry
                | {key.removeprefix(f"{name}/"): value for key, value in entry.items() if key.startswith(f"{name}/")}
                for entry in options.get("history", ())
            ]
            place = folder / name if several else folder
            summaries[name] = self._write_one(
                place, self.model.only(name), fields, about, options | {"history": history}
            )
        if "" in summaries:
            return summaries[""]
        quality = {"quality": {"targets": {name: own["quality"] for name, own in summaries.items()}}}
        if not several:
            return summaries[name] | quality
        unscored = [f"No row to score has {t.column}." for t in self.model.targets if t.name not in parts]
        return write_overview(folder, summaries, {**about, "notes": [*about["notes"], *unscored]}) | quality

    def _write_one(
        self,
        folder: Path,
        model: StainModel,
        scored: Sequence[MeasuredField],
        about: Mapping[str, Any],
        options: dict[str, Any],
    ) -> dict[str, Any]:
        target = model.target
        checks = [check.description for check in self._checks_of(target) if hasattr(check, "description")]
        counter = next(filter(None, (getattr(check, "model", None) for check in self.checks)), None)
        size = self.fields[0].pair.input.mpp
        quality = measure_quality(model, scored, about["rows"], counter, size and float(np.mean(size)))
        about = {**about, "checks": checks, "quality": quality and quality.as_data()}
        if (data := self.training_set) and options["history"]:
            own = [
                (p.only(target.name), s)
                for p, s in zip(data.train, data.train_scalings, strict=True)
                if target.name in p.reals
            ]
            fields = list_fields([pair for pair, _ in own], [scale for _, scale in own], *_TRAINING_SAMPLE)
            learned = StainEvaluator(fields, model, thorough=False, checks=self.checks, pictures=0)
            seen = mean_scores([learned.score(position) for position in range(len(fields))])
            about["outlook"] = training_outlook(options["history"], mean_scores(scored), seen)
            about["notes"] = [*about["notes"], about["outlook"]["advice"]]
        if target.rgb:
            return write_stain_report(folder, scored, about, **options)
        return write_marker_report(folder, scored, about, target, **options)
