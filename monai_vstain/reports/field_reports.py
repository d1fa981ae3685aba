"""The reports of ``vstain pair`` and ``vstain qc``: each slide with a map of its fields."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from monai_vstain.reports.conclusion import Conclusion, Level
from monai_vstain.reports.pages import write_page
from monai_vstain.reports.pictures import false_colour, to_picture
from monai_vstain.reports.plots import new_figure, pixels_of
from monai_vstain.slides import ArraySlide, Slide, thumbnail, white_of
from monai_vstain.utils import InputError, count_of

_GOOD, _BAD, _NEUTRAL = "#00c060", "#e6194b", "#999999"
_COLOURS = {
    "kept": _GOOD,
    "kept by overrule": "#00e0d0",
    "dropped by overrule": "#800000",
    "too little tissue": _NEUTRAL,
    "excluded region": "#555555",
    "outside the stained scan": "#9a6324",
    "ink": "#000075",
    "saturated": "#ffe119",
    "lost tissue": "#f58231",
    "fold": "#911eb4",
    "out of focus": "#4363d8",
    "not aligned": "#f032e6",
    "low model score": "#fabed4",
    "well stained": _GOOD,
    "poorly stained": _BAD,
    "not graded": _NEUTRAL,
}
_SOUND = ("kept", "kept by overrule", "well stained", "not graded")
_EMPTY = ("too little tissue", "excluded region", "outside the stained scan")
_FULL_SIZE_SLIDES, _PICTURED_FIELDS, _FIELD_PX = 40, 48, 512


class Measure(NamedTuple):
    """A field is held to have that ``fault`` if its ``value`` is below ``least`` or above ``most``."""

    fault: str
    title: str
    value: float
    least: float = -math.inf
    most: float = math.inf

    @property
    def fails(self) -> bool:
        return self.value < self.least or self.value > self.most

    @property
    def limit(self) -> str:
        return f"at least {self.least:.3g}" if math.isfinite(self.least) else f"at most {self.most:.3g}"


def stain_measures(thresholds: Sequence[float], nuclear_fraction: float, eosin_intensity: float) -> list[Measure]:
    """The H&E test, which a value only passes above its threshold."""
    measures = ("Nuclear area fraction", nuclear_fraction), ("Eosin intensity", eosin_intensity)
    return [
        Measure("poorly stained", *measure, least=math.nextafter(least, math.inf))
        for measure, least in zip(measures, thresholds, strict=True)
    ]


class MappedField(NamedTuple):
    """One field of a slide.

    Attributes:
        box: x, y, width and height in full-size pixels.
        label: gives its colour.
        detail: all reasons.
        pictures: reads its (rows, columns, 3) uint8 pictures, by caption.
    """

    id: str
    box: Sequence[int]
    label: str
    detail: str
    measures: Sequence[Measure] = ()
    pictures: Callable[[], Mapping[str, np.ndarray]] = dict


@dataclass(frozen=True)
class MappedSlide:
    """One slide of a report. Its pictures are (rows, columns, 3) uint8, and are fetched one at a time."""

    name: str
    summary: str
    shape: tuple[int, int]
    picture: Callable[[], np.ndarray]
    overlay: Callable[[], np.ndarray] | None
    fields: Sequence[MappedField]
    colour: Sequence[float] | None
    notes: Sequence[str]

    @property
    def counts(self) -> list[tuple[str, int]]:
        return Counter(field.label for field in self.fields).most_common()

    @property
    def swatch(self) -> str:
        return "#" + bytes(round(255 * min(value, 1)) for value in self.colour or (1, 1, 1)).hex()


def field_views(name: str, slide: Slide, box: Sequence[int] | None = None) -> dict[str, np.ndarray]:
    """A field of ``slide``, by default all of it; and its middle at full size, where the whole had to be reduced."""
    x, y, width, height = box or (0, 0, *slide.shape[::-1])
    level = slide.level_for(max(width, height) / _FIELD_PX)
    top, left, *size = np.divide((y, x, height, width), slide.downsample(level)).astype(int).tolist()
    with slide:
        parts = {name: thumbnail(ArraySlide(slide.read((top, left), np.maximum(size, 1).tolist(), level)), _FIELD_PX)}
        if max(width, height) > _FIELD_PX:
            side = min(_FIELD_PX // 2, width, height)
            corner = y + (height - side) // 2, x + (width - side) // 2
            parts[f"{name}: its middle, at full size"] = slide.read(corner, (side, side))
    return {
        title: to_picture(part / np.float32(white_of(slide.dtype))) if slide.rgb else false_colour(part)
        for title, part in parts.items()
    }


def colour_notes(name: str, odd: Mapping[str, float]) -> list[str]:
    """What to say of a slide, given the ``odd_colours`` of its cohort."""
    return [f"Its stain colour stands out from the other slides', by {odd[name]:.0f} in CIE76."] if name in odd else []


def _pictures(slides: Sequence[MappedSlide]) -> dict[str, Mapping[str, np.ndarray]]:
    """By field id, of as many as a page can hold: those at fault first, from each slide in turn."""
    turns = [
        (sound, turn, field)
        for slide in slides
        for sound in (False, True)
        for turn, field in enumerate(f for f in slide.fields if f.label not in _EMPTY and (f.label in _SOUND) == sound)
    ]
    found = {}
    for *_, field in sorted(turns, key=lambda entry: entry[:2])[:_PICTURED_FIELDS]:
        with suppress(InputError, OSError):  # It then opens its part of the overview.
            found[field.id] = field.pictures()
    return found


def _conclusion(
    slides: Sequence[MappedSlide], failures: Mapping[str, str], noun: str, sound: str, steps: Mapping[Level, str]
) -> Conclusion:
    """``sound`` is what is said of the fields that pass, and ``steps`` holds the next one for each level."""
    counts = Counter(field.label for slide in slides for field in slide.fields if field.label not in _EMPTY)
    passed, noted = sum(counts[label] for label in _SOUND), [slide.name for slide in slides if slide.notes]
    faults = ", ".join(f"{count} {label}" for label, count in counts.most_common() if label not in _SOUND)
    findings = [
        f"{title}: {names}."
        for title, names in (
            (f"{count_of(len(failures), noun)} failed, and cannot be used", ", ".join(failures)),
            ("The other fields", faults),
            ("To check", ", ".join(noted[:10]) + f" and {len(noted) - 10} more" * (len(noted) > 10)),
        )
        if names
    ]
    level: Level = "bad" if 2 * passed <= counts.total() else "doubtful" if failures or noted else "good"
    headline = f"{passed} of {count_of(counts.total(), 'field')} with tissue {sound}, on {count_of(len(slides), noun)}."
    return Conclusion(level, headline, findings, steps[level])


def _write(path: Path, template: str, slides: Sequence[MappedSlide], **content: Any) -> None:
    shrink = min(1.0, (_FULL_SIZE_SLIDES / max(len(slides), 1)) ** 0.5)  # So that a large cohort's page opens.

    def fitted(picture: Callable[[], np.ndarray], width: int) -> np.ndarray:
        image = Image.fromarray(picture())
        image.thumbnail((max(96, round(min(width, image.width) * shrink)), image.height))
        return np.asarray(image)

    totals = Counter(field.label for slide in slides for field in slide.fields).most_common()
    marks = {"colours": _COLOURS, "sound": _SOUND, "empty": _EMPTY}
    write_page(
        path, template, slides=slides, totals=totals, fitted=fitted, pictures=_pictures(slides), **marks, **content
    )


def write_pairing_report(
    path: Path,
    slides: Sequence[MappedSlide],
    failures: Mapping[str, str],
    notes: Sequence[str],
    scores: Mapping[str, Sequence[float]],
    limits: Mapping[str, float],
    sources: Mapping[str, Any],
) -> None:
    """Write the page. ``scores`` and ``limits`` hold a model's ``psnr`` and ``ssim``, where one screened the fields."""
    plots = []
    for name, values in scores.items() if all(scores.values()) else ():
        with new_figure(3.8, 2.6) as figure:
            axes = figure.add_subplot(xlabel=name.upper(), ylabel="Fields")
            axes.hist(values, bins=30, color="#4363d8")
            axes.axvline(limits[name], color=_BAD)
            plots.append(pixels_of(figure))
    steps: dict[Level, str] = {
        "good": "look at a few overlays, then train on manifest.csv.",
        "doubtful": "look at the pairs named here, mend or overrule them, then train on manifest.csv.",
        "bad": "open some dropped fields; rescan or restain, or relax the limit that drops sound tissue.",
    }
    content = {"failures": failures, "notes": notes, "plots": plots, "sources": sources}
    _write(
        path, "pairing.html", slides, conclusion=_conclusion(slides, failures, "pair", "were kept", steps), **content
    )


def write_qc_report(
    path: Path,
    slides: Sequence[MappedSlide],
    failures: Mapping[str, str],
    thresholds: tuple[float, float] | None,
    fit: Mapping[str, float] | None,
    lines: Sequence[Mapping[str, Any]],
    sources: Mapping[str, Any],
) -> None:
    """Write the page, from the lines of ``qc.csv``. Without ``thresholds``, the stain was not graded."""
    plot, graded = None, [line for line in lines if line["verdict"] in ("well stained", "poorly stained")]
    if thresholds and graded:
        with new_figure(4.6, 3.2) as figure:
            axes = figure.subplots()
            for grade, colour in (("", _NEUTRAL), ("well", _GOOD), ("poor", _BAD)):
                points = [
                    (line["nuclear_fraction"], line["eosin_intensity"]) for line in graded if line["grade"] == grade
                ]
                if points:
                    x, y = np.transpose(points)
                    axes.scatter(x, y, s=14, color=colour, label=f"graded {grade}" if grade else "field")
            axes.axvline(thresholds[0], color="black", linewidth=1)
            axes.axhline(thresholds[1], color="black", linewidth=1, label="thresholds")
            axes.set_xscale("symlog", linthresh=0.01)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set(xlim=(-0.001, 1), xlabel="Nuclear area fraction", ylabel="Eosin intensity")
            axes.legend()
            plot = pixels_of(figure)
    steps: dict[Level, str] = {
        "good": "use these slides." if thresholds else "judge the stain by eye; only its colour was compared.",
        "doubtful": "look at the slides named here, and restain them or leave them out.",
        "bad": "open some poor fields; restain, or if they look sound, fit the thresholds to your own grades.",
    }
    conclusion = _conclusion(slides, failures, "slide", "are well stained" if thresholds else "were mapped", steps)
    content = {"failures": failures, "thresholds": thresholds, "fit": fit, "plot": plot, "sources": sources}
    _write(path, "qc.html", slides, conclusion=conclusion, notes=[], **content)
