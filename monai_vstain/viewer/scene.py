"""Which slides and overlays the viewer shows, and how they lie on each other."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from monai_vstain.registration import read_transform
from monai_vstain.registration.affine import scaling
from monai_vstain.slides import Slide, open_slide
from monai_vstain.utils import InputError, describe, stored_value
from monai_vstain.viewer.nuclei_overlay import NucleiComparison, NucleiOverlay, is_nuclei_file, outline_colour
from monai_vstain.viewer.overlays import Overlay, RegionOverlay
from monai_vstain.viewer.panes import Pane
from monai_vstain.viewer.reduced import ReducedSlide
from monai_vstain.viewer.results import Results, owner_of, verdict_file
from monai_vstain.viewer.verdicts import Verdict

MAX_PANES = 9
_LONG_NAME, _KEPT_LETTERS = 28, 7


@dataclass
class Scene:
    """All that one viewer serves.

    Attributes:
        reopen: makes it again, from the files as they are then.
        cautions: what its user should know, beside the panes' verdicts.
        files: all that it rests on, or misses.
    """

    reopen: Callable[[], Scene]
    panes: list[Pane] = field(default_factory=list)
    overlays: list[Overlay] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        """The cautions, and each verdict but ``ok``."""
        judged = [(pane.name, pane.verdict) for pane in self.panes if pane.verdict and not pane.on_demand]
        starts = {"review": "Review", "unknown": "No verdict on"}
        return self.cautions + [
            f"{starts[verdict.level]} {'this stain' if len(judged) == 1 else name}: {verdict.reason}"
            for name, verdict in judged
            if verdict.level != "ok"
        ]

    @contextmanager
    def passing_over(self) -> Iterator[None]:
        """For a result that was found and not asked for: its damage is a caution."""
        try:
            yield
        except (InputError, OSError) as error:
            self.cautions.append(f"Left out: {describe(error) or error}")


def short_names(names: Sequence[str]) -> list[str]:
    """Long names without most of what they start with alike, so that what differs stays in view."""

    def short(name: str) -> str:
        if len(name) <= _LONG_NAME:
            return name
        others = set(names) - {name}
        start = max((n for n in range(len(name)) if any(other.startswith(name[:n]) for other in others)), default=0)
        start = max(start - _KEPT_LETTERS, *(name.rfind(mark, 0, start) for mark in "._-/ "))
        start = min(start, len(re.sub(r"(\.[a-z]\w*)+$", "", name)))  # Its endings say what it is.
        if start > 2 * _KEPT_LETTERS:
            return f"{name[:_KEPT_LETTERS]}…{name[start + 1 :]}"
        return f"{name[: _LONG_NAME // 2]}…{name[-_LONG_NAME // 2 :]}"

    shortened = [short(name) for name in names]
    return [new if shortened.count(new) == 1 else name for new, name in zip(shortened, names, strict=True)]


def _placed(slide: Slide, frame: Slide) -> tuple[np.ndarray, bool]:
    """Corner on corner: the map from ``slide`` to ``frame``, and whether they then cover one area."""
    fitting = np.divide(frame.shape, slide.shape)
    physical = np.divide(slide.mpp, frame.mpp) if slide.mpp and frame.mpp else None
    if np.allclose(fitting, fitting[0] if physical is None else physical, rtol=0.002, atol=2 / min(slide.shape)):
        return scaling(*fitting[::-1]), True
    return (np.eye(3) if physical is None else scaling(*physical[::-1])), False


def _transform_cautions(path: Path, fixed: Slide, moving: Slide) -> list[str]:
    """Why not to rely on it. One that stores no origins is known by the paths of its slides."""
    cautions = list(map(str, stored_value(path, "notes") or []))
    if stored_value(path, "confirmed") is False and not any("confirm" in caution for caution in cautions):
        cautions.append("The tissue does not confirm this transform.")
    for side, slide in (("fixed", fixed), ("moving", moving)):
        stored = stored_value(path, side) or {}
        if stored.get("origin") or not (name := stored.get("path")):
            continue
        try:
            with open_slide(name) as named:
                same = named.origin == slide.origin
        except (InputError, OSError):
            if Path(name).name != Path(slide.name).name:
                cautions.append(f"It was made for {Path(name).name}; check that this is {Path(slide.name).name}.")
            continue
        if not same:
            raise InputError(f"{path}: was made for {name}, not for {slide.name}; register these two, in that order.")
    return [f"{path.name}: {caution}" for caution in cautions]


def _pane(slide: Slide, slides: Sequence[Slide], frame: Slide, transform: Path | None, scene: Scene) -> Pane:
    def file_name(slide: Slide) -> str:
        return " | ".join(Path(part).name for part in slide.name.split("|"))

    name = file_name(slide) if [*map(file_name, slides)].count(file_name(slide)) == 1 else slide.name
    to_frame, same_area = _placed(slide, frame)
    caveats = [
        f"{Path(slide.name).name} covers another area than the first slide, so the two are not aligned; "
        "run 'vstain register', and give its --transform."
    ] * (not same_area)
    deformation = None
    if transform:
        found, caveats = read_transform(transform, frame, slide), _transform_cautions(transform, frame, slide)
        to_frame, deformation = found.matrix, found.deformation
    pane = Pane(ReducedSlide(slide), to_frame, name, deformation)
    pane.aligned = not caveats
    scene.cautions += caveats
    if path := verdict_file(slide.files[0], bool(pane.origin)):
        pane.verdict = Verdict.read(path, slide.provenance)
        scene.files.append(path)
    return pane


def _overlay(path: Path, scene: Scene, say_where: bool) -> Overlay:
    owner, stranger = owner_of(path, [pane.slide for pane in scene.panes])
    summary = path.with_suffix(".json")
    stains = [pane for pane in scene.panes if verdict_file(pane.slide.files[0].resolve()) == summary.resolve()]
    pane = scene.panes[owner]
    zoom = np.ones(2)
    if stranger and stains and (size := stored_value(summary, "input_size")):  # A stain is shown without its input.
        pane, stranger = stains[0], stains[0].slide.provenance.get("origin") != stored_value(summary, "origin")
        zoom = np.divide(pane.slide.shape[::-1], size)
    overlay: Overlay
    if is_nuclei_file(path):
        taken = [
            channel["colour"]
            for p in scene.panes
            if not p.slide.rgb
            for channel in p.display.channels
            if channel["shown"]
        ]
        taken += [drawn.colour for drawn in scene.overlays if isinstance(drawn, NucleiOverlay)]
        overlay = NucleiOverlay(path, pane, outline_colour(taken))
    else:
        overlay = RegionOverlay(path, lambda points: pane.place(zoom * points))
    if stranger:
        scene.cautions.append(f"{path.name} was made from another file than those shown; check that it belongs here.")
    elif say_where:
        overlay.about["summary"] += f" It lies on {pane.name}."
    return overlay


def _comparisons(overlays: Sequence[Overlay]) -> list[Overlay]:
    """Each generated slide's nuclei against each aligned real stain's."""
    nuclei = [overlay for overlay in overlays if isinstance(overlay, NucleiOverlay) and overlay.pane.aligned]
    return [
        NucleiComparison(virtual, real)
        for virtual, real in itertools.permutations(nuclei, 2)
        if virtual.pane.origin and real.pane.is_real_stain
    ]


def _maker(name: str, device: str | None, targets: Sequence[str] | None) -> Callable[..., list[Pane]]:
    from monai_vstain.viewer.on_demand import load_generator, model_panes  # Only a model needs PyTorch.

    return functools.partial(model_panes, load_generator(name, device), targets)


def open_scene(
    sources: Sequence[str | Path],
    models: Sequence[str] = (),
    overlays: Sequence[str | Path] = (),
    results: Path | None = None,
    transform: Path | None = None,
    mpp: float | None = None,
    channels: Sequence[str] | None = None,
    device: str | None = None,
    targets: Sequence[str] | None = None,
) -> Scene:
    """Open everything, so that bad input is refused before a page shows.

    Args:
        sources: slides. The first is the frame, which ``models``, ``mpp`` and ``channels`` apply to.
        models: each adds a pane that is generated on demand, on ``device``.
        overlays: GeoJSON files.
        results: a folder whose stains, enlargements and overlays of these slides are added.
        transform: a ``transform.json`` from the last of ``sources`` to the first.
        targets: which stains ``models`` make, where they have several; by default each gets a pane.
    """
    if transform and len(sources) < 2:
        raise InputError(
            f"--transform {transform}: needs two slides; give the fixed one first and the moving one last."
        )
    options = models, overlays, results, transform, mpp, channels, device, targets
    scene = Scene(functools.partial(open_scene, sources, *options))
    whole = open_slide(sources[0], mpp)
    first, *others = open_slide(whole, channels=channels), *map(open_slide, sources[1:])
    named = [Path(name).expanduser() for name in overlays]
    found = Results(results, [first, *others], named)
    slides = [first, *found.images, *others]
    if len(slides) + len(models) > MAX_PANES:
        raise InputError(f"{slides[-1].name}: the viewer shows at most {MAX_PANES} slides and models; give fewer.")
    makers = [_maker(name, device, targets) for name in models]
    scene.cautions += found.notes
    scene.cautions += [
        f"Review {path.name.removesuffix('.trust.json')}: {verdict.reason}"
        for path in found.lone_verdicts
        if (verdict := Verdict.read(path)).level == "review"
    ]
    scene.files += [*found.files, *named, *filter(None, [transform]), *(f for slide in slides for f in slide.files)]
    for slide in slides:
        with scene.passing_over() if slide in found.images else nullcontext():
            scene.panes.append(_pane(slide, slides, whole, transform if slide is slides[-1] else None, scene))
    for path in {path.resolve(): path for path in (*found.overlays, *named)}.values():
        with nullcontext() if path in named else scene.passing_over():
            if path in named or not _is_orphan(path, scene):
                scene.overlays.append(_overlay(path, scene, say_where=len(sources) > 1))
    scene.overlays += _comparisons(scene.overlays)
    scene.panes[1:1] = [pane for make in makers for pane in make(whole, channels, scene.panes[0])]
    if len(scene.panes) > MAX_PANES:
        raise InputError(f"--model: the viewer shows at most {MAX_PANES} slides and stains; choose some by --targets.")
    return scene


def _is_orphan(overlay: Path, scene: Scene) -> bool:
    """Whether it was made from a result that turned out to be damaged."""
    return not overlay.name.endswith(".trust.geojson") and owner_of(overlay, [pane.slide for pane in scene.panes])[1]
