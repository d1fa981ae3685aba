"""What a reader's browser gets and sends.

A reader addresses trials by their place in their own order, and only the current one and the one before. Images go
out as uncompressed bitmaps, which have no metadata, and whose length depends on their size alone.
"""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, g, request
from PIL import Image

from monai_vstain.utils import InputError, digest_values
from monai_vstain.viewer.server import add_page, guarded_app
from monai_vstain.viewer.study.answers import AnswerStore
from monai_vstain.viewer.study.plan import IMAGES, Plan, Trial

MAX_COMMENT = 2000
_STALE = "This page is out of date, perhaps because the study is open in another window."


def _bitmap(path: Path, turn: int) -> bytes:
    with Image.open(path) as stored:
        image = stored.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if turn >= 4 else stored
        data = io.BytesIO()
        image.rotate(90 * turn, expand=True).save(data, "BMP")
    return data.getvalue()


def _checked_answer(body: Any, plan: Plan, trial: Trial) -> tuple[list[list[int]], str, float]:
    try:
        choices = [
            [range(len(q.options)).index(option) for option, q in zip(options, questions, strict=True)]
            for options, questions in zip(body["choices"], plan.asked(trial).values(), strict=True)
        ]
        comment, seconds = body["comment"].encode(errors="replace").decode().strip(), float(body["seconds"])
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        abort(400, "Every question needs one of its options.")
    if len(comment) > MAX_COMMENT or not 0 <= seconds < 1e8:
        abort(400, f"A comment may have {MAX_COMMENT} characters, and a time must be a number of seconds.")
    return choices, comment, seconds


def study_app(folder: Path, plan: Plan) -> Flask:
    """The study in ``folder``, for each reader at ``/TOKEN/``."""
    if missing := [
        name for case in plan.cases for name in case.images.values() if not (folder / IMAGES / name).exists()
    ]:
        raise InputError(f"{folder / IMAGES / missing[0]}: is missing; copy the study's whole folder.")
    tokens = {reader.name: reader.token for reader in plan.readers}
    app = guarded_app({token: name for name, token in tokens.items()})
    add_page(app, "study.html", "/<token>")
    form, store, trials = plan.form, AnswerStore(folder), {reader.name: reader.trials for reader in plan.readers}

    @app.errorhandler(InputError)
    @app.errorhandler(OSError)
    def fail(error: Exception) -> Response:
        app.logger.error("%s", error)  # For the organiser alone: it names files.
        return Response("The server cannot use its files; please tell the organiser.", 503, mimetype="text/plain")

    def open_trial(position: int) -> Trial:
        answered = store.answered(g.holder)
        if not answered - (not form.timed) <= position <= min(answered, len(trials[g.holder]) - 1):
            abort(409, _STALE)
        return trials[g.holder][position]

    @app.get("/<token>/study")
    def describe() -> dict[str, Any]:
        return {
            "title": form.title,
            "instructions": form.instructions,
            "timed": form.timed,
            "simulated": plan.simulated,
            "maxComment": MAX_COMMENT,
            "reader": g.holder,
            "draftKey": digest_values(tokens[g.holder]),  # Other readers may use this browser, so not the token.
            "total": len(trials[g.holder]),
            "answered": store.answered(g.holder),
        }

    @app.get("/<token>/trial/<int:position>")
    def show(position: int) -> dict[str, Any]:
        trial = open_trial(position)
        case, earlier = plan.cases[trial.case], store.of(g.holder, position).get(position)
        letters = plan.letters(trial)
        return {
            "captions": [letters.get(kind, "") if form.blinded else kind.capitalize() for kind in trial.kinds],
            "asked": [
                [{"letter": letters.get(kind), "text": q.text, "options": q.options, "digits": q.digits} for q in some]
                for kind, some in plan.asked(trial).items()
            ],
            "mpp": case.mpp,
            "shown": list(case.shown.items()),
            "earlier": earlier and {"choices": earlier.choices, "comment": earlier.comment},
        }

    @app.get("/<token>/trial/<int:position>/<any('0', '1'):side>")
    def image(position: int, side: str) -> Response:
        trial = open_trial(position)
        kind = trial.kinds[int(side)] if int(side) < len(trial.kinds) else abort(404)
        data = _bitmap(folder / IMAGES / plan.cases[trial.case].images[kind], trial.turn)
        if side == "0":
            store.note_showing(g.holder, position)
        return Response(data, mimetype="image/bmp")

    @app.route("/<token>/trial/<int:position>", methods=["POST", "PUT"])
    def answer(position: int) -> dict[str, int]:
        """POST answers the current trial, and PUT may also revise the one before."""
        revise = request.method == "PUT"
        if position >= len(trials[g.holder]) or (revise and form.timed):
            abort(409, _STALE)
        given = _checked_answer(request.get_json(), plan, trials[g.holder][position])
        if not store.save(g.holder, position, *given, revise):
            abort(409, _STALE)
        return {"answered": store.answered(g.holder)}

    return app
