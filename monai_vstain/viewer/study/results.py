"""Unblinding a study's answers, and writing what they show.

- ``answers.csv`` has a line for each reader, image and question: ``kind``, ``answer``, ``score``, ``right_answer``,
  ``correct``, ``comment``, ``seconds``, ``interrupted``, ``revised``, ``saved_at`` (UTC) and ``turn``. A blinded pair
  adds ``kind_of_a``, ``kind_of_b`` and the kind that was ``chosen``.
- ``statistics.csv`` has a line for each ``question``, ``statistic``, ``reader`` (empty for all) and ``kind``, with
  ``value``, ``n``, ``cases``, ``groups``, ``readers`` and the answers ``left_out``.

They come from ``study.json``, the key; and ``answers.sqlite``, where a changed answer is a new row of ``answers``, and
``showings`` has a row each time that a trial was opened.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from monai_vstain.analysis.reader_study import Margin, preference_statistics, question_statistics, time_statistics
from monai_vstain.data import carried
from monai_vstain.reports.study_report import write_study_report
from monai_vstain.utils import InputError, Result, write_csv
from monai_vstain.viewer.study.answers import ANSWERS_FILE, AnswerStore
from monai_vstain.viewer.study.form import Question
from monai_vstain.viewer.study.plan import PAIR, Plan, Reader, read_plan

FORMAT_VERSION = 1
_FILES = ("answers.csv", "statistics.csv", "report.html")
_KEYS = ("question", "statistic", "reader", "other_reader", "kind")
_STATISTICS = (*_KEYS, "n", "value", "sd", "low", "high", "p", "p_groups")
_DETAILS = ("count", "cases", "groups", "readers", "left_out", "margin")


def _answer_rows(plan: Plan, reader: Reader, store: AnswerStore) -> Iterator[dict[str, Any]]:
    for position, answer in sorted(store.of(reader.name).items()):
        trial = reader.trials[position]
        case = plan.cases[trial.case]
        letters = plan.letters(trial)
        for (kind, questions), options in zip(plan.asked(trial).items(), answer.choices, strict=True):
            for question, option in zip(questions, options, strict=True):
                side = question.sides[option]
                reference = case.references.get(question.name)
                row = {
                    "reader": reader.name,
                    "position": position + 1,
                    "id": case.id,
                    "group": case.group,
                    "kind": kind,
                    "question": question.name,
                    "answer": question.options[option],
                    "score": question.scores[option],
                    "right_answer": reference,
                    "correct": reference and reference == question.options[option],
                    **{name: value for name, value in answer._asdict().items() if name != "choices"},
                    "turn": trial.turn,
                    "simulated": plan.simulated,
                    "format_version": FORMAT_VERSION,
                }
                if letters:
                    chosen = ("neither" if side is None else trial.kinds[side]) if question.about_pair else None
                    row |= {"kind_of_a": trial.kinds[0], "kind_of_b": trial.kinds[1], "chosen": chosen}
                yield row | carried({name: text for name, text in case.columns.items() if name != "group"}, row)


def _statistics(question: Question, answers: pd.DataFrame) -> Iterator[dict[str, Any]]:
    given = answers[answers.question == question.name]
    margin = Margin(question.margin, question.lower_is_better and question.ordered) if question.margin else None
    if question.about_pair:
        return preference_statistics(given, margin)
    return question_statistics(given, question.options, question.ordered, question.scores, margin)


def analyse_study(folder: Path, output_dir: Path, overwrite: bool = False) -> list[str]:
    """Write ``answers.csv``, ``statistics.csv`` and ``report.html``, of the answers so far. Returns what to say."""
    plan = read_plan(folder)
    if not (folder / ANSWERS_FILE).exists() or (store := AnswerStore(folder)).is_empty():
        raise InputError(f"{folder}: has no answers yet; collect some by 'vstain study serve'.")
    rows = [row for reader in plan.readers for row in _answer_rows(plan, reader, store)]
    answers = pd.DataFrame(rows)
    trials = answers.drop_duplicates(["reader", "position"])
    times = trials[~trials.interrupted]
    times = times.assign(kind=PAIR) if plan.form.side_by_side else times

    statistics = [{"question": q.name} | entry for q in plan.form.questions for entry in _statistics(q, answers)]
    statistics += [{"question": ""} | entry for entry in time_statistics(times)]
    marks = {"simulated": plan.simulated, "format_version": FORMAT_VERSION}
    statistics = [dict.fromkeys(_STATISTICS) | marks | dict.fromkeys(_DETAILS) | entry for entry in statistics]

    notes = ["SIMULATED: these scores are from a dry run, not from a real reading."] * plan.simulated + plan.notes
    for reader in plan.readers:
        if (done := int((trials.reader == reader.name).sum())) < len(reader.trials):
            notes.append(f"{reader.name} has answered {done} of {len(reader.trials)}.")
    if len(times) < len(trials):
        notes.append(f"Reading times leave out the trials that were opened more than once: {len(trials) - len(times)}.")
    form = asdict(plan.form) | {"questions": [asdict(q) | {"scores": q.scores} for q in plan.form.questions]}
    about = {"form": form, "cases": len(plan.cases), "seed": plan.seed, "notes": notes, **marks}
    about |= {"sources": {"Study": folder}, "open_trials": sum(len(r.trials) for r in plan.readers) - len(trials)}
    with Result([output_dir / name for name in _FILES], overwrite=overwrite):
        write_csv(output_dir / _FILES[0], rows)
        write_csv(output_dir / _FILES[1], statistics)
        conclusion = write_study_report(output_dir / _FILES[2], answers, times, statistics, about)
    return [*notes, *conclusion.lines]
