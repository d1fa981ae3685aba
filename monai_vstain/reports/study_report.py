"""The report of a reader study."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monai_vstain.reports.conclusion import Conclusion
from monai_vstain.reports.pages import number, p_value, write_page
from monai_vstain.reports.plots import new_figure, pixels_of
from monai_vstain.utils import count_of

_KINDS = {"real": ("#0072b2", "low", -1), "generated": ("#e69f00", "high", 1), "pair": ("#009e73", "both", 0)}
_DETAILS = {
    "reference_kappa": "Kappa against the reference",
    "mcnemar": "McNemar's test of accuracy",
    "versions_kappa": "Kappa between a case's two images",
    "versions_weighted_kappa": "Weighted kappa between a case's two images",
    "readers_kappa": "Cohen's kappa",
    "readers_weighted_kappa": "Cohen's weighted kappa",
    "fleiss_kappa": "Fleiss' kappa",
    "anova": "F of an ANOVA between readers",
}
_OUTCOMES = {
    "worse": "Generated images were judged worse than real ones.",
    "open": "This study does not show that generated images are as good as real ones.",
    "non-inferior": "Generated images were non-inferior to real ones, within the form's margins.",
}
Question = Mapping[str, Any]


def violins(answers: pd.DataFrame, column: str, steps: Mapping[int, str] | None = None) -> np.ndarray:
    """For each reader and for all, real values to the left and generated ones to the right, with mean and deviation.

    Args:
        answers: with ``reader`` and ``kind``.
        column: what to plot.
        steps: the name of each score; none for a measurement.
    """
    readers = list(answers.groupby("reader", sort=False))
    readers += [("All readers", answers)] * (len(readers) > 1)
    with new_figure(min(10, 2.6 + 0.9 * len(readers)), 2.9) as figure:
        axes, marks = figure.add_subplot(), {}
        for place, (_, given) in enumerate(readers):
            for kind, values in given.groupby("kind")[column]:
                colour, side, sign = _KINDS[kind]
                drawn = axes.violinplot(values.to_numpy(float), [place], widths=0.8, side=side, showextrema=False)
                drawn["bodies"][0].set(facecolor=colour, alpha=0.45)
                deviation = np.nan_to_num(values.std())
                marks[kind] = axes.errorbar(place + 0.07 * sign, values.mean(), deviation, fmt="o", color=colour)
        axes.set_xticks(range(len(readers)), [name[:20] for name, _ in readers], rotation=45 * (len(readers) > 7))
        if steps:
            names = {n: step if len(step) <= 24 else f"{step[:23]}…" for n, step in steps.items()}
            axes.set_yticks(list(steps), [name if name == str(n) else f"{name}  {n}" for n, name in names.items()])
            axes.set_ylim(min(steps) - 0.4, max(steps) + 0.4)
        else:
            axes.set(ylabel=column, ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        kinds = [kind for kind in _KINDS if kind in marks]
        figure.legend([marks[kind] for kind in kinds], kinds, loc="outside upper right", ncols=2, frameon=False)
        return pixels_of(figure)


def _tables(question: Question, given: pd.DataFrame) -> dict[str, Any]:
    """What the page shows of a question's answers, over all readers, in the form's order."""
    kinds = [kind for kind in _KINDS if kind in set(given.kind)]
    if question["about_pair"]:
        parts = {f"Where {side} was real": given[given[f"kind_of_{side.lower()}"] == "real"] for side in "AB"}
    else:
        parts = {f"On {kind} images": given[given.kind == kind] for kind in kinds}
    wrong = given[given.right_answer.notna() & (given.right_answer != given.answer)]
    mistakes = [
        (right, answer, int((part.kind == "real").sum()), int((part.kind == "generated").sum()))
        for (right, answer), part in wrong.groupby(["right_answer", "answer"])
    ]
    steps = {n: step for n, step in zip(question["scores"], question["options"], strict=True) if n is not None}
    scored = given.dropna(subset="score")
    return {
        "kinds": kinds,
        "counts": {title: part.answer.value_counts().to_dict() for title, part in parts.items()},
        "has_reference": given.right_answer.notna().any(),
        "mistakes": sorted(mistakes, key=lambda mistake: [*map(question["options"].index, mistake[:2])]),
        "plot": violins(scored, "score", steps) if len(scored) else None,
    }


def _figures(question: Question, of: Callable[..., Any]) -> str:
    """Real and generated images' results in words; empty where answers are only counted."""
    if question["about_pair"]:
        first, second = sorted((of("preferred", kind) for kind in ("real", "generated")), key=lambda e: -e["count"])
        return (
            f"{first['kind']} preferred, {first['count']} of {first['n']} (95% interval {first['low']:.0%} to "
            f"{first['high']:.0%}; p {p_value(first['p'])}); {second['kind']} preferred, {second['count']}."
        )
    statistic = "mean" if question["ordered"] else "accuracy"
    parts = [
        f"{kind} {number(e['value'], 2)} (n = {e['n']}{f', {left} more without a score' if left else ''})"
        for kind in ("real", "generated")
        if (e := of(statistic, kind))
        for left in [question["ordered"] and e["left_out"]]
    ]
    return f"{statistic}, {'; '.join(parts)}." if parts else ""


def _outcome(question: Question, of: Callable[..., Any]) -> tuple[str | None, str]:
    """A key of ``_OUTCOMES``, or None where the form states no margin and readers chose no favourite; and why."""
    if not (found := of("difference")) or np.isnan(found["low"]):
        return "open" if question["margin"] else None, "Too few patients have been read for a test." * bool(found)
    words = f"Generated minus real: {found['value']:+.2f} ({found['low']:+.2f} to {found['high']:+.2f})"
    lower = question["lower_is_better"] and question["ordered"]
    worse = found["low"] > 0 if lower else found["high"] < 0
    if not (test := of("non_inferiority")):
        return "worse" if worse and not question["ordered"] else None, f"{words}."
    words = f"{words}, against a margin of {test['margin']:g}:"
    if test["p"] >= 0.025:
        return ("worse", f"{words} worse.") if worse else ("open", f"{words} non-inferiority is not shown.")
    if question["ordered"]:
        real, generated = (
            e["left_out"] / (e["n"] + e["left_out"]) for e in (of("mean", "real"), of("mean", "generated"))
        )
        if generated > real:
            return "open", f"{words} within it, but generated images more often got no score, which it leaves out."
    return "non-inferior", f"{words} non-inferior (one-tailed p {p_value(test['p'])})."


def _conclusion(
    questions: Sequence[Question], find: Callable[..., Any], readers: list[str], open_trials: int
) -> Conclusion:
    findings, outcomes = [], set()
    for question in questions:

        def of(statistic: str, kind: str | None = None, name: str = question["name"]) -> Any:
            return find(name, statistic, None if len(readers) > 1 else readers[0], kind)

        outcome, why = _outcome(question, of)
        outcomes.add(outcome)
        if figures := _figures(question, of):
            findings.append(f"{question['text'].rstrip(':')} \u2014 {figures} {why}".strip())
    worst = next((outcome for outcome in _OUTCOMES if outcome in outcomes), "")
    headline = _OUTCOMES.get(worst, "The form states no margin, so this study describes the images and passes none.")
    if open_trials:
        step = f"wait for the {count_of(open_trials, 'answer')} still missing; stopping on a good result biases it."
        return Conclusion("bad" if worst == "worse" else "doubtful", f"Unfinished. {headline}", findings, step)
    if worst == "worse":
        return Conclusion("bad", headline, findings, "read the comments, improve the model, and study new cases.")
    if worst == "non-inferior":
        return Conclusion("good", headline, findings, "confirm it with other readers, and on slides from elsewhere.")
    step = "repeat the study with more patients." if worst else "give a question a margin to test non-inferiority."
    return Conclusion("doubtful", headline, findings, step)


def write_study_report(
    path: Path,
    answers: pd.DataFrame,
    times: pd.DataFrame,
    statistics: Sequence[Mapping[str, Any]],
    about: Mapping[str, Any],
) -> Conclusion:
    """Write the page, and return what it opens with.

    Args:
        path: of the HTML file.
        answers: the rows of ``answers.csv``.
        times: one of those for each trial whose time counts.
        statistics: the rows of ``statistics.csv``.
        about: the study's ``form`` with each question's ``scores``, its number of ``cases``, its ``seed``, ``notes``,
            ``simulated``, its ``sources`` and the number of ``open_trials``.
    """
    found = {
        (e["question"], re.sub(r"(partly_)?(paired|welch)_t", "difference", e["statistic"]), e["reader"], e["kind"]): e
        for e in statistics
    }

    def find(question: str, statistic: str, reader: str | None, kind: str | None = None) -> Any:
        return found.get((question, statistic, reader, kind))

    questions, readers = [], list(answers.reader.unique())
    for question in about["form"]["questions"]:
        own = [
            e for name in _DETAILS for e in statistics if (e["question"], e["statistic"]) == (question["name"], name)
        ]
        questions.append(question | _tables(question, answers[answers.question == question["name"]]) | {"details": own})
    conclusion = _conclusion(questions, find, readers, about["open_trials"])
    write_page(
        path,
        "study.html",
        **about,
        conclusion=conclusion,
        questions=questions,
        readers=readers,
        titles=_DETAILS,
        time_kinds=[kind for kind in _KINDS if kind in set(times.kind)],
        time_plot=violins(times, "seconds") if len(times) else None,
        find=find,
        comments=answers[answers.comment != ""].drop_duplicates(["reader", "position"]).to_dict("records"),
    )
    return conclusion
