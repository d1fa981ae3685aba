"""Grading the stain of whole slides, field by field: ``vstain qc``.

- ``qc.csv`` has a line per field with at least 5% tissue: its ``verdict``, ``reason``, position and measures.
- ``qc.json`` has the thresholds, each slide's ``poorly_stained_share`` by tissue area, and the slides whose colour
  stands out.

In a manifest of pairs, ``target_regions`` comes first, and ``regions`` hold only where input and stain have one size.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.analysis import (
    StainMeasures,
    StainThresholds,
    fit_thresholds,
    fitting_field_size,
    held_out_accuracy,
    lay_fields,
    measure_stain,
    odd_colours,
    tissue_colour,
)
from monai_vstain.data import Row, check_each, read_manifest
from monai_vstain.data.cohort import images_named, is_table
from monai_vstain.data.manifest import together
from monai_vstain.data.regions import within_regions
from monai_vstain.data.tables import MissingColumns
from monai_vstain.pairing.files import failure_of, name_rows
from monai_vstain.registration import Box
from monai_vstain.reports import to_picture
from monai_vstain.reports.field_reports import (
    MappedField,
    MappedSlide,
    colour_notes,
    field_views,
    stain_measures,
    write_qc_report,
)
from monai_vstain.slides import Slide, decoding_once, open_slide, survey_slide, thumbnail, unpadded
from monai_vstain.transforms import check_stain, unit_range
from monai_vstain.utils import (
    InputError,
    Result,
    progress_bar,
    usable_cores,
    write_csv,
    write_json,
)
from monai_vstain.utils.choices import on_disk

FORMAT_VERSION = 1
_PAPER_FIELD_UM, _FIELD_PX = 1300, 2048
_MIN_TISSUE, _MOSTLY = 0.05, 0.5
_MIN_GRADES = 3
_GRADES = {"well": True, "good": True, "well stained": True, "poor": False, "bad": False, "poorly stained": False}


@dataclass
class _Measured:
    name: str
    row: Row
    shape: tuple[int, int]
    picture: np.ndarray
    colour: list[float] | None
    fields: dict[str, tuple[Box, StainMeasures]]
    shares: dict[str, float]
    slide: Slide


def _list_slides(source: Path, dataset_dir: Path | None) -> tuple[list[Row], str]:
    """A row for each slide, and the column that names its file."""
    if not is_table(source):
        rows = []
        for paths in images_named(source):
            folder = on_disk(paths)[0].parent
            rows.append(
                Row({"image": "|".join(os.path.relpath(path, folder) for path in paths)}, str(paths[0]), folder)
            )
        return together(rows), "image"
    for column in ("target", "image", "input"):
        with suppress(MissingColumns):
            rows = read_manifest(source, (column,), dataset_dir)
            return [row for row in rows if row.get(column)] or rows, column
    raise InputError(f"{source}: has no header with a target or image column; add or rename one.")


def _regions_of(row: Row, column: str, slide: Slide, default: Path | None) -> Path | None:
    """In a manifest of pairs, ``regions`` are drawn on the input, and hold for a stain only on the same grid."""
    if column == "target" and row.get("target_regions"):
        return row.paths("target_regions")[0]
    if not row.get("regions"):
        return default
    if column != "input" and row.get("input"):
        with open_slide(row.paths("input")) as source:
            if source.shape != slide.shape:
                print(
                    f"{row.where}: its regions are drawn on its input, of another size, so they do not limit the stain."
                )
                return default
    return row.paths("regions")[0]


def _measure(
    row: Row, column: str, name: str, mpp: float | None, field_size: int | None, regions: Path | None
) -> _Measured:
    with open_slide(row.paths(column), row.mpp_or(mpp, column)) as stored:
        regions = _regions_of(row, column, stored, regions)
        survey = survey_slide(stored)
        slide = check_stain(unpadded(stored, survey), survey.full_scale)
        if survey.kind == "fluorescence":
            raise InputError(f"{slide.name}: is dark all over, unlike a brightfield stain; give the stained slide.")
        (picture, own), (top, left) = survey.without_margin(slide), survey.frame.location
        mask, white = within_regions(own.clear_tissue, regions, picture, picture.shape, (top, left)), own.white
        overview = unit_range(thumbnail(slide, 800))
        colours = overview if picture is slide else unit_range(thumbnail(picture, 800))
        usual = round(_PAPER_FIELD_UM / slide.mean_mpp) if slide.mean_mpp else _FIELD_PX

        def shows_tissue(box: Box) -> bool:
            share = mask.share((int(box.y), int(box.x)), (int(box.height), int(box.width)))
            return share > 0 if regions else share >= _MIN_TISSUE / 2

        boxes = list(
            filter(shows_tissue, lay_fields(picture.shape, field_size or fitting_field_size(picture.shape, usual)))
        )
        with ThreadPoolExecutor(min(usable_cores(), 4)) as pool:
            each = pool.map(lambda box: measure_stain(picture, white, box, mask), boxes)
            measures = list(
                progress_bar(math.prod(slide.shape) > 1e8, iterable=each, total=len(boxes), desc=name, unit="field")
            )
    boxes = [box._replace(x=box.x + left, y=box.y + top) for box in boxes]
    # A region may be much smaller than a field.
    least = min(_MIN_TISSUE, max((each.tissue for each in measures), default=0) / 4) if regions else _MIN_TISSUE
    fields = {
        f"{name}_x{box.x}_y{box.y}_w{box.width}": (box, measured)
        for box, measured in zip(boxes, measures, strict=True)
        if measured.tissue and measured.tissue >= least
    }
    colour = tissue_colour(colours, white, mask.resized(picture.shape, colours.shape[1:]))
    return _Measured(name, row, slide.shape, to_picture(overview), colour, fields, survey.shares(), slide)


def _read_grades(path: Path) -> list[tuple[Row, bool]]:
    def grade(row: Row) -> bool:
        if (word := row.get("grade").casefold().replace("-", " ")) not in _GRADES:
            raise InputError(f"grade is {row.get('grade')!r}; write well or poor, or leave it empty.")
        return _GRADES[word]

    rows = [row for row in read_manifest(path, ("id", "grade")) if row.get("grade")]
    grades = check_each(rows, grade)
    if min(sum(grades), len(grades) - sum(grades)) < _MIN_GRADES:
        raise InputError(
            f"{path}: grades {sum(grades)} fields as well and {len(grades) - sum(grades)} as poor; "
            f"grade at least {_MIN_GRADES} of each."
        )
    return list(zip(rows, grades, strict=True))


def _fit(slides: Sequence[_Measured], grades: Sequence[tuple[Row, bool]]) -> tuple[StainThresholds, dict[str, float]]:
    known = {name: measures[1:] for slide in slides for name, (_, measures) in slide.fields.items()}
    for row, _ in grades:
        if row.get("id") not in known:
            raise InputError(
                f"{row.where}: {row.get('id')!r} is not a field of this run; use the same slides and --field_size."
            )
    measures, well = np.array([known[row.get("id")] for row, _ in grades]), np.array([grade for _, grade in grades])
    return fit_thresholds(measures, well), {
        "fields": len(well),
        "held_out_balanced_accuracy": held_out_accuracy(measures, well),
    }


def _grade(
    slide: _Measured, thresholds: StainThresholds | None, grades: dict[str, str], odd: dict[str, float]
) -> tuple[MappedSlide, list[dict[str, Any]], float | None]:
    """A slide's part of the report, its lines of ``qc.csv``, and the poorly stained share of its tissue."""
    mapped, lines, area, poor = [], [], 0.0, 0.0
    for name, (box, measures) in slide.fields.items():
        faults = "; ".join(thresholds.faults(*measures[1:])) if thresholds else ""
        verdict = "not graded" if thresholds is None else "poorly stained" if faults else "well stained"
        shown = measures._asdict() if thresholds else {"tissue": measures.tissue}
        line: dict[str, Any] = {"id": name, "verdict": verdict, "reason": faults, "grade": grades.get(name, "")}
        line |= {"slide": slide.name} | box._asdict() | {key: round(value, 4) for key, value in shown.items()}
        lines.append(line | {key: text for key, text in slide.row.values.items() if key not in line})
        place, tested = list(map(int, box)), stain_measures(thresholds, *measures[1:]) if thresholds else []
        views = functools.partial(field_views, "Stain", slide.slide, place)
        mapped.append(MappedField(name, place, verdict, faults, tested, views))
        tissue = measures.tissue * box.width * box.height
        area, poor = area + tissue, poor + tissue * bool(faults)
    share = poor / area if area and thresholds else None
    inked, notes = slide.shares["inked_tissue"], colour_notes(slide.name, odd)
    summary = "not graded" if share is None else f"{share:.0%} of its tissue is poorly stained"
    if not (area or inked):
        summary, notes = "no tissue", ["It shows no tissue.", *notes]
    if (share or 0) > _MOSTLY:
        notes.insert(0, "Most of it is poorly stained.")
    if inked:
        notes.append(f"{inked / (inked + slide.shares['tissue']):.0%} of its tissue lies under ink, and is not graded.")
    return (
        MappedSlide(slide.name, summary, slide.shape, lambda: slide.picture, None, mapped, slide.colour, notes),
        lines,
        share,
    )


def _without_fields(slide: _Measured) -> dict[str, str]:
    verdict, reason = ("not graded", "under ink") if slide.shares["inked_tissue"] else ("no tissue", "")
    return {"id": slide.name, "verdict": verdict, "reason": reason, "grade": "", "slide": slide.name}


@decoding_once()
def grade_slides(
    source: Path,
    output_dir: Path,
    thresholds: StainThresholds | None,
    graded: Path | None = None,
    field_size: int | None = None,
    mpp: float | None = None,
    dataset_dir: Path | None = None,
    overwrite: bool = False,
    regions: Path | None = None,
) -> None:
    """Write ``qc.csv``, ``qc.json`` and ``report.html``. A bad slide does not stop the others; it is raised at the end.

    Args:
        source: a stained slide, a folder of them, or a manifest with a ``target`` or ``image`` column.
        output_dir: where results go.
        thresholds: of the H&E test; None for other stains, which are only mapped and compared in colour.
        graded: a table with ``id`` and ``grade`` columns, to fit the thresholds to.
        field_size: pixels a side; by default the paper's 1.3 mm, or less on a small slide.
        mpp: the slides' pixel size in µm, as :meth:`Row.mpp_or` takes it.
        dataset_dir: what a manifest's paths are relative to.
        overwrite: replace earlier results.
        regions: QuPath GeoJSON that limits each slide without regions of its own in a manifest.
    """
    rows, column = _list_slides(source, dataset_dir)
    names, grades = name_rows(rows, column), _read_grades(graded) if graded else []
    results = [output_dir / name for name in ("qc.csv", "qc.json", "report.html")]
    with Result(results, None, overwrite, filter(None, (source, graded))):
        slides, failures, failed, fit = [], [], [], None
        for row, name in zip(rows, names, strict=True):
            try:
                slides.append(_measure(row, column, name, mpp, field_size, regions))
            except Exception as error:
                failures.append(failure_of(row, error))
                failed.append({"id": name, "verdict": "failed", "reason": failures[-1], "grade": "", "slide": name})
        if not slides or (failures and grades):
            raise InputError("\n".join(failures))
        if grades:
            thresholds, fit = _fit(slides, grades)
            print(
                f"Fitted --min_nuclear_fraction {thresholds[0]:g} --min_eosin {thresholds[1]:g} to {len(grades)} "
                f"fields; balanced accuracy on held-out ones is {fit['held_out_balanced_accuracy']:.0%}."
            )
        odd = odd_colours({slide.name: slide.colour for slide in slides if slide.colour})
        words = {row.get("id"): "well" if well else "poor" for row, well in grades}
        mapped, tables, shares = zip(*(_grade(slide, thresholds, words, odd) for slide in slides), strict=True)
        lines = [
            line for slide, table in zip(slides, tables, strict=True) for line in table or [_without_fields(slide)]
        ]
        summary = {
            "format_version": FORMAT_VERSION,
            "thresholds": thresholds and thresholds._asdict(),
            "fit": fit,
            "poorly_stained_share": {slide.name: share for slide, share in zip(slides, shares, strict=True)},
            "survey": {slide.name: slide.shares for slide in slides},
            "odd_colours": odd,
            "failed": failures,
        }
        write_csv(results[0], lines + failed)
        write_json(results[1], summary)
        by_name = {line["id"]: line["reason"] for line in failed}
        write_qc_report(results[2], mapped, by_name, thresholds, fit, lines, {"Slides": source.resolve()})
    for slide in mapped:
        print(f"{slide.name}: {slide.summary}.", *slide.notes)
    print(f"Wrote {results[2]}")
    if failures:
        raise InputError("\n".join(failures))
