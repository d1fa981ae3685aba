"""How good a model was measured to be, and what to expect of one slide."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from monai_vstain import analysis, metrics, transforms  # Their parts load on use, and inference needs none of them.
from monai_vstain.analysis.trust.real_nuclei import RealNuclei
from monai_vstain.analysis.trust.regression import Regression
from monai_vstain.analysis.trust.signals import BLOCK_PX, CELL_PX, feature_count
from monai_vstain.slides.window import Window
from monai_vstain.utils.filters import box_blur

FORMAT_VERSION = 1
MEASURES = ("recall", "precision", "agreement")
_DARK, _DARKER_THAN_AROUND = torch.tensor([0, 0.2, 0.3, 0.4, 0.5, 0.6]), torch.tensor([0, 0.03, 0.07, 0.12])
_LEAST_NUCLEI, _PENALTY, _FOLDS = 10, 30.0, 4
_ADJUSTMENT, _MOST_ADJUSTMENT = 0.4, 0.2  # What few patients suggest holds only in part for the next.
_TOO_FEW, _TOO_MANY = 0.12, 6.0
_MISSING_QUANTILE, _LEAST_MISSING = 0.7, 0.3


def stain_features(stain: torch.Tensor, mpp: float | None) -> np.ndarray:
    """(rows, columns, features) of the whole 64 px cells of a (3, H, W) stain: how dark it is, at the scale of nuclei.

    Faint blobs are where nuclei go missing or are invented, and dark ones where they are found.
    """
    step = 2 ** round(math.log2(np.clip(2 / (mpp or 0.5), 1, 16)))
    dark = 1 - F.avg_pool2d(stain[:1, None].float(), step)
    raised = dark - F.avg_pool2d(F.pad(dark, [3] * 4, "replicate"), 7, 1)
    above = torch.cat([dark - _DARK[:, None, None], raised - _DARKER_THAN_AROUND[:, None, None]], dim=1).clamp_min(0)
    return F.avg_pool2d(above, CELL_PX // step)[0].add(0.003).log().permute(1, 2, 0).numpy()


def _by_cell(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    centres = analysis.shapes_of(transforms.renumber(labels))[:, :2] / CELL_PX
    return np.histogram2d(centres[:, 0], centres[:, 1], [np.arange(count + 1) for count in shape])[0]


class Evidence(NamedTuple):
    """What one field with a real stain shows.

    Attributes:
        counts: (cells, 3): the matched, invented and missing nuclei in each 64 px cell of tissue.
        stain: (cells, features), from :func:`stain_features`.
        appearance: (cells, features), of the input.
        nuclei: (virtual nuclei, features), from ``nucleus_features``.
        real: whether each of those is.
    """

    counts: np.ndarray
    stain: np.ndarray
    appearance: np.ndarray
    nuclei: np.ndarray
    real: np.ndarray

    @classmethod
    def of(
        cls,
        found: analysis.NucleiAgreement,
        nuclei: np.ndarray,
        stain: np.ndarray,
        appearance: np.ndarray,
        tissue: np.ndarray,
    ) -> Evidence:
        """The last three are by (rows, columns) of cells."""
        virtual, invented, missing = (_by_cell(x, tissue.shape) for x in (found.virtual, found.invented, found.missing))
        real = np.bincount(found.invented.ravel(), minlength=len(nuclei) + 1)[1:] == 0
        counts = np.stack([virtual - invented, invented, missing], axis=-1)
        return cls(counts[tissue], stain[tissue], appearance[tissue], nuclei, real)


class Expectation(NamedTuple):
    """Of one slide; None where unknown. ``cause`` says if its stain shows far too few or too many nuclei.

    ``kept`` is the share of the stain's detail that a fault of the input has left.
    """

    recall: float | None = None
    precision: float | None = None
    agreement: float | None = None
    cause: str = ""
    kept: float = 1.0

    def as_data(self) -> dict[str, float | None]:
        return {f"expected_{name}": getattr(self, name) for name in MEASURES}


def _interval(values: np.ndarray, groups: Sequence[str], items: float) -> list[float]:
    """The widest of the 95% intervals by patient, by field and by nucleus. Few patients give too narrow a one."""
    mean = float(np.nanmean(values))
    counting = 1.96 * math.sqrt(max(mean * (1 - mean), 1 / items) / items)
    each = [analysis.group_interval(values, keys) for keys in (groups, list(map(str, range(len(values)))))]
    ends = np.array([*each, (mean - counting, mean + counting)])
    return np.clip([np.nanmin(ends), np.nanmax(ends)], min(mean, 0), 1).round(4).tolist()


def _shares(counts: np.ndarray) -> np.ndarray:
    """Recall and precision, from the matched, invented and missing nuclei."""
    return counts[0] / (counts[0] + counts[[2, 1]])


def _curve(evidence: Sequence[Evidence], detector: str | None) -> dict[str, Any]:
    """How well ``p_real`` ranks and is calibrated, on fields that its fit left out."""
    features, real = (np.concatenate([getattr(one, name) for one in evidence]) for name in ("nuclei", "real"))
    folds, chances = np.arange(len(real)) * _FOLDS // len(real), np.zeros(len(real))
    for held in (folds == fold for fold in range(_FOLDS)):
        chances[held] = RealNuclei.fit(features[~held], real[~held], detector, None)(features[held], detector)
    auroc = metrics.ClassScores(real.astype(int), np.column_stack([1 - chances, chances])).per_class()["auroc"][1]
    bins = np.array_split(np.argsort(chances), np.clip(len(real) // 40, 2, 10))
    points = [[round(float(values[part].mean()), 4) for values in (chances, real)] for part in bins]
    return {"auroc": round(float(auroc), 4) if np.isfinite(auroc) else None, "curve": points}


@dataclass(frozen=True)
class Quality:
    """A stain's agreement with real ones on rows that it did not learn from.

    Attributes:
        measured: ``recall``, ``precision`` and ``agreement``, their ``intervals``, and what they were measured on.
            The first two are None for a stain without nuclei. Fluorescence has all three for each of its
            ``channels``, where recall and precision are those of its positive ``cells``.
        counts: from a cell's stain to its matched, invented and missing nuclei.
        usual: what those give on the measured fields: recall, precision, and nuclei in a cell.
        missing: from a cell's input to its missing nuclei.
        missing_from: the count from which the map marks a cell.
        real_nuclei: gives ``p_real``.
    """

    measured: dict[str, Any]
    counts: tuple[Regression, ...] = ()
    usual: tuple[float, ...] = ()
    missing: Regression | None = None
    missing_from: float = 0.0
    real_nuclei: RealNuclei | None = None

    @classmethod
    def measure(
        cls,
        scores: Sequence[Mapping[str, float]],
        groups: Sequence[str],
        evidence: Sequence[Evidence],
        detector: str | None,
        mpp: float | None,
        about: Mapping[str, Any],
    ) -> Quality:
        """From each field's scores and patient, and the evidence of those whose nuclei ``detector`` counted."""

        def column(name: str) -> np.ndarray:
            return np.array([field.get(name, math.nan) for field in scores], float)

        real, virtual = (int(np.nansum(column(f"nuclei_{name}"))) for name in ("real", "virtual"))
        columns = {"agreement": (np.nan_to_num(column("correlation")), math.inf)}
        if real >= _LEAST_NUCLEI:
            precision = column("nuclei_precision") if virtual else np.zeros(len(scores))
            columns |= {"recall": (column("nuclei_recall"), real), "precision": (precision, max(virtual, 1))}
        measured = dict.fromkeys(MEASURES) | {name: round(float(np.nanmean(v)), 4) for name, (v, _) in columns.items()}
        intervals = {name: _interval(values, groups, items) for name, (values, items) in columns.items()}
        if real < _LEAST_NUCLEI and any("nuclei_real" in field for field in scores):
            measured["too_few_nuclei"] = True
        quality = cls(measured | {"intervals": intervals, "nuclei": real, "fields": len(scores), **about})
        if real < _LEAST_NUCLEI or not evidence:
            return quality
        pooled = Evidence(*map(np.concatenate, zip(*evidence, strict=True)))
        if virtual:
            quality = replace(quality, real_nuclei=RealNuclei.fit(pooled.nuclei, pooled.real, detector, mpp))
        if virtual >= _LEAST_NUCLEI:
            quality.measured["p_real"] = _curve(evidence, detector)
        if not len(pooled.counts):
            return quality
        counts = tuple(Regression.fit(pooled.stain, each, True, _PENALTY) for each in pooled.counts.T)
        missing = Regression.fit(pooled.appearance, pooled.counts[:, 2], True, _PENALTY)
        quality = replace(quality, counts=counts, missing=missing)
        fields = np.array([quality._predicted(one.stain) for one in evidence if len(one.stain)])
        usual = *np.mean([_shares(field) for field in fields], axis=0), fields[:, :2].sum(axis=1).mean()
        most = max(np.quantile(np.exp(missing(pooled.appearance)), _MISSING_QUANTILE), _LEAST_MISSING)
        return replace(quality, usual=tuple(np.round(usual, 5).tolist()), missing_from=round(float(most), 4))

    @classmethod
    def of_channels(cls, channels: Mapping[str, Mapping[str, float | None]], about: Mapping[str, Any]) -> Quality:
        """Of fluorescence, from each channel's measures. Its agreement is that of the worst."""
        worst = min((found["agreement"] or 0.0 for found in channels.values()), default=0.0)
        return cls(dict.fromkeys(MEASURES) | {"agreement": worst, "channels": dict(channels), **about})

    def _predicted(self, stain: np.ndarray) -> np.ndarray:
        return np.array([np.exp(count(stain)).mean() for count in self.counts])

    def expect(self, stain: np.ndarray, kept: float = 1.0) -> Expectation:
        """Of a slide with these (cells, features) of stain, where a fault has left the share ``kept`` of the detail."""
        shift, cause = np.zeros(3), ""
        if self.counts and len(stain):
            predicted = self._predicted(stain)
            shift[:2] = (_ADJUSTMENT * (_shares(predicted) - self.usual[:2])).clip(-_MOST_ADJUSTMENT, _MOST_ADJUSTMENT)
            if not _TOO_FEW < (ratio := predicted[:2].sum() / self.usual[2]) < _TOO_MANY:
                cause = f"Its stain shows far {'fewer' if ratio < 1 else 'more'} nuclei than the model's usually do; "
                cause += "check that it is the organ and the kind of scan that the model learned."
        recall, precision, agreement = (
            None if self.measured[name] is None else round(float(np.clip(self.measured[name] + by, 0, 1) * kept), 3)
            for name, by in zip(MEASURES, shift, strict=True)
        )
        return Expectation(recall, precision, agreement, cause, kept)

    def lacks_nuclei(self, appearance: np.ndarray) -> np.ndarray:
        """Which of (rows, columns, features) cells of an input, taken with their neighbours, lose most nuclei."""
        if self.missing is None:
            return np.zeros(appearance.shape[:2], bool)
        counts, whole = np.exp(self.missing(appearance)), Window(0, 0, *appearance.shape[:2])
        for block in whole.split(BLOCK_PX // CELL_PX):  # So it does not matter how many blocks come at once.
            counts[block.slices] = box_blur(counts[block.slices], 3)
        return counts >= self.missing_from

    def metadata(self, expected: Expectation, fits: bool = True) -> dict[str, str]:
        """What a stain's file needs for ``p_real`` and a corrected count."""
        if self.real_nuclei is None or expected.recall is None:
            return {}
        shares = [
            np.ptp(self.measured["intervals"][name]) / 2 / max(self.measured[name], 0.05) for name in MEASURES[:2]
        ]
        recall, doubt = expected.recall if fits else 0.0, round(math.hypot(*shares), 4)
        return {"p_real": replace(self.real_nuclei, recall=recall, doubt=doubt).as_text()}

    def describe(self) -> str:
        """The measurement, in words."""
        found, patients = self.measured, self.measured["patients"]
        names = MEASURES[2:] if found["recall"] is None else MEASURES[:2]
        values = [
            f"{label} {'unknown' if own['agreement'] is None else format(own['agreement'], '.2f')}"
            for label, own in found.get("channels", {}).items()
        ] or [f"{name} {found[name]:.2f} ({'{:.2f} to {:.2f}'.format(*found['intervals'][name])})" for name in names]
        whom = f" of {patients} patient{'s' * (patients > 1)}" if patients else ""
        seen = ", with patients that it also trained on" * bool(found["patients_in_training"])
        what = "correlation of " * ("channels" in found)
        return f"{what}{' and '.join(values)}, on the {found['rows']} rows{whom}{seen}."

    def as_data(self) -> dict[str, Any]:
        """As ``model.json`` stores it."""
        fitted = {
            "counts": [count.as_data() for count in self.counts],
            "usual": list(self.usual),
            "missing": self.missing and self.missing.as_data(),
            "missing_from": self.missing_from,
            "real_nuclei": self.real_nuclei and self.real_nuclei.as_data(),
        }
        return {"format_version": FORMAT_VERSION, **self.measured, "fitted": fitted}

    @classmethod
    def from_data(cls, data: Mapping[str, Any], channels: int) -> Quality:
        """The inverse of :meth:`as_data`. Damaged data raises ``ValueError``, ``KeyError`` or ``TypeError``."""
        if data["format_version"] != FORMAT_VERSION:
            raise ValueError(f"it has format version {data['format_version']}")
        fitted, measured = data["fitted"], {k: v for k, v in data.items() if k not in ("format_version", "fitted")}
        json.dumps(measured, allow_nan=False)
        if not all(-1 <= measured[name] <= 1 for name in (MEASURES[2:] if measured["recall"] is None else MEASURES)):
            raise ValueError("its measures must be shares")
        counts = tuple(Regression.from_data(one, len(_DARK) + len(_DARKER_THAN_AROUND)) for one in fitted["counts"])
        if not len(counts) == len(fitted["usual"]) in (0, 3):
            raise ValueError("it must have three counts")
        quality = cls(
            measured,
            counts,
            tuple(map(float, fitted["usual"])),
            fitted["missing"] and Regression.from_data(fitted["missing"], feature_count(channels)),
            float(fitted["missing_from"]),
            fitted["real_nuclei"] and RealNuclei.from_data(fitted["real_nuclei"]),
        )
        quality.describe()
        return quality
