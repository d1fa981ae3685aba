"""The statistics of a reader study. Whatever too few or too uniform answers leave undefined is NaN.

Answers come as a table with a row for each reader and image: ``reader``; ``id``, which a case's two images share;
``group``; and ``kind``, which is ``real`` or ``generated``. Statistics go out as dictionaries that name their
``statistic``, and where they apply to one, their ``reader`` and ``kind``. docs/study.md lists them.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from monai_vstain.analysis.statistics import paired_test

Entries = Iterator[dict[str, Any]]
_BOTH = ["real", "generated"]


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
    """Agreement beyond chance of several readers, from their answers as (images, readers)."""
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


def _compare_means(answers: pd.DataFrame, column: str) -> Entries:
    for reader, given in _each_reader_then_all(answers):
        for kind, values in given.groupby("kind")[column]:
            entry = {"statistic": "mean", "reader": reader, "kind": kind, "n": len(values)}
            yield entry | {"value": float(values.mean()), "sd": float(values.std())}
        # Readers' scores of one case are not independent, so they are averaged first.
        pairs = _pairs(given, column).groupby(["id", "group"]).mean()
        cases = given.groupby(["kind", "id"])[column].mean()
        if len(pairs):
            test = paired_test(pairs.generated.to_numpy(), pairs.real.to_numpy(), pairs.index.get_level_values("group"))
            entry = {"statistic": "paired_t", "reader": reader, "n": test["pairs"], "value": test["difference"]}
            yield entry | {name: test[name] for name in ("low", "high", "p", "p_groups")}
        elif set(given.kind) == set(_BOTH):
            with _uniform_answers_allowed():
                welch = stats.ttest_ind(cases["generated"], cases["real"], equal_var=False)
                low, high = welch.confidence_interval()
            difference = float(cases["generated"].mean() - cases["real"].mean())
            entry = {"statistic": "welch_t", "reader": reader, "n": len(cases), "value": difference}
            yield entry | {"low": float(low), "high": float(high), "p": float(welch.pvalue)}


def _compare_readers(answers: pd.DataFrame) -> Entries:
    for kind, given in answers.groupby("kind"):
        scores = [values.to_numpy(float) for _, values in given.groupby("reader").score]
        if 1 < len(scores) < len(given):
            with _uniform_answers_allowed():
                test = stats.f_oneway(*scores)
            entry = {"statistic": "anova", "kind": kind, "n": len(given)}
            yield entry | {"value": float(test.statistic), "p": float(test.pvalue)}


def _against_reference(answers: pd.DataFrame, options: Sequence[str]) -> Entries:
    answers = answers.assign(truth=answers.right_answer.map(options.index), hit=answers.answer == answers.right_answer)
    for reader, given in _each_reader_then_all(answers):
        for kind, part in given.groupby("kind"):
            entry = {"reader": reader, "kind": kind, "n": len(part)}
            accuracy = entry | {"statistic": "accuracy", "value": float(part.hit.mean())}
            if reader is not None:
                low, high = stats.binomtest(int(part.hit.sum()), len(part)).proportion_ci(method="wilson")
                accuracy |= {"low": float(low), "high": float(high)}
            yield accuracy
            yield entry | {"statistic": "reference_kappa", "value": kappa_on_scale(part.code, part.truth, len(options))}
        if reader is not None and len(pairs := _pairs(given, "hit").astype(int)):
            gained, lost = int((pairs.generated > pairs.real).sum()), int((pairs.generated < pairs.real).sum())
            p = float(stats.binomtest(gained, gained + lost).pvalue) if gained + lost else 1.0
            yield {
                "statistic": "mcnemar",
                "reader": reader,
                "n": len(pairs),
                "value": (gained - lost) / len(pairs),
                "p": p,
            }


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
            yield {"statistic": "fleiss_kappa", "kind": kind, "n": len(complete), "value": fleiss_kappa(complete)}


def question_statistics(
    answers: pd.DataFrame, options: Sequence[str], ordered: bool, scores: Sequence[int] = ()
) -> Entries:
    """All statistics of one question.

    Args:
        answers: also with ``answer``, one of ``options``; and, unless they are ordered, ``right_answer`` or None.
        options: what readers chose from.
        ordered: whether those are a scale.
        scores: what each step of that scale counts; by default 1, 2, ...
    """
    codes = answers.answer.map(options.index)
    answers = answers.assign(code=codes, score=codes.map(scores.__getitem__) if scores else codes + 1)
    if ordered:
        yield from _compare_means(answers, "score")
        yield from _compare_readers(answers)
    else:
        yield from _against_reference(answers.dropna(subset="right_answer"), options)
    yield from _agreement(answers, len(options), ordered)


def time_statistics(trials: pd.DataFrame) -> Entries:
    """Means and tests of the column ``seconds``, as ``seconds_mean`` and so on."""
    for entry in _compare_means(trials, "seconds"):
        yield entry | {"statistic": f"seconds_{entry['statistic']}"}
