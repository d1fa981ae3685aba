"""What a report opens with, and the marks that it rests on.

A score is marked better or worse where the 95% t-interval of its difference from the baseline excludes zero. That is
over patients, or over fields where there are fewer than five patients. With under three fields it is untested.

- ``registain`` is decided by nuclei F1, dye r and ΔE; without nuclei, by aligned PSNR, aligned SSIM and ΔE. It can be
  relied on from a nuclei recall and precision of 0.8, and fails outright where either is under 0.5.
- ``ecut`` without pairs is decided by patch distance, by a tenth. It can never be relied on, and fails outright when
  inverted or collapsed.
- ``nuclei`` is decided by AJI, PQ and F1, and can be relied on from an F1 of 0.7.
- ``msr`` is decided by PSNR and SSIM at the largest scale, and nuclei F1.
- ``stepff`` is decided by accuracy and AUROC, and can be relied on from an accuracy of 0.8. It fails outright where
  neither accuracy nor mean recall is better.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from numpy.typing import ArrayLike

from monai_vstain.reports.measures import SCORES, Score
from monai_vstain.utils import count_of

Level = Literal["good", "doubtful", "bad"]
_WORDS: dict[Level, str] = {"good": "better", "doubtful": "not clearly different", "bad": "worse"}
_LEAST_PATIENTS, _LEAST_FIELDS = 5, 3


class Conclusion(NamedTuple):
    """A ``headline`` in plain words, the ``findings`` that it rests on, and what to do next."""

    level: Level
    headline: str
    findings: Sequence[str]
    next_step: str

    @property
    def lines(self) -> list[str]:
        return [self.headline, *self.findings, f"Next: {self.next_step}"]


class Mark(NamedTuple):
    """How a score stands against another. One that is not ``tested`` goes by the means alone."""

    level: Level
    tested: bool = True

    @property
    def words(self) -> str:
        return _WORDS[self.level] + ", untested" * (not self.tested)

    @classmethod
    def of_gain(cls, gain: float, low: float = math.nan, high: float = math.nan) -> Mark:
        """From a gain and its 95% interval, if it has one."""
        tested = not math.isnan(low)
        low, high = (low, high) if tested else (gain, gain)
        return cls("good" if low > 0 else "bad" if high < 0 else "doubtful", tested)

    @classmethod
    def of_fields(cls, score: Score, ours: ArrayLike, theirs: ArrayLike, groups: Sequence[str]) -> Mark | None:
        """By a paired t-interval over patients; over fields where there are under five, if there are three of those."""
        import pandas as pd  # With scipy.stats it takes half a second, which qc and pair do not need.
        from scipy import stats

        gains = pd.Series(score.merit(ours) - score.merit(theirs), list(groups)).dropna()
        if not score.best or gains.empty:
            return None
        if gains.index.nunique() >= _LEAST_PATIENTS:
            gains = gains.groupby(level=0).mean()
        reach = stats.t.isf(0.025, len(gains) - 1) * gains.sem() if len(gains) >= _LEAST_FIELDS else math.nan
        gain = round(gains.mean(), score.digits) and gains.mean()  # One too small to show on the page is none.
        return cls.of_gain(gain, gain - reach, gain + reach)


def listed_marks(marks: Mapping[str, Mark], scores: Mapping[str, Score] = SCORES) -> str:
    """As in "better in PSNR and SSIM; worse in Sharpness"."""
    titles = {level: [scores[n].title.split(",")[0] for n in marks if marks[n].level == level] for level in _WORDS}
    return "; ".join(f"{_WORDS[level]} in {', '.join(names)}" for level, names in titles.items() if names)


def conclude_on_model(
    marks: Mapping[str, Mark],
    baseline: str,
    rows: str,
    patients: int,
    findings: Sequence[str] = (),
    caveats: Sequence[str] = (),
    failure: str = "",
    remedy: str = "train for longer or on more patients, and look at the worst fields for a cause.",
    scores: Mapping[str, Score] = SCORES,
) -> Conclusion:
    """Whether a model is usable.

    Args:
        marks: of the deciding scores, against the ``baseline``.
        baseline: its name.
        rows: which were scored, such as ``val``.
        patients: how many were.
        findings: what else a reader needs.
        caveats: why it is not to be relied on, even if it beats the baseline.
        failure: why it is not to be used, whatever it scores.
        remedy: the next step for a model that is not good.
        scores: what those of ``marks`` are called.
    """
    levels = {mark.level for mark in marks.values()}
    if not all(mark.tested for mark in marks.values()):
        remedy = "score more fields and patients." if levels == {"good"} and not (caveats or failure) else remedy
        caveats = [*caveats, "Too little was scored for a test, so these marks may be chance."]
    found = [f"Against the {baseline}: {listed_marks(marks, scores)}."] * bool(marks) + [*findings, *caveats]
    if patients < _LEAST_PATIENTS:
        found.append(f"This rests on {count_of(patients, 'patient')}, and may not hold for others.")
    if failure:
        return Conclusion("bad", f"Do not use this model: {failure}.", found, remedy)
    if "good" not in levels and "bad" in levels:
        return Conclusion("bad", f"Do not use this model: it is worse than the {baseline}.", found, remedy)
    if "good" not in levels:
        headline = f"This model is not shown to be usable: it does not clearly beat the {baseline}."
        return Conclusion("bad", headline, found, f"score more patients, if these are few; otherwise {remedy}")
    if caveats or "bad" in levels:
        beats = f"it beats the {baseline}{' only in part' * ('bad' in levels)}"
        return Conclusion("doubtful", f"Use this model only with review: {beats}, and doubts remain.", found, remedy)
    step = "use it on tissue and scans like these, and look at what it marks for review."
    if rows == "val":
        step = "these rows chose the weights, so score other patients by 'vstain evaluate'."
    return Conclusion("good", f"This model is usable on data like these: it beats the {baseline}.", found, step)
