"""Which results of ``vstain infer`` belong to which slide: by the origin that they store, else by name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from monai_vstain.slides import Slide, open_slide, paths_of, stem_of
from monai_vstain.utils import InputError, stored_value

_IMAGE_ENDS, _OVERLAY_ENDS = r"\.(stained|x[248])\.(ome\.tif|png)", r"\.(trust|nuclei|classes)\.geojson"


def _name(slide: Slide) -> str:
    """What the names of its results start with."""
    return stem_of(paths_of(slide.name)[0])


def _described_in(result: Path) -> Path:
    """The file that holds the origin of ``result``: an overlay's summary, else itself."""
    return result.with_suffix(".json") if result.suffix == ".geojson" else result


def _origin(result: Path) -> str | None:
    """The :attr:`Slide.origin` of the input that an image or summary was made from, if it says."""
    if result.suffix == ".json":
        return stored_value(result, "origin")
    with open_slide(result) as image:
        return image.provenance.get("origin")


def owner_of(overlay: Path, slides: Sequence[Slide]) -> tuple[int, bool]:
    """The index of the slide that ``overlay`` was made from, else of the one that it is named after, else 0.

    With it comes whether the overlay says that it was made from none of them.
    """
    origin = _origin(_described_in(overlay)) if re.search(f"{_OVERLAY_ENDS}$", overlay.name) else None

    def claim(slide: Slide) -> tuple[bool, int]:
        named = re.fullmatch(re.escape(_name(slide)) + r"(\.\w+){1,2}", overlay.name)
        return bool(origin) and slide.origin == origin, len(_name(slide)) if named else 0

    owner = max(range(len(slides)), key=lambda index: claim(slides[index]))
    return owner, bool(origin) and slides[owner].origin != origin


class Results:
    """What ``folder`` holds for the ``given`` slides. Without a folder, only the verdicts beside stains are found.

    Attributes:
        slides: ``given``, with the first one's stains and enlargements after it.
        overlays: the GeoJSON files of any of those.
        verdicts: the ``trust.json`` of each stain among them.
        notes: on results that have a slide's name, but were made from another image.
    """

    def __init__(self, folder: Path | None, given: Sequence[Slide]) -> None:
        if folder and not folder.is_dir():
            raise InputError(f"--results {folder}: no such folder; give the --output_dir of 'vstain infer'.")
        self._files = sorted(folder.iterdir()) if folder else []
        self._strangers: list[str] = []
        self._origin = cache(_origin)
        first, *others = given
        images, known = self._of([first], _IMAGE_ENDS), {slide.files[0].resolve() for slide in given}
        self.slides = [first, *(open_slide(path) for path in images if path.resolve() not in known), *others]
        self.verdicts = self._verdicts()
        maps = {verdict.with_suffix(".geojson").name for verdict in self.verdicts}
        maps |= {path.name for path in self._of([first], r"\.trust\.geojson")}
        # Overlays lie on every pane, so the map of a stain that is not shown would pass for that of one that is.
        found = self._of(self.slides, _OVERLAY_ENDS)
        self.overlays = [path for path in found if path.name in maps or not path.name.endswith(".trust.geojson")]
        if folder and not (images or self.overlays or any(map(Path.exists, self.verdicts))):
            namesake = f" ({self._strangers[0]} was made from another image of that name)" if self._strangers else ""
            raise InputError(
                f"--results {folder}: holds no result of {first.name}{namesake}; run 'vstain infer' on it first."
            )
        left_out = f"Left out, as made from another image of that name: {', '.join(dict.fromkeys(self._strangers))}."
        self.notes = [left_out] if self._strangers else []

    def _of(self, slides: Sequence[Slide], ends: str) -> list[Path]:
        own, names = [], set(map(_name, slides))
        for path in self._files:
            if not (match := re.fullmatch(f"(.+?){ends}", path.name)):
                continue
            named = match[1] in names
            try:
                origin = self._origin(_described_in(path))
            except (InputError, OSError):
                if named:
                    raise
                continue  # Another slide's damaged result is no reason to refuse this one.
            if origin in [slide.origin for slide in slides] or (named and not origin):
                own.append(path)
            elif named:
                self._strangers.append(path.name)
        return own

    def _verdicts(self) -> list[Path]:
        paths = self._of(self.slides[:1], r"\.trust\.json")
        for slide in self.slides:
            if (name := _name(slide)).endswith(".stained"):
                paths.append(slide.files[0].with_name(f"{name.removesuffix('.stained')}.trust.json"))
        return list({path.resolve(): path for path in paths}.values())
