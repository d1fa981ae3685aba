"""The report of a reader study."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monai_vstain.reports.pages import write_page
from monai_vstain.reports.plots import new_figure, pixels_of

_KINDS = {"real": ("#0072b2", "low", -1), "generated": ("#e69f00", "high", 1), "pair": ("#009e73", "both", 0)}


def violins(answers: pd.DataFrame, column: str, steps: Mapping[int, str] | None = None) -> np.ndarray:
    """For each reader and for all, real values to the left and generated ones to the right, with mean and deviation.

    Args:
        answers: with ``reader`` and ``kind``.
        column: what to plot.
        steps: the name of each score; none for a measurement.
    """
    readers = list(answers.groupby("reader", sort=False))
    readers += [("All readers", answers)] * (len(readers) > 1)
    with new_figure(min(12, 4.5 + 1.5 * len(readers)), 2.9) as figure:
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
        figure.legend([marks[kind] for kind in kinds], kinds, loc="outside right upper", frameon=False)
        return pixels_of(figure)


def _counts(answers: pd.DataFrame) -> list[tuple[str, str, int, int]]:
    """(right answer, answer, count on real images, count on generated ones), over all readers."""
    table = pd.crosstab([answers.right_answer.fillna(""), answers.answer], answers.kind)
    table = table.reindex(columns=["real", "generated"], fill_value=0)
    return [(right, given, real, generated) for (right, given), real, generated in table.itertuples()]


def write_study_report(
    path: Path,
    answers: pd.DataFrame,
    times: pd.DataFrame,
    statistics: Sequence[Mapping[str, Any]],
    about: Mapping[str, Any],
) -> None:
    """Write the page.

    Args:
        path: of the HTML file.
        answers: the rows of ``answers.csv``.
        times: one of those for each trial whose time counts.
        statistics: the rows of ``statistics.csv``.
        about: the study's ``form`` with each question's ``scores``, its number of ``cases``, its ``seed``, ``notes``
            and ``simulated``.
    """
    questions = []
    for question in about["form"]["questions"]:
        given = answers[answers.question == question["name"]]
        steps = dict(zip(question["scores"], question["options"], strict=True))
        plot = violins(given, "score", steps) if question["ordered"] else None
        questions.append(question | {"plot": plot, "counts": [] if question["ordered"] else _counts(given)})
    keys = ("question", "statistic", "reader", "kind", "other_reader")
    write_page(
        path,
        "study.html",
        **about,
        questions=questions,
        readers=list(answers.reader.unique()),
        kinds=[kind for kind in _KINDS if kind in set(answers.kind)],
        time_kinds=[kind for kind in _KINDS if kind in set(times.kind)],
        time_plot=violins(times, "seconds") if len(times) else None,
        found={tuple(entry[key] for key in keys): entry for entry in statistics},
        comments=answers[answers.comment != ""].drop_duplicates(["reader", "position"]).to_dict("records"),
    )
