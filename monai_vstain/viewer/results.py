"""Which results of ``vstain infer`` belong to which slide: by the origin that they store, else by name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from monai_vstain.slides import Slide, open_slide, paths_of, stem_of
from monai_vstain.utils import InputError, describe, stored_value
from monai_vstain.viewer.verdicts import read_summary, what_ails

_IMAGE = re.compile(r"(.+?)\.(stained|x[248])\.(?:ome\.tif|png|ome\.zarr|dcm)")
_OVERLAY = re.compile(r"(.+?)\.(trust|nuclei|classes)\.(?:geo)?json")


def _name(slide: Slide) -> str:
    """What the names of its results start with."""
    return stem_of(paths_of(slide.name)[0])


def verdict_file(image: Path, generated: bool = False) -> Path | None:
    """Where the verdict on a stain should be, or that on an enlargement is. A ``generated`` image may have any name."""
    if not (match := _IMAGE.fullmatch(image.name)):
        return image.with_name(f"{stem_of(image)}.trust.json") if generated else None
    path = image.with_name(f"{match[1]}.trust.json")
    return path if match[2] == "stained" or (path.exists() and not stored_value(path, "verdict")) else None


def list_folder(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"--results {folder}: no such folder; give the --output_dir of 'vstain infer'.")
    return sorted(folder.iterdir())


def images_by_name(folder: Path) -> dict[str, Path | None]:
    """Each NAME's stain or enlargement; None where only its verdict is left."""
    files = list_folder(folder)
    judged = {path.name.removesuffix(".trust.json"): None for path in files if path.name.endswith(".trust.json")}
    return judged | {match[1]: path for path in files if (match := _IMAGE.fullmatch(path.name))}


def owner_of(overlay: Path, slides: Sequence[Slide]) -> tuple[int, bool]:
    """The index of the slide that ``overlay`` was made from, else of the one that it is named after, else 0.

    With it comes whether the overlay says that it was made from none of them.
    """
    origin = stored_value(overlay.with_suffix(".json"), "origin") if _OVERLAY.fullmatch(overlay.name) else None

    def claim(slide: Slide) -> tuple[bool, int]:
        named = re.fullmatch(re.escape(_name(slide)) + r"(\.\w+){1,2}", overlay.name)
        return bool(origin) and slide.origin == origin, len(_name(slide)) if named else 0

    owner = max(range(len(slides)), key=lambda index: claim(slides[index]))
    return owner, bool(origin) and slides[owner].origin != origin


class Results:
    """What ``folder`` holds for the ``given`` slides. A file that is missing or damaged is noted, and passed over.

    GeoJSON files that the user ``named`` are left to them.

    Attributes:
        images: the first slide's stains and enlargements that are not among ``given``.
        overlays: the GeoJSON files of any of those slides.
        lone_verdicts: the first slide's ``trust.json`` files whose stain cannot be shown.
        notes: on what is left out.
        files: all that was looked for, found or not.
    """

    def __init__(self, folder: Path | None, given: Sequence[Slide], named: Sequence[Path] = ()) -> None:
        self.notes: list[str] = []
        self.files: list[Path] = []
        self._strangers: list[str] = []
        listed, first = list_folder(folder) if folder else [], given[0]
        chosen = {path.resolve() for path in named}
        overlays = (path for path in listed if _OVERLAY.fullmatch(path.name) and path.resolve() not in chosen)
        summaries = {path.with_suffix(".json"): None for path in overlays}
        self._origins = {
            path: self._origin(path) for path in (*(p for p in listed if _IMAGE.fullmatch(p.name)), *summaries)
        }

        own = self._of([first], _IMAGE)
        readable, known = [p for p in own if not self._noted_damage(p)], {slide.files[0].resolve() for slide in given}
        self.images = [open_slide(path) for path in readable if path.resolve() not in known]
        slides = [*given, *self.images]
        judged = {path.resolve() for slide in slides if (path := verdict_file(slide.files[0]))}
        verdicts = [path for path in self._of([first], _OVERLAY) if path.name.endswith(".trust.json")]
        self.lone_verdicts = [path for path in verdicts if path.resolve() not in judged]
        for path in self.lone_verdicts:
            if path not in map(verdict_file, listed):
                stain = path.with_name(path.name.replace(".trust.json", ".stained.ome.tif"))
                self.notes.append(f"{stain.name} is missing, although its trust files are here.")
                self.files.append(stain)

        # Overlays lie on every pane, so the map of a stain that is not shown would pass for that of one that is.
        found = [p for p in self._of(slides, _OVERLAY) if p in verdicts or not p.name.endswith(".trust.json")]
        found += [path for path in summaries if path.resolve() in judged and path not in found and self._sized(path)]
        self.overlays = [p.with_suffix(".geojson") for p in found if self._can_draw(p, vouched=p.resolve() in judged)]
        self.files += [*own, *found, *(path.with_suffix(".geojson") for path in found)]
        if folder and not (own or found or any(map(Path.exists, judged))):
            namesake = f" ({self._strangers[0]} was made from another image of that name)" if self._strangers else ""
            raise InputError(
                f"--results {folder}: holds no result of {first.name}{namesake}; run 'vstain infer' on it first."
            )
        # A stranger to the first slide may be the result of another slide of that name.
        owned = {path.with_suffix(".geojson").name for path in found}
        if names := ", ".join(name for name in dict.fromkeys(self._strangers) if name not in owned):
            self.notes.append(f"Left out, as made from another image of that name: {names}.")

    @staticmethod
    def _sized(verdict: Path) -> bool:
        """Whether its map can be laid on the stain without the input."""
        return bool(stored_value(verdict, "input_size"))

    @staticmethod
    def _origin(result: Path) -> str | None:
        """The :attr:`Slide.origin` of the input that an image or summary was made from, if it says."""
        if result.suffix == ".json":
            return stored_value(result, "origin")
        try:
            with open_slide(result) as image:
                return image.provenance.get("origin")
        except (InputError, OSError):
            return None

    def _noted_damage(self, image: Path) -> bool:
        try:
            with open_slide(image) as slide:
                slide.read([side - 1 for side in slide.shape], (1, 1))  # What is cut short lacks its end.
        except (InputError, OSError) as error:
            self.notes.append(f"Left out: {describe(error) or error}")
            return True
        return False

    def _of(self, slides: Sequence[Slide], pattern: re.Pattern[str]) -> list[Path]:
        """The images or summaries that were made from ``slides``, or that do not say and are named after one."""
        origins = {slide.origin for slide in slides}
        matches = {p: match for p in self._origins if (match := _IMAGE.fullmatch(p.name) or _OVERLAY.fullmatch(p.name))}
        names = {*map(_name, slides), *(match[1] for path, match in matches.items() if self._origins[path] in origins)}
        own = []
        for path, match in matches.items():
            if match.re is pattern and match[1] in names:
                if self._origins[path] and self._origins[path] not in origins:
                    self._strangers.append(path.with_suffix(".geojson").name if pattern is _OVERLAY else path.name)
                else:
                    own.append(path)
        return own

    def _can_draw(self, summary: Path, vouched: bool) -> bool:
        """Without its summary, a GeoJSON file may be any image's, unless its stain is there to vouch for it."""
        outlines, content = summary.with_suffix(".geojson"), read_summary(summary)
        if content and content.get("input_fits") is False and not summary.name.endswith(".trust.json"):
            self.notes.append(f"Review {outlines.name}: {content.get('input_reason')}")
        if not outlines.exists():
            if not (content and "input_fits" in content and "verdict" not in content and vouched):  # An enlargement's.
                self.notes.append(f"{outlines.name} is missing, so it is not drawn.")
            return False
        if content is None and not vouched:
            self.notes.append(
                f"{what_ails(summary)}, so {outlines.name} may be another image's, and is not drawn; "
                "give it by --overlay to see it all the same."
            )
        return content is not None or vouched
