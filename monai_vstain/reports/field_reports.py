"""The reports of ``vstain pair`` and ``vstain qc``: each slide with a map of its fields."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from monai_vstain.reports.pages import write_page
from monai_vstain.reports.plots import new_figure, pixels_of

_GOOD, _BAD, _NEUTRAL = "#00c060", "#e6194b", "#999999"
_COLOURS = {
    "kept": _GOOD,
    "kept by overrule": "#00e0d0",
    "dropped by overrule": "#800000",
    "too little tissue": _NEUTRAL,
    "excluded region": "#555555",
    "outside the stained scan": "#9a6324",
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
_FULL_SIZE_SLIDES = 40


class MappedField(NamedTuple):
    """``box`` is x, y, width and height in full-size pixels. ``label`` gives its colour, and ``detail`` all reasons."""

    id: str
    box: Sequence[int]
    label: str
    detail: str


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


def colour_notes(name: str, odd: Mapping[str, float]) -> list[str]:
    """What to say of a slide, given the ``odd_colours`` of its cohort."""
    return [f"Its stain colour stands out from the other slides', by {odd[name]:.0f} in CIE76."] if name in odd else []


def _write(path: Path, template: str, slides: Sequence[MappedSlide], **content: Any) -> None:
    shrink = min(1.0, (_FULL_SIZE_SLIDES / max(len(slides), 1)) ** 0.5)  # So that a large cohort's page opens.

    def fitted(picture: Callable[[], np.ndarray], width: int) -> np.ndarray:
        image = Image.fromarray(picture())
        image.thumbnail((max(96, round(min(width, image.width) * shrink)), image.height))
        return np.asarray(image)

    totals = Counter(field.label for slide in slides for field in slide.fields).most_common()
    write_page(path, template, slides=slides, totals=totals, colours=_COLOURS, fitted=fitted, **content)


def write_pairing_report(
    path: Path,
    slides: Sequence[MappedSlide],
    failures: Sequence[str],
    notes: Sequence[str],
    scores: Mapping[str, Sequence[float]],
    limits: Mapping[str, float],
) -> None:
    """Write the page. ``scores`` and ``limits`` hold a model's ``psnr`` and ``ssim``, where one screened the fields."""
    plot = None
    if all(scores.values()):
        with new_figure(10, 2.8) as figure:
            for axes, (name, values) in zip(figure.subplots(1, len(scores)), scores.items(), strict=True):
                axes.hist(values, bins=30, color="#4363d8")
                axes.axvline(limits[name], color=_BAD)
                axes.set(xlabel=name.upper(), ylabel="Fields")
            plot = pixels_of(figure)
    _write(path, "pairing.html", slides, failures=failures, notes=notes, plot=plot)


def write_qc_report(
    path: Path,
    slides: Sequence[MappedSlide],
    failures: Sequence[str],
    thresholds: tuple[float, float] | None,
    fit: Mapping[str, float] | None,
    lines: Sequence[Mapping[str, Any]],
) -> None:
    """Write the page, from the lines of ``qc.csv``. Without ``thresholds``, the stain was not graded."""
    plot, graded = None, [line for line in lines if line["verdict"] in ("well stained", "poorly stained")]
    if thresholds and graded:
        with new_figure(7, 4) as figure:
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
            axes.set(xlim=(-0.001, 1), xlabel="Nuclear area fraction", ylabel="Eosin intensity")
            axes.legend()
            plot = pixels_of(figure)
    _write(path, "qc.html", slides, failures=failures, notes=[], thresholds=thresholds, fit=fit, plot=plot)
