"""``vstain view``: slides in a browser."""

from __future__ import annotations

import importlib.util
import secrets
from collections.abc import Sequence
from typing import Any

from monai_vstain.utils import InputError, reuse_freed_memory
from monai_vstain.utils.options import RECOLOURING


def require_viewer() -> None:
    if not all(map(importlib.util.find_spec, ("flask", "waitress", "xstatic", "xstatic.pkg", "xstatic.pkg.leaflet"))):
        raise InputError(
            "The web server is not installed; run pip install '.[viewer]' in monai-vstain's source folder, "
            "or pip install Flask waitress XStatic-Leaflet."
        )


def view(
    slides: Sequence[str] = (), port: int = 0, host: str = "127.0.0.1", url: str | None = None, **given: Any
) -> None:
    require_viewer()
    from monai_vstain.viewer.live import Cohort
    from monai_vstain.viewer.scene import open_scene
    from monai_vstain.viewer.server import Server
    from monai_vstain.viewer.slide_app import cohort_app, slide_app

    if slides and "inputs" in given:
        raise InputError("--inputs: is for a whole folder of --results; leave out either it or the slides.")
    of_slides = {"overlays", "transform", *(() if "inputs" in given else ("models", "mpp", "channels"))}
    if not slides and ("results" not in given or of_slides & set(given)):
        raise InputError("SLIDE: is needed; give a slide, or only --results to list a folder of results.")
    if "targets" in given and "models" not in given:
        raise InputError("--targets: is for a --model of several stains; add that, or leave it out.")
    if recolouring := {name: given.pop(name) for name in RECOLOURING if name in given}:
        if "beer_lambert" not in given.get("models", ()):
            raise InputError(f"--{next(iter(recolouring))}: is for --model beer_lambert; add that, or leave it out.")
        from monai_vstain.models import load_model

        model = load_model("beer_lambert", given.get("device")).with_options(**recolouring)
        given["models"] = [model if name == "beer_lambert" else name for name in given["models"]]
    reuse_freed_memory()
    with Server(host, port, url) as server:
        token = secrets.token_hex(16)
        if slides:
            scene = open_scene(slides, **given)
            app, notes = slide_app(scene, token), scene.notes
        else:
            app, notes = cohort_app(Cohort(given.pop("results"), **given), token), []
        print(*notes, f"Open {server.link(token)}", "Ctrl+C stops the viewer.", sep="\n", flush=True)
        server.web_server(app).run()
