"""Which fields are fit to train on, and why not.

A field is dropped for one of these reasons. The options of ``vstain pair`` give the limits.

- ``too little tissue``, or ``outside the stained scan`` where trimming would leave under half.
- ``ink``: the survey finds pen on it. Only in H&E, since a blue or green stain may pass for ink.
- ``saturated``: at an input channel's ceiling, or burnt out or black in the stain.
- ``lost tissue``: tissue in the input, and glass in the stain.
- ``fold``: far denser, in eosin too, than the slide's usual tissue.
- ``out of focus``: either image has too little of the fine detail of the slide's median field.
- ``not aligned``: under half of the field's own blocks agree with its affine.
- ``poorly stained``: it fails the test of ``vstain qc``.
- ``low model score``: with ``--model``. The paper's limits suit a long-trained model, so nothing is changed if they
  would drop over 80% of the fields. ``test`` rows are never scored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monai_vstain.analysis import StainThresholds
from monai_vstain.pairing.records import FieldRecord
from monai_vstain.reports.field_reports import Measure, stain_measures

_MIN_AGREEMENT, _MAX_INKED = 0.5, 0.03
_FOCUS = ("input_focus", "target_focus")
_FEW_FIELDS, _SOFT = 4, 0.6


@dataclass(frozen=True)
class Limits:
    """The options that decide which fields are kept. ``vstain pair --help`` describes each."""

    min_tissue: float = 0.25
    min_focus: float = 0.6
    max_saturated: float = 0.05
    max_folded: float = 0.03
    max_lost: float = 0.05
    stain: str = "he"
    min_nuclear_fraction: float = StainThresholds().nuclear_fraction
    min_eosin: float = StainThresholds().eosin_intensity
    min_psnr: float = 15.0
    min_ssim: float = 0.6


def _focus(field: FieldRecord) -> np.ndarray:
    return np.array([field.measures[name] for name in _FOCUS])


class Screen:
    """Judges fields by their measures.

    Focus counts relative to the median field of the same slide, since tissue and scanners differ. That reference is
    never below 0.6 of the cohort's median, so a slide that is badly blurred all over is caught too.

    Args:
        limits: the thresholds.
        slides: the fields of each slide pair of the cohort.

    Attributes:
        soft: the positions in ``slides`` of those that are much less sharp than the cohort.
    """

    def __init__(self, limits: Limits, slides: Sequence[Sequence[FieldRecord]]) -> None:
        self.limits = limits
        self.soft: set[int] = set()
        self._usual: dict[str, np.ndarray] = {}
        counted = [[_focus(f) for f in fields if f.measures and f.tissue >= limits.min_tissue] for fields in slides]
        cohort = np.median([focus for own in counted for focus in own] or [np.ones(2)], axis=0)
        for index, (fields, own) in enumerate(zip(slides, counted, strict=True)):
            usual = np.median(own, axis=0) if len(own) >= _FEW_FIELDS else cohort
            self.soft |= {index} if (usual < _SOFT * cohort).any() else set()
            self._usual |= dict.fromkeys((field.id for field in fields), np.maximum(usual, _SOFT * cohort) + 1e-9)

    def relative_focus(self, field: FieldRecord) -> dict[str, float]:
        return dict(zip(_FOCUS, (_focus(field) / self._usual[field.id]).tolist(), strict=True))

    def measures(self, field: FieldRecord) -> list[Measure]:
        """What the first pass holds ``field`` to, causes before their usual effects."""
        limits, found = self.limits, field.measures
        tissue = Measure("too little tissue", "Share of tissue", field.tissue, least=limits.min_tissue)
        if tissue.fails or field.excluded or not found:
            return [tissue]
        focus, thresholds = self.relative_focus(field), (limits.min_nuclear_fraction, limits.min_eosin)
        measures = [
            tissue,
            Measure("saturated", "Share that is saturated", found["saturated"], most=limits.max_saturated),
            Measure("lost tissue", "Share of tissue lost", found["lost"], most=limits.max_lost),
            Measure("fold", "Share that is folded", found["folded"], most=limits.max_folded),
            Measure("out of focus", "Relative focus of the input", focus["input_focus"], least=limits.min_focus),
            Measure("out of focus", "Relative focus of the stain", focus["target_focus"], least=limits.min_focus),
        ]
        if limits.stain == "he" and "inked" in found:  # Fields cut by release 0.1.0 lack it.
            measures.insert(1, Measure("ink", "Share under ink", found["inked"], most=_MAX_INKED))
        if "agreement" in found:
            measures.append(Measure("not aligned", "Share that aligns", found["agreement"], least=_MIN_AGREEMENT))
        if limits.stain == "he":
            measures += stain_measures(thresholds, found["nuclear_fraction"], found["eosin_intensity"])
        return measures

    def reasons(self, field: FieldRecord) -> list[str]:
        """Why the first pass drops ``field``; nothing if it is kept."""
        faults = list(dict.fromkeys(measure.fault for measure in self.measures(field) if measure.fails))
        if faults or (field.measures and not field.excluded):
            return faults
        return ["excluded region" if field.excluded else "outside the stained scan"]
