"""``vstain study``: a blinded reader study. Serving one loads neither PyTorch nor MONAI, so it restarts at once."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any

from monai_vstain.cli.view import require_viewer
from monai_vstain.utils import InputError, count_of


def create(manifest: Path | None = None, output_dir: Path = Path("study"), **given: Any) -> None:
    if manifest is None:
        raise InputError("--manifest: is needed; give a CSV with the columns real and generated.")
    from monai_vstain.viewer.study.creation import create_study

    plan = create_study(manifest, output_dir, **given)
    shown = dict.fromkeys(column for case in plan.cases for column in case.shown)
    for question in plan.form.questions:
        if question.about_pair:
            picks = zip(question.options, question.sides, strict=True)
            meanings = (f"{option} = {'neither' if side is None else 'image ' + 'AB'[side]}" for option, side in picks)
            print(f"Asked once of each pair, {question.name}: {'; '.join(meanings)}.")
        if question.ordered:
            steps = zip(question.options, question.scores, strict=True)
            meanings = (f"{option} = {'no score' if score is None else score}" for option, score in steps)
            print(f"Scores for {question.name}: {'; '.join(meanings)}.")
        if question.reference:
            known = sum(question.name in case.references for case in plan.cases)
            print(f"Choices for {question.name}: {'; '.join(question.options)}.", end=" ")
            print(f"The column {question.reference!r} has the right one for {known} of {len(plan.cases)} cases.")
    trials = len(plan.readers[0].trials)
    print(
        *plan.notes,
        *[f"Readers also see each case's {', '.join(shown)}."] * bool(shown),
        f"Wrote {output_dir}: {count_of(len(plan.readers), 'reader')}, {count_of(trials, 'trial')} each.",
        f"It holds the key, so keep it from them. Next: vstain study serve {shlex.quote(str(output_dir))}",
        sep="\n",
    )


def serve(folder: Path, port: int = 8765, host: str = "127.0.0.1", url: str | None = None) -> None:
    require_viewer()
    from monai_vstain.viewer.server import Server
    from monai_vstain.viewer.study.answers import AnswerStore
    from monai_vstain.viewer.study.app import study_app
    from monai_vstain.viewer.study.plan import held, read_plan

    plan = read_plan(folder)
    with held(folder), Server(host, port, url) as server:
        app, store, width = study_app(folder, plan), AnswerStore(folder), max(len(r.name) for r in plan.readers)
        print("Send each reader their own link, and no other.")
        for reader in plan.readers:
            progress = f"{store.answered(reader.name)} of {len(reader.trials)} answered"
            print(f"  {reader.name:<{width}}  {server.link(reader.token)}  {progress}")
        print("Ctrl+C stops the server; the links work again when it is back.", flush=True)
        server.web_server(app).run()


def analyse(folder: Path, output_dir: Path | None = None, overwrite: bool = False) -> None:
    from monai_vstain.viewer.study.results import analyse_study

    output_dir = output_dir or folder / "results"
    notes = analyse_study(folder, output_dir, overwrite)
    print(*notes, f"Wrote {output_dir / 'report.html'}, with statistics.csv and answers.csv beside it.", sep="\n")
