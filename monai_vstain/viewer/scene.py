"""Which slides and overlays the viewer shows, and how they lie on each other."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_vstain.registration import read_transform
from monai_vstain.registration.affine import scaling
from monai_vstain.slides import Slide, open_slide, paths_of, stem_of
from monai_vstain.utils import InputError, stored_value
from monai_vstain.viewer.nuclei_overlay import NucleiOverlay, is_nuclei_file
from monai_vstain.viewer.overlays import Overlay, RegionOverlay
from monai_vstain.viewer.panes import Pane
from monai_vstain.viewer.reduced import ReducedSlide

MAX_PANES = 9
_IMAGE_ENDS, _OVERLAY_ENDS = r"\.(stained|x[248])\.(ome\.tif|png)", r"\.(trust|nuclei|classes)\.geojson"


@dataclass
class Scene:
    """All that one viewer serves. ``notes`` are what its user should know."""

    panes: list[Pane]
    overlays: list[Overlay]
    notes: list[str]


def _name(slide: Slide) -> str:
    """What the names of its results start with."""
    return stem_of(paths_of(slide.name)[0])


def _results(folder: Path | None, slides: Sequence[Slide], ends: str) -> list[Path]:
    if folder is None:
        return []
    pattern = f"({'|'.join(re.escape(_name(slide)) for slide in slides)}){ends}"
    return [path for path in sorted(folder.iterdir()) if re.fullmatch(pattern, path.name)]


def _verdicts(slides: Sequence[Slide], results: Path | None) -> list[Path]:
    """The ``trust.json`` of the first slide in ``results``, and the one beside each stain among ``slides``."""
    paths = _results(results, slides[:1], r"\.trust\.json")
    for slide in slides:
        if (name := _name(slide)).endswith(".stained"):
            paths.append(slide.files[0].with_name(f"{name.removesuffix('.stained')}.trust.json"))
    return list({path.resolve(): path for path in paths}.values())


def _placed(slide: Slide, frame: Slide) -> tuple[np.ndarray, bool]:
    """Corner on corner: the map from ``slide`` to ``frame``, and whether they then cover one area."""
    fitting = np.divide(frame.shape, slide.shape)
    physical = np.divide(slide.mpp, frame.mpp) if slide.mpp and frame.mpp else None
    if np.allclose(fitting, fitting[0] if physical is None else physical, rtol=0.002, atol=2 / min(slide.shape)):
        return scaling(*fitting[::-1]), True
    return (np.eye(3) if physical is None else scaling(*physical[::-1])), False


def _overlay(path: Path, slides: Sequence[Slide], matrices: Sequence[np.ndarray]) -> Overlay:
    """In the pixels of the slide that it is named after, else in the frame's."""
    owners = [n for n, slide in enumerate(slides) if re.fullmatch(re.escape(_name(slide)) + r"(\.\w+){1,2}", path.name)]
    owner = max(owners, key=lambda n: len(_name(slides[n])), default=0)
    return (NucleiOverlay if is_nuclei_file(path) else RegionOverlay)(path, matrices[owner])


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
    if results and not results.is_dir():
        raise InputError(f"--results {results}: no such folder; give the --output_dir of 'vstain infer'.")
    whole = open_slide(sources[0], mpp)
    given = [open_slide(whole, channels=channels), *map(open_slide, sources[1:])]
    known = {slide.files[0].resolve() for slide in given}
    found = [open_slide(path) for path in _results(results, given[:1], _IMAGE_ENDS) if path.resolve() not in known]
    slides = [given[0], *found, *given[1:]]
    verdicts = _verdicts(slides, results)
    maps = {verdict.with_suffix(".geojson").name for verdict in verdicts} | {f"{_name(whole)}.trust.geojson"}
    files = _results(results, slides, _OVERLAY_ENDS)
    # Overlays lie on every pane, so the map of a stain that is not shown would pass for that of one that is.
    files = [path for path in files if path.name in maps or not path.name.endswith(".trust.geojson")]
    if results and not _results(results, given[:1], _IMAGE_ENDS) and not files and not any(map(Path.exists, verdicts)):
        raise InputError(f"--results {results}: holds no result of {whole.name}; run 'vstain infer' on it first.")
    if len(slides) + len(models) > MAX_PANES:
        raise InputError(f"{slides[-1].name}: the viewer shows at most {MAX_PANES} slides and models; give fewer.")

    matrices, aligned = map(list, zip(*(_placed(slide, whole) for slide in slides), strict=True))
    if transform:
        matrices[-1], aligned[-1] = read_transform(transform, whole, slides[-1]).matrix, True
    notes = [
        f"{Path(slide.name).name} covers another area than the first slide, so the two are not aligned; "
        "run 'vstain register', and give its --transform."
        for slide, same in zip(slides, aligned, strict=True)
        if not same
    ]
    for verdict in verdicts:
        if stored_value(verdict, "verdict") == "review":
            which = "this stain" if len(verdicts) == 1 else f"the stain of {verdict.name.removesuffix('.trust.json')}"
            notes.append(f"Review {which}: {stored_value(verdict, 'reason')}")
    paths = {path.resolve(): path for path in (*files, *(Path(name).expanduser() for name in overlays))}
    drawn = [_overlay(path, slides, matrices) for path in paths.values()]
    makers = [_maker(name, device) for name in models]
    first, *others = (Pane(ReducedSlide(slide), matrix) for slide, matrix in zip(slides, matrices, strict=True))
    return Scene([first, *(make(whole, channels, first) for make in makers), *others], drawn, notes)
