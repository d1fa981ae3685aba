"""Which slides and overlays the viewer shows, and how they lie on each other."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_vstain.registration import read_transform
from monai_vstain.registration.affine import scaling
from monai_vstain.slides import Slide, open_slide
from monai_vstain.utils import InputError, stored_value
from monai_vstain.viewer.nuclei_overlay import NucleiOverlay, is_nuclei_file
from monai_vstain.viewer.overlays import Overlay, RegionOverlay
from monai_vstain.viewer.panes import Pane
from monai_vstain.viewer.reduced import ReducedSlide
from monai_vstain.viewer.results import Results, owner_of

MAX_PANES = 9


@dataclass
class Scene:
    """All that one viewer serves. ``notes`` are what its user should know."""

    panes: list[Pane]
    overlays: list[Overlay]
    notes: list[str]


def _placed(slide: Slide, frame: Slide) -> tuple[np.ndarray, bool]:
    """Corner on corner: the map from ``slide`` to ``frame``, and whether they then cover one area."""
    fitting = np.divide(frame.shape, slide.shape)
    physical = np.divide(slide.mpp, frame.mpp) if slide.mpp and frame.mpp else None
    if np.allclose(fitting, fitting[0] if physical is None else physical, rtol=0.002, atol=2 / min(slide.shape)):
        return scaling(*fitting[::-1]), True
    return (np.eye(3) if physical is None else scaling(*physical[::-1])), False


def _names(slides: Sequence[Slide]) -> list[str]:
    """Each slide's file name, or its path where that name is another's too."""
    short = [" | ".join(Path(part).name for part in slide.name.split("|")) for slide in slides]
    return [name if short.count(name) == 1 else slide.name for name, slide in zip(short, slides, strict=True)]


def _maker(name: str, device: str | None) -> Callable[..., Pane]:
    from monai_vstain.viewer.on_demand import load_generator, model_pane  # Only a model needs PyTorch.

    return functools.partial(model_pane, load_generator(name, device))


def open_scene(
    sources: Sequence[str | Path],
    models: Sequence[str] = (),
    overlays: Sequence[str | Path] = (),
    results: Path | None = None,
    transform: Path | None = None,
    mpp: float | None = None,
    channels: Sequence[str] | None = None,
    device: str | None = None,
) -> Scene:
    """Open everything, so that bad input is refused before a page shows.

    Args:
        sources: slides. The first is the frame, which ``models``, ``mpp`` and ``channels`` apply to.
        models: each adds a pane that is generated on demand, on ``device``.
        overlays: GeoJSON files.
        results: a folder whose stains, enlargements and overlays of these slides are added.
        transform: a ``transform.json`` from the last of ``sources`` to the first.
    """
    if transform and len(sources) < 2:
        raise InputError(
            f"--transform {transform}: needs two slides; give the fixed one first and the moving one last."
        )
    whole = open_slide(sources[0], mpp)
    found = Results(results, [open_slide(whole, channels=channels), *map(open_slide, sources[1:])])
    slides, verdicts = found.slides, found.verdicts
    if len(slides) + len(models) > MAX_PANES:
        raise InputError(f"{slides[-1].name}: the viewer shows at most {MAX_PANES} slides and models; give fewer.")

    matrices, aligned = map(list, zip(*(_placed(slide, whole) for slide in slides), strict=True))
    if transform:
        matrices[-1], aligned[-1] = read_transform(transform, whole, slides[-1]).matrix, True
    notes = found.notes + [
        f"{Path(slide.name).name} covers another area than the first slide, so the two are not aligned; "
        "run 'vstain register', and give its --transform."
        for slide, same in zip(slides, aligned, strict=True)
        if not same
    ]
    for verdict in verdicts:
        if stored_value(verdict, "verdict") == "review":
            which = "this stain" if len(verdicts) == 1 else f"the stain of {verdict.name.removesuffix('.trust.json')}"
            notes.append(f"Review {which}: {stored_value(verdict, 'reason')}")
    paths = {path.resolve(): path for path in (*found.overlays, *(Path(name).expanduser() for name in overlays))}
    drawn: list[Overlay] = []
    names = _names(slides)
    for path in paths.values():
        owner, stranger = owner_of(path, slides)
        drawn.append((NucleiOverlay if is_nuclei_file(path) else RegionOverlay)(path, matrices[owner]))
        if stranger:
            notes.append(f"{path.name} was made from another file than those shown; check that it belongs here.")
        elif len(sources) > 1:
            drawn[-1].about["summary"] += f" It lies on {names[owner]}."
    makers = [_maker(name, device) for name in models]
    first, *others = map(Pane, map(ReducedSlide, slides), matrices, names)
    return Scene([first, *(make(whole, channels, first) for make in makers), *others], drawn, notes)
