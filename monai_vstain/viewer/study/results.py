"""Unblinding a study's answers, and writing what they show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from monai_vstain.analysis.reader_study import question_statistics, time_statistics
from monai_vstain.data import carried
from monai_vstain.reports.study_report import write_study_report
from monai_vstain.utils import InputError, all_or_nothing, refuse_existing, write_csv
from monai_vstain.viewer.study.answers import ANSWERS_FILE, AnswerStore
from monai_vstain.viewer.study.plan import Plan, Reader, read_plan

FORMAT_VERSION = 1
_FILES = ("answers.csv", "statistics.csv", "report.html")
_STATISTICS = ("question", "statistic", "reader", "other_reader", "kind", "n", "value", "sd", "low", "high", "p")


def _answer_rows(plan: Plan, reader: Reader, store: AnswerStore) -> Iterator[dict[str, Any]]:
    for position, answer in sorted(store.of(reader.name).items()):
        trial = reader.trials[position]
        case = plan.cases[trial.case]
        for kind, options in zip(plan.judged(trial), answer.choices, strict=True):
            for question, option in zip(plan.form.questions, options, strict=True):
                reference = case.references.get(question.name)
                row = {
                    "reader": reader.name,
                    "position": position + 1,
                    "id": case.id,
                    "group": case.group,
                    "kind": kind,
                    "question": question.name,
                    "answer": question.options[option],
                    "score": question.scores[option] if question.ordered else None,
                    "right_answer": reference,
                    "correct": reference and reference == question.options[option],
                    **{name: value for name, value in answer._asdict().items() if name != "choices"},
                    "turn": trial.turn,
                    "simulated": plan.simulated,
                    "format_version": FORMAT_VERSION,
                }
                yield row | carried({name: text for name, text in case.columns.items() if name != "group"}, row)


def analyse_study(folder: Path, output_dir: Path, overwrite: bool = False) -> list[str]:
    """Write ``answers.csv``, ``statistics.csv`` and ``report.html``, of the answers so far. Returns the notes."""
    plan = read_plan(folder)
    if not (folder / ANSWERS_FILE).exists() or (store := AnswerStore(folder)).is_empty():
        raise InputError(f"{folder}: has no answers yet; collect some by 'vstain study serve'.")
    refuse_existing((output_dir / name for name in _FILES), overwrite)
    rows = [row for reader in plan.readers for row in _answer_rows(plan, reader, store)]
    answers = pd.DataFrame(rows)
    trials = answers.drop_duplicates(["reader", "position"])
    times = trials[~trials.interrupted]
    times = times.assign(kind="pair") if plan.form.side_by_side else times

    statistics = [
        {"question": q.name} | entry
        for q in plan.form.questions
        for entry in question_statistics(answers[answers.question == q.name], q.options, q.ordered, q.scores)
    ] + [{"question": ""} | entry for entry in time_statistics(times)]
    marks = {"simulated": plan.simulated, "format_version": FORMAT_VERSION}
    statistics = [dict.fromkeys((*_STATISTICS, "p_groups")) | entry | marks for entry in statistics]

    notes = ["SIMULATED: these scores are from a dry run, not from a real reading."] * plan.simulated + plan.notes
    for reader in plan.readers:
        if (done := int((trials.reader == reader.name).sum())) < len(reader.trials):
            notes.append(f"{reader.name} has answered {done} of {len(reader.trials)}.")
    if len(times) < len(trials):
        notes.append(f"Reading times leave out the trials that were opened more than once: {len(trials) - len(times)}.")
    form = asdict(plan.form) | {"questions": [asdict(q) | {"scores": q.scores} for q in plan.form.questions]}
    about = {"form": form, "cases": len(plan.cases), "seed": plan.seed, "notes": notes, **marks}
    with all_or_nothing():
        write_csv(output_dir / _FILES[0], rows)
        write_csv(output_dir / _FILES[1], statistics)
        write_study_report(output_dir / _FILES[2], answers, times, statistics, about)
    return notes
