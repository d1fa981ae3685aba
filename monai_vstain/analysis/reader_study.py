"""The statistics of a reader study. Whatever too few or too uniform answers leave undefined is NaN.

They come from a table with a row for each reader and image: ``reader``; ``id``, which a case's two images share;
``group``; and ``kind``, which is ``real`` or ``generated``. Each names its ``statistic``:

- ``mean``, with the sample deviation ``sd``.
- ``paired_t``, ``welch_t``, ``partly_paired_t``: generated minus real, where all, no or some cases have both images.
  The two-tailed ``p`` takes a case's answers as one; ``p_groups`` and the 95% interval, ``low`` to ``high``, a group's.
- ``non_inferiority``: that difference, with the one-tailed ``p`` against the ``margin``; it passes below 0.025. The
  report passes no scale on which generated images more often had no score.
- ``preferred``: the share and ``count`` of pairs in which that ``kind`` was chosen, with sign tests.
- ``anova``: F of a one-way ANOVA between readers.
- ``accuracy``, ``reference_kappa``, ``mcnemar``: against the reference. Shares have Wilson's interval, widened as far
  as a group's answers are alike.
- ``versions_kappa``, ``readers_kappa``: Cohen's, between a case's two images and between two readers. Scales also get
  ``*_weighted_kappa``, with quadratic weights. ``fleiss_kappa`` is between all readers.
- ``seconds_*``: the same for the time from when an image shows to its first answer, less pauses. Trials that were
  opened twice are ``interrupted``, and left out.

No p is corrected for the number of tests, and all hold for the study's own readers.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.metrics import cohen_kappa_score

Entries = Iterator[dict[str, Any]]
_BOTH = ["real", "generated"]


class Margin(NamedTuple):
    """By how much generated images may be worse than real ones, and still be non-inferior."""

    size: float
    lower_is_better: bool = False


@contextmanager
def _uniform_answers_allowed() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


def kappa_on_scale(
    first: ArrayLike, second: ArrayLike, options: int, weights: Literal["linear", "quadratic"] | None = None
) -> float:
    """Agreement beyond chance of two series of answers, each from 0 to ``options - 1``.

    Weights go by the whole scale, so a step that no one used still counts as a step.
    """
    if len(np.union1d(first, second)) < 2:
        return math.nan
    return float(cohen_kappa_score(first, second, labels=np.arange(options), weights=weights))


def fleiss_kappa(ratings: ArrayLike) -> float:
    """Agreement beyond chance of several readers, from their answers as (images, readers).

    >>> fleiss_kappa([[1, 1, 1], [2, 2, 2]])
    1.0
    """
    answers = np.asarray(ratings)
    used, readers = np.unique(answers), answers.shape[1]
    if len(used) < 2 or readers < 2:
        return math.nan
    counts = (answers[..., None] == used).sum(axis=1)
    observed = (counts * (counts - 1)).sum(axis=1).mean() / (readers * (readers - 1))
    chance = np.square(counts.sum(axis=0) / answers.size).sum()
    return float((observed - chance) / (1 - chance))


def _each_reader_then_all(answers: pd.DataFrame) -> Iterator[tuple[str | None, pd.DataFrame]]:
    yield from answers.groupby("reader", sort=False)
    if answers.reader.nunique() > 1:
        yield None, answers


def _pairs(answers: pd.DataFrame, column: str) -> pd.DataFrame:
    """``real`` and ``generated`` values, where a reader has judged both of a case."""
    return answers.pivot(index=["reader", "id", "group"], columns="kind", values=column).reindex(columns=_BOTH).dropna()


def _sample(answers: pd.DataFrame) -> dict[str, int]:
    return {"cases": answers.id.nunique(), "groups": answers.group.nunique(), "readers": answers.reader.nunique()}


def _standard_error(answers: pd.DataFrame, column: str, unit: str) -> tuple[float, float]:
    """Of the generated mean minus the real one, where only answers of different ``unit`` are independent.

    With it come the degrees of freedom. Both are the paired t-test's where every unit has both kinds, and Welch's
    where none has; in between, the degrees of freedom go from the one to the other with the share of lone images.
    """
    by_kind = answers.groupby("kind")[column]
    pulls = (answers[column] - by_kind.transform("mean")) / by_kind.transform("size")
    table = pulls.groupby([answers[unit], answers.kind]).sum().unstack()
    units, both = table.count(), len(table.dropna())
    if units.min() < 2:
        return math.nan, math.nan
    table = table.fillna(0) * np.sqrt(units / (units - 1))
    variances = np.square(table).sum()
    welch = variances.sum() ** 2 / (variances**2 / (units - 1)).sum() if variances.any() else len(table) - 1
    lone = (len(table) - both) / units.sum()
    return round(float(np.linalg.norm(table.generated - table.real)), 12), (1 - lone) * (both - 1) + lone * welch


def _compare_kinds(answers: pd.DataFrame, column: str, step: float, margin: Margin | None, **entry: Any) -> Entries:
    """The generated mean minus the real one, over all ``answers``, whose values differ by at least ``step``."""
    if set(answers.kind) != set(_BOTH):
        return
    means, kinds, sample = (
        answers.groupby("kind")[column].mean(),
        answers.groupby("id").kind.nunique(),
        _sample(answers),
    )
    difference = float(means.generated - means.real)
    # Even where no case has differed, this share of cases may: answers that all agree leave a doubt.
    least_reach = step * (1 - 0.025 ** (1 / len(kinds))) + 1e-12

    def two_tailed(unit: str) -> float:
        error, freedom = _standard_error(answers, column, unit)
        return float(2 * stats.t.sf(abs(difference) / (error or least_reach / stats.t.isf(0.025, freedom)), freedom))

    error, freedom = _standard_error(answers, column, "group")
    critical = stats.t.isf(0.025, freedom)
    reach = float(np.maximum(critical * error, least_reach))
    entry |= sample | {"n": len(kinds), "value": difference, "low": difference - reach, "high": difference + reach}
    if answers[column].dtype == bool:
        entry |= {end: float(np.clip(entry[end], -1, 1)) for end in ("low", "high")}
    name = "paired_t" if kinds.min() == 2 else "welch_t" if kinds.max() == 1 else "partly_paired_t"
    yield entry | {"statistic": name, "p": two_tailed("id"), "p_groups": two_tailed("group")}
    if margin:
        room = margin.size + (-difference if margin.lower_is_better else difference)
        p = float(stats.t.sf(room * critical / reach, freedom))
        yield entry | {"statistic": "non_inferiority", "margin": margin.size, "p": p}


def _compare_means(answers: pd.DataFrame, column: str, step: float = 0, margin: Margin | None = None) -> Entries:
    for reader, given in _each_reader_then_all(answers):
        for kind, part in given.groupby("kind"):
            scored = part.dropna(subset=column)
            entry = {"statistic": "mean", "reader": reader, "kind": kind, "n": len(scored), **_sample(scored)}
            values = {"value": float(scored[column].mean()), "sd": float(scored[column].std())}
            yield entry | values | {"left_out": len(part) - len(scored)}
        yield from _compare_kinds(given.dropna(subset=column), column, step, margin, reader=reader)


def _share(answers: pd.DataFrame, hits: pd.Series) -> dict[str, float]:
    """With Wilson's 95% interval, for as many independent answers as the spread between groups allows."""
    share, groups = float(hits.mean()), answers.group.nunique()
    variance = np.square((hits - share).groupby(answers.group).sum() / len(hits)).sum() * groups / max(groups - 1, 1)
    n = np.clip(share * (1 - share) / variance, groups, len(hits)) if variance > 1e-12 else groups
    z2 = stats.norm.isf(0.025) ** 2
    middle, reach = (n * share + z2 / 2) / (n + z2), math.sqrt(z2 * (n * share * (1 - share) + z2 / 4)) / (n + z2)
    counts = {"n": len(hits), "count": int(hits.sum()), **_sample(answers)}
    return counts | {"value": share, "low": float(max(middle - reach, 0)), "high": float(min(middle + reach, 1))}


def _sign_test(differences: pd.Series) -> float:
    above, below = int((differences > 0).sum()), int((differences < 0).sum())
    return float(stats.binomtest(above, above + below).pvalue) if above + below else 1.0


def _compare_readers(answers: pd.DataFrame) -> Entries:
    for kind, given in answers.groupby("kind"):
        scores = [values.to_numpy(float) for _, values in given.groupby("reader").score]
        if 1 < len(scores) < len(given):
            with _uniform_answers_allowed():
                test = stats.f_oneway(*scores)
            entry = {"statistic": "anova", "kind": kind, "n": len(given)}
            yield entry | {"value": float(test.statistic), "p": float(test.pvalue)}


def _against_reference(answers: pd.DataFrame, options: Sequence[str], margin: Margin | None) -> Entries:
    answers = answers.assign(hit=answers.answer == answers.right_answer)
    for reader, everything in _each_reader_then_all(answers):
        given = everything.dropna(subset="right_answer")
        for kind, part in given.groupby("kind"):
            entry = {"reader": reader, "kind": kind, "left_out": int((everything.kind == kind).sum()) - len(part)}
            yield entry | {"statistic": "accuracy"} | _share(part, part.hit)
            kappa = kappa_on_scale(part.code, part.right_answer.map(options.index), len(options))
            yield entry | {"statistic": "reference_kappa", "n": len(part), "value": kappa}
        yield from _compare_kinds(given, "hit", 1, margin, reader=reader)
        if reader is not None and len(pairs := _pairs(given, "hit").astype(int)):
            gains = pairs.generated - pairs.real
            entry = {"statistic": "mcnemar", "reader": reader, "n": len(pairs), "value": float(gains.mean())}
            yield entry | {"p": _sign_test(gains), "left_out": len(everything) - 2 * len(pairs)}


def _kappas(both: pd.DataFrame, options: int, ordered: bool, prefix: str, **entry: Any) -> Entries:
    first, second = both.to_numpy(int).T
    if len(both):
        entry["n"] = len(both)
        yield entry | {"statistic": f"{prefix}_kappa", "value": kappa_on_scale(first, second, options)}
    if len(both) and ordered:
        yield entry | {
            "statistic": f"{prefix}_weighted_kappa",
            "value": kappa_on_scale(first, second, options, "quadratic"),
        }


def _agreement(answers: pd.DataFrame, options: int, ordered: bool) -> Entries:
    for reader, given in answers.groupby("reader", sort=False):
        yield from _kappas(_pairs(given, "code"), options, ordered, "versions", reader=reader)
    for kind, given in answers.groupby("kind"):
        ratings = given.pivot(index="id", columns="reader", values="code")
        for one, other in itertools.combinations(given.reader.unique(), 2):
            both = ratings[[one, other]].dropna()
            yield from _kappas(both, options, ordered, "readers", reader=one, other_reader=other, kind=kind)
        if ratings.shape[1] > 1 and len(complete := ratings.dropna()):
            entry = {"statistic": "fleiss_kappa", "kind": kind, "n": len(complete), "value": fleiss_kappa(complete)}
            yield entry | {"left_out": len(given) - complete.size}


def question_statistics(
    answers: pd.DataFrame,
    options: Sequence[str],
    ordered: bool,
    scores: Sequence[int | None] = (),
    margin: Margin | None = None,
) -> Entries:
    """All statistics of one question on single images.

    Args:
        answers: also with ``answer``, one of ``options``; and, unless they are ordered, ``right_answer`` or None.
        options: what readers chose from.
        ordered: whether those are a scale.
        scores: what each step of that scale counts, or None where it has no score; by default 1, 2, ...
        margin: of the non-inferiority test, in scores or in accuracy.
    """
    if ordered:
        steps = {o: n for o, n in zip(options, scores or itertools.count(1), strict=False) if n is not None}
        answers, options = answers.assign(score=answers.answer.map(steps)), list(steps)
        yield from _compare_means(answers, "score", 1, margin)
        answers = answers.dropna(subset="score")
        yield from _compare_readers(answers)
    answers = answers.assign(code=answers.answer.map(options.index))
    if not ordered:
        yield from _against_reference(answers, options, margin)
    yield from _agreement(answers, len(options), ordered)


def preference_statistics(answers: pd.DataFrame, margin: Margin | None = None) -> Entries:
    """All statistics of one question on pairs. Each answer's ``chosen`` is ``real``, ``generated`` or ``neither``."""
    outcomes = [*_BOTH, "neither"]
    for reader, given in _each_reader_then_all(answers):
        lead = given.chosen.map({"real": -1, "generated": 1, "neither": 0})
        tests = {
            name: _sign_test(lead.groupby(given[unit]).sum()) for name, unit in (("p", "id"), ("p_groups", "group"))
        }
        for kind in outcomes:
            entry = {"statistic": "preferred", "reader": reader, "kind": kind} | _share(given, given.chosen == kind)
            yield entry | (tests if kind in _BOTH else {})
        won = [given.assign(kind=kind, won=given.chosen == kind) for kind in _BOTH]
        yield from _compare_kinds(pd.concat(won, ignore_index=True), "won", 1, margin, reader=reader)
    yield from _agreement(answers.assign(code=answers.chosen.map(outcomes.index)), len(outcomes), False)


def time_statistics(trials: pd.DataFrame) -> Entries:
    """Means and tests of the column ``seconds``, as ``seconds_mean`` and so on."""
    for entry in _compare_means(trials, "seconds"):
        yield entry | {"statistic": f"seconds_{entry['statistic']}"}
