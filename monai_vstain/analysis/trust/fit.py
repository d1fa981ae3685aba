"""Whether a slide as a whole suits a model, and what is wrong with it if not."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from monai_vstain.analysis.trust.critic import HarmCritic
from monai_vstain.analysis.trust.faults import CAUSES, other_orders
from monai_vstain.analysis.trust.gauges import PIECE_PX, places
from monai_vstain.analysis.trust.trials import Sample, Trial, gauge_each
from monai_vstain.transforms import ScaleChannels

FORMAT_VERSION = 1
UNLIKE = "It is unlike the training slides; check that it is the same kind of scan, at the same magnification."
NO_TISSUE = "It shows no tissue, or too little to judge; if it has some, check its exposure, and for ink over it."
HARMFUL = (
    "Much of it looks like scans whose faults harmed this model's stain; "
    "check its focus and light, its channels' strength and alignment, and for folds."
)
_OTHER_SIZE = "Its structures are far {} than in training; check its magnification and its pixel size (--mpp)."
_ARRAYS = ("centre", "whitening", "drifts", "budgets", "harms")
_LEAST_SPREAD, _SHRINKAGE, _DRIFT_SCATTER = 0.02, 0.2, 0.25
_TOTAL_LOAD = 1.5  # Of several drifts together, where 1 is the most that passes of one alone.
_STIFFNESS, _TAIL = 100.0, 40
_LEAST_VISIBLE, _LEAST_SHARE = 3.0, 0.25
_LEAST_NUCLEAR_SHARE, _NUCLEUS_UM2 = 0.01, (10, 120)
_LEAST_FINENESS_MARGIN, _FINENESS_OF_A_PIECE = 0.12, 0.15
_KEPT_WHERE_HARM_BEGINS, _NEAR = 0.95, 1.2
_FOLDS, _LEAST_EVIDENCE, _FIELD_QUANTILE = 4, 3.7, 0.7


class Finding(NamedTuple):
    """The judgement of one slide.

    Attributes:
        score: about 0.6 for sound tissue; above 1 the slide does not fit.
        cause: what seems wrong and what to do; empty if it fits.
        kept: the share of a stain's detail that such a fault left as it was, when it was tried.
    """

    score: float
    cause: str = ""
    kept: float = 1.0

    @property
    def fits(self) -> bool:
        return not self.cause

    def as_data(self) -> dict[str, Any]:
        """As a result's summary holds it."""
        return {"input_fits": self.fits, "input_reason": self.cause}


def describe_fit(cause: str) -> str:
    """Whether an input fits, and why not, for a printed line."""
    return f"The input does not fit the model. {cause}" if cause else "The input fits the model."


def check_nuclei(areas_px: np.ndarray, tissue_px: float, mpp: float | None) -> Finding:
    """Of one channel, which may come from any instrument, by the nuclei that were found in some of its tissue."""
    if not tissue_px:
        return Finding(np.inf, NO_TISSUE)
    if areas_px.sum() < _LEAST_NUCLEAR_SHARE * tissue_px:
        return Finding(np.inf, "It shows next to no nuclei; give the channel that does, and check its pixel size.")
    if mpp and not _NUCLEUS_UM2[0] < (usual := np.median(areas_px) * mpp**2) < _NUCLEUS_UM2[1]:
        return Finding(np.inf, f"Its nuclei measure about {usual:.0f} µm², which is unlikely; check its pixel size.")
    return Finding(0)


def _consistent(moves: np.ndarray) -> np.ndarray:
    """The median of (fields, gauges), without the gauges on which the fields disagree."""
    middle = np.median(moves, axis=0)
    return middle * (1 - 5 * moves.var(axis=0) / max(len(moves) - 1, 1) / (middle**2 + 1e-12)).clip(0)


def _looks_stained(values: np.ndarray) -> bool:
    """Whether (3, pixels) 8-bit values are the pink and purple of H&E in transmitted light."""
    red, green, blue = np.median(values, axis=1)
    return bool(red > 120 and red > green + 10 and blue > green)


def _fineness(gauges: np.ndarray, channels: int) -> np.ndarray:
    return gauges[:, places(channels, "sharpness 4", "sharpness 8")].sum(axis=1) / channels


def _whitening(gauges: np.ndarray, drifts: Sequence[Trial]) -> tuple[np.ndarray, np.ndarray]:
    """The centre of (fields, gauges), and what turns a difference from it into independent standard deviations."""
    middle = np.median(gauges, axis=0)
    spread = np.maximum(np.quantile(np.abs(gauges - middle), 0.975, axis=0) / 2, _LEAST_SPREAD)
    values = (gauges - middle) / spread
    weights = 2 / np.maximum((values**2).mean(axis=1), 2)  # A field that is odd all over counts less.
    centre = np.average(values, 0, weights)
    covariance = ((values - centre).T * weights) @ (values - centre) / weights.sum()
    if drifts:
        scatter = np.vstack([(trial.moves - np.median(trial.moves, axis=0)) / spread for trial in drifts]).clip(-4, 4)
        covariance += _DRIFT_SCATTER * scatter.T @ scatter / len(scatter)
    whitening = np.linalg.cholesky(np.linalg.inv(covariance + _SHRINKAGE * np.eye(len(spread))))
    return middle + centre * spread, whitening / spread[:, None]


@dataclass(frozen=True)
class InputFit:
    """Judges fields by their gauges. Harmless drift is explained away first, and what is left is tested twice.

    One test looks along the direction of each harmful fault that was tried. The other takes the plain distance, and
    so catches the faults that nobody thought of.

    Attributes:
        centre: (gauges,) of sound fields.
        whitening: (gauges, gauges), from a difference to standard deviations. The next three are in those.
        drifts: (drifts, gauges), where each harmless drift leads.
        budgets: (budgets, drifts): an amount of each drift is allowed if this turns it into values of at most 1.
        harms: (harms, gauges), what is left of each harmful fault once drift is explained away.
        faults: each harm's ``kind``, ``where``, ``strength`` and ``kept``.
        limits: of the distance, and of the evidence for a harm.
        fineness: the least and the most contrast at 2 px over that at 8 px, in logs. It follows the magnification.
        side_px: of the fields.
        pieces: the usual number of 64 px squares of tissue in them.
        critic: has the last word on a slide that passes both tests.
    """

    centre: np.ndarray
    whitening: np.ndarray
    drifts: np.ndarray
    budgets: np.ndarray
    harms: np.ndarray
    faults: list[dict[str, Any]]
    limits: tuple[float, float] = (1.0, 1.0)
    fineness: tuple[float, float] = (-9.0, 9.0)
    side_px: int = 512
    pieces: int = 64
    critic: HarmCritic | None = None

    @classmethod
    def _without_limits(cls, gauges: np.ndarray, trials: Sequence[Trial]) -> InputFit:
        passing, harmful = [one for one in trials if one.passes], [one for one in trials if one.load > 1]
        centre, whitening = _whitening(gauges, passing)
        drifts = np.reshape([np.median(trial.moves, axis=0) for trial in passing], (-1, len(centre))) @ whitening
        numbers, loads = [trial.number for trial in passing], [trial.load / _TOTAL_LOAD for trial in passing]
        budgets = np.vstack([np.equal.outer(np.unique(numbers), numbers), loads])
        fit = cls(centre, whitening, drifts, budgets, np.zeros((0, len(centre))), [])
        harms = np.array([fit._unexplained(_consistent(trial.moves) @ whitening) for trial in harmful])
        visible = np.linalg.norm(harms, axis=1) > _LEAST_VISIBLE
        faults = [
            {"kind": one.fault.kind, "where": one.fault.where, "strength": one.strength, "kept": round(one.kept, 3)}
            for one, seen in zip(harmful, visible, strict=True)
            if seen
        ]
        return replace(fit, harms=harms[visible], faults=faults)

    @classmethod
    def calibrate(cls, samples: Sequence[Sample], trials: Sequence[Trial], slack: float = 1.0) -> InputFit:
        """From sound fields. The limits come from how each patient scores under a fit to the others.

        Args:
            samples: of one size, as far as their slides allow.
            trials: the faults, as tried on some of them.
            slack: widens the limit of the evidence, and by its square that of the distance.
        """
        gauges = np.array([sample.gauges() for sample in samples])
        groups = np.unique([sample.group for sample in samples], return_inverse=True)[1]
        folds = groups % _FOLDS if groups.max() + 1 >= _FOLDS else np.arange(len(samples)) * _FOLDS // len(samples)
        moves, random = [move for one in trials if one.passes for move in one.moves], np.random.default_rng(0)
        sound, drifted = [], []
        for fold in np.unique(folds):
            others = cls._without_limits(gauges[folds != fold] if folds.any() else gauges, trials)
            for field in gauges[folds == fold]:
                sound.append(others._tests(others._residual(field)))
                drifted.append(others._tests(others._residual(field + random.choice(moves or [0.0]))))
        # The few oddest fields are no guide to a limit, so it is extrapolated from the bulk.
        (middle, evidence), (high, _) = np.quantile(sound, [0.5, 0.75], axis=0)
        bulk = middle * np.clip((high / max(middle, 1e-6)) ** 4, 1.35, 1.8)
        distance = max(bulk, np.quantile(drifted, 0.75, axis=0)[0], np.sqrt(gauges.shape[1]) / 2)
        limits = slack * (1 + 3 / len(samples)) * np.array([slack * distance, max(1.6 * evidence, _LEAST_EVIDENCE)])
        fit, channels = cls._without_limits(gauges, trials), len(samples[0].pixels)
        if len(fit.harms):  # Where the slides are much alike and harm lies far off, more novelty may pass.
            room = np.quantile(np.linalg.norm(fit.harms, axis=1), [0.25, 0.1]) * [0.65, 0.45]
            limits = room.clip(limits, 1.6 * limits)
        usual = np.quantile(_fineness(gauges, channels), [0.02, 0.98])
        margin = max(0.1 * np.ptp(usual), _LEAST_FINENESS_MARGIN) * (1 + 10 / len(samples))
        fineness = np.round(usual + np.array([-margin, margin]), 3)
        return replace(
            fit,
            limits=(round(float(limits[0]), 3), round(float(limits[1]), 3)),
            fineness=(float(fineness[0]), float(fineness[1])),
            side_px=max(max(sample.pixels.shape[1:]) for sample in samples),
            pieces=int(np.median([sample.tissue.sum() for sample in samples])),
        )

    @cached_property
    def _system(self) -> np.ndarray:
        """Least squares with an unknown for each drift, and one for what each budget has to spare."""
        count = len(self.budgets)
        spare = np.zeros((len(self.centre), count))
        return np.block([[self.drifts.T, spare], [_STIFFNESS * self.budgets, _STIFFNESS * np.eye(count)]])

    def _unexplained(self, difference: np.ndarray) -> np.ndarray:
        wanted = np.r_[difference, np.full(len(self.budgets), _STIFFNESS)]
        return difference - nnls(self._system, wanted, maxiter=100_000)[0][: len(self.drifts)] @ self.drifts

    def _residual(self, gauges: np.ndarray) -> np.ndarray:
        return self._unexplained((gauges - self.centre) @ self.whitening)

    def _tests(self, residual: np.ndarray) -> np.ndarray:
        """The distance, and the most evidence for a harm. A field that is odd in every way needs more of that."""
        distance, lengths = np.linalg.norm(residual), np.linalg.norm(self.harms, axis=1)
        along = self.harms @ residual / lengths
        evidence = along / np.sqrt((_TAIL + (distance**2 - along**2).clip(0)) / (_TAIL + len(residual)))
        return np.array([distance, evidence[along > _LEAST_SHARE * lengths].max(initial=0)])

    def check(self, samples: Sequence[Sample], own_scale: bool = False) -> Finding:
        """Of one slide, from fields spread over it. It does not fit if about a third of them do not.

        ``own_scale`` says that their scaling was fitted to that slide.
        """
        if not samples:
            return Finding(np.inf, NO_TISSUE, 0.0)
        gauges = gauge_each(samples)
        residuals = np.array([self._residual(field) for field in gauges])
        chance = np.sqrt([(1 + max(self.pieces / sample.tissue.sum(), 1)) / 2 for sample in samples])
        scores = np.array([(self._tests(residual) / self.limits).max() for residual in residuals / chance[:, None]])
        if (score := float(np.quantile(scores.clip(max=2), _FIELD_QUANTILE))) <= 1:
            pieces = sum(sample.tissue.sum() for sample in samples)
            middle, reach = np.mean(self.fineness), np.ptp(self.fineness) / 2 + _FINENESS_OF_A_PIECE / np.sqrt(pieces)
            off = float(np.median(_fineness(gauges, len(samples[0].pixels))) - middle) / reach
            if abs(off) <= 1:
                odds = self.critic.score(samples) - self.critic.limit if self.critic else 0
                return Finding(1 + odds, HARMFUL, _KEPT_WHERE_HARM_BEGINS) if odds > 0 else Finding(score)
            kept = min((one["kept"] for one in self.faults if one["kind"] == "size"), default=1.0)
            return Finding(abs(off), _OTHER_SIZE.format("finer" if off > 0 else "coarser"), kept)
        worst = np.argsort(-scores)[: np.count_nonzero(scores > 1)]
        cause, kept = self._name(np.median(residuals[worst], axis=0))
        if cause == UNLIKE:  # No trial speaks for it, so the further it lies, the less is expected.
            kept = min(kept, _NEAR / float(np.median(scores[worst])))
        return Finding(score, self._plain_cause(samples[worst[len(worst) // 2]], own_scale) or cause, kept)

    def _plain_cause(self, sample: Sample, own_scale: bool) -> str:
        """The faults that change a field too much for a direction to describe them, and that can be told outright."""
        values, gauges = sample.pixels[:, ::4, ::4].reshape(len(sample.pixels), -1).astype(np.float32), sample.gauges()
        if len(values) == 1:
            return ""
        if np.ptp(values, axis=0).mean() <= 0.02 * values.std():
            return CAUSES["grey"]
        label_free = np.ptp(sample.scale.mean) > 0 and sample.pixels.dtype == np.uint8 and len(values) == 3
        if label_free and _looks_stained(values) and not _looks_stained(sample.scale.mean[:, 0]):
            return "It has the colours of H&E, so it may be stained already; give the label-free scan."
        weakness = (self.centre - gauges)[places(len(values), "span")]
        if weakness.max() - weakness.min() > np.log(6) and weakness.max() > np.log(6):
            return CAUSES["dead"].format(where=weakness.argmax())

        def distance(order: list[int]) -> float:
            mean, std = (x.ravel()[order if own_scale else ...].tolist() for x in (sample.scale.mean, sample.scale.std))
            moved = sample._replace(pixels=sample.pixels[order], scale=ScaleChannels(mean, std))
            return float(np.linalg.norm(self._residual(moved.gauges())))

        least, order = min((distance(order), order) for order in other_orders(len(values)))
        if least < min(1.3 * self.limits[0], 0.8 * np.linalg.norm(self._residual(gauges))):
            return CAUSES["order"].format(where=",".join(map(str, order)))
        return ""

    def _name(self, residual: np.ndarray) -> tuple[str, float]:
        """The words and the ``kept`` of the harm that explains most of a residual, if that is much of it."""
        if not self.faults:
            return UNLIKE, 0.0
        amounts = (self.harms @ residual / (self.harms**2).sum(axis=1)).clip(0.5, 1.5)
        left = ((residual - amounts[:, None] * self.harms) ** 2).sum(axis=1)
        fault = self.faults[left.argmin()]
        if left.min() < 0.6 * residual @ residual:
            return CAUSES[fault["kind"]].format(**fault), fault["kept"]
        # An unknown fault is taken to harm as much as those that were tried, and lie no further off.
        lengths, kept = np.linalg.norm(self.harms, axis=1), np.array([one["kept"] for one in self.faults])
        return UNLIKE, float(np.median(kept[lengths <= max(np.linalg.norm(residual), lengths.min())]))

    def as_data(self) -> dict[str, Any]:
        """As ``model.json`` stores it: each array as little-endian float32 in Base64."""
        arrays = {name: base64.b64encode(getattr(self, name).astype("<f4").tobytes()).decode() for name in _ARRAYS}
        plain = {"limits": list(self.limits), "side_px": self.side_px, "pieces": self.pieces, "faults": self.faults}
        plain |= {"fineness": list(self.fineness), "critic": self.critic and self.critic.as_data()}
        return {"format_version": FORMAT_VERSION, **plain, **arrays}

    @classmethod
    def from_data(cls, data: Mapping[str, Any], channels: int) -> InputFit:
        """The inverse of :meth:`as_data`. Damaged data raises ``ValueError``, ``KeyError`` or ``TypeError``."""
        if data["format_version"] != FORMAT_VERSION:
            raise ValueError(f"it has format version {data['format_version']}")
        flat = {name: np.frombuffer(base64.b64decode(data[name]), "<f4").astype(float) for name in _ARRAYS}
        count = len(places(channels))
        drifts, (distance, evidence) = len(flat["drifts"]) // count, map(float, data["limits"])
        shapes = count, (count, count), (drifts, count), (-1 if drifts else 1, drifts), (len(data["faults"]), count)
        faults = [
            {"kind": kind, "where": str(one["where"]), "strength": float(one["strength"]), "kept": float(one["kept"])}
            for one in data["faults"]
            for kind in [one["kind"]]
        ]
        finite = all(np.isfinite(values).all() for values in flat.values())
        if not (finite and distance > 0 and evidence > 0 and PIECE_PX <= data["side_px"] <= 4096):
            raise ValueError("its numbers are out of range")
        if not {fault["kind"] for fault in faults} <= set(CAUSES):
            raise ValueError("it names an unknown fault")
        arrays = [flat[name].reshape(shape) for name, shape in zip(_ARRAYS, shapes, strict=True)]
        (coarsest, finest), sizes = map(float, data["fineness"]), (int(data["side_px"]), int(data["pieces"]))
        centre, whitening, moves, budgets, harms = arrays
        fit = cls(centre, whitening, moves, budgets, harms, faults, (distance, evidence), (coarsest, finest), *sizes)
        return replace(fit, critic=data.get("critic") and HarmCritic.from_data(data["critic"], channels))
