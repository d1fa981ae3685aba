"""Making a study's folder from a manifest and a form."""

from __future__ import annotations

import functools
import random
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from monai_vstain.data import Row, check_each, read_manifest
from monai_vstain.data.manifest import notes_of
from monai_vstain.data.tables import plain_column
from monai_vstain.slides import ResampledSlide, write_png
from monai_vstain.utils import OVERWRITE, InputError, all_or_nothing, progress_bar
from monai_vstain.viewer.study.answers import ANSWERS_FILE, AnswerStore
from monai_vstain.viewer.study.fields import Field, listed_fields, make_alike
from monai_vstain.viewer.study.form import MAX_CHOICES, Form, read_form
from monai_vstain.viewer.study.generated import held_out_fields
from monai_vstain.viewer.study.plan import IMAGES, KINDS, PLAN_FILE, Case, Plan, Reader, draw_trials, held, write_plan

_MARK = {"description": "From a blinded reader study, so perhaps a synthetic image. Not for diagnosis."}
_TELLING = {"id", "input", "target", "image", *KINDS, *(f"{kind}_region" for kind in KINDS)}
_OPTIONAL = {"", "reference", "organ"}  # The ready-made forms do without these columns.


def _check_folder(folder: Path, overwrite: bool) -> None:
    if (folder / ANSWERS_FILE).exists() and not AnswerStore(folder).is_empty():
        raise InputError(f"{folder}: holds readers' answers, which are never replaced; use another --output_dir.")
    if (folder / PLAN_FILE).exists():
        if not overwrite:
            raise InputError(f"{folder}: holds a study; {OVERWRITE}")
    elif any(path.name != IMAGES or set(path.glob("*")) - set(path.glob("*.part")) for path in folder.glob("[!.]*")):
        raise InputError(f"{folder}: holds other files, and a study needs a folder of its own; use a new --output_dir.")


def _settle_choices(form: Form, rows: Sequence[Row], manifest: Path) -> None:
    """Questions without choices get their reference column's values."""
    hidden = _TELLING | {plain_column(question.reference) for question in form.questions}
    if form.blinded and (telling := [column for column in form.show if plain_column(column) in hidden]):
        raise InputError(
            f"{manifest}: its column {telling[0]!r} would unblind readers; take it out of the form's show."
        )
    for column in (*form.show, *(question.reference for question in form.questions)):
        if column not in _OPTIONAL and not any(row.get(column) for row in rows):
            raise InputError(
                f"{manifest}: has nothing in a column {column!r}, which the form names; correct one of the two."
            )
    for question in form.questions:
        if not question.options:
            found = {text.casefold(): text for row in rows if (text := row.get(question.reference))}
            question.options = [found[key] for key in sorted(found)]
            if not 2 <= len(found) <= MAX_CHOICES:
                raise InputError(
                    f"{manifest}: has {len(found)} different values in the column {question.reference!r}, from which "
                    f"the form takes its choices; give 2 to {MAX_CHOICES}, or list choices in a form of your own."
                )


def _case(row: Row, number: int, form: Form) -> Case:
    references = {}
    for question in form.questions:
        if question.reference and (text := row.get(question.reference)):
            options = {option.casefold(): option for option in question.options}
            if text.casefold() not in options:
                raise InputError(f"{question.reference} is {text!r}; write one of {', '.join(question.options)}.")
            references[question.name] = options[text.casefold()]
    name, shown = row.get("id") or f"row {number}", {column: row.get(column) for column in form.show}
    return Case(name, row.group or name, {}, None, {k: v for k, v in shown.items() if v}, references, row.values)


def _prepare(
    rows: Sequence[Row], form: Form, fields_of: Callable[[Row], dict[str, Field]], field_size: int | None
) -> tuple[list[Case], dict[str, Field]]:
    """The cases, and their images by random file name."""
    numbers, ids = {id(row): n for n, row in enumerate(rows)}, Counter(row.get("id") for row in rows)
    files: dict[str, Field] = {}

    def open_row(row: Row) -> Case:
        case, fields = _case(row, numbers[id(row)] + 1, form), fields_of(row)
        if ids[case.id] > 1:
            raise InputError(f"the id {case.id!r} stands twice; give each row its own.")
        if form.side_by_side and len(fields) < 2:
            raise InputError("has one image, but the form shows both side by side; add the other.")
        case.images = {kind: f"{secrets.token_hex(8)}.png" for kind in fields}
        files.update((case.images[kind], field) for kind, field in fields.items())
        return case

    def equalise(alike: Sequence[Case]) -> None:
        names = [name for case in alike for name in case.images.values()]
        fields, mpp = make_alike([files[name] for name in names], field_size)
        files.update(zip(names, fields, strict=True))
        for case in alike:
            case.mpp = mpp

    cases = check_each(rows, open_row)
    # A size that both versions of a case share tells nothing. An image with no partner must be like all others.
    check_each([[case] for case in cases] if len(files) == 2 * len(cases) else [cases], equalise)
    return cases, files


def _cautions(cases: Sequence[Case], files: dict[str, Field], jpeg_quality: int | None) -> list[str]:
    notes = []
    real, generated = ([files[case.images[kind]].slide for case in cases if kind in case.images] for kind in KINDS)
    if resampled := sum(isinstance(slide, ResampledSlide) for slide in real + generated):
        notes.append(f"Images reduced to the pixel size of coarser ones: {resampled}.")
    lossy = [all(slide.format == "JPEG" and slide.files for slide in slides) for slides in (real, generated)]
    if jpeg_quality:
        notes.append(f"Every image was passed through JPEG at quality {jpeg_quality}.")
    elif real and generated and lossy[0] != lossy[1]:
        notes.append("Only one kind of image comes from JPEG files, which may show in its pixels; see --jpeg_quality.")
    return notes


def create_study(
    manifest: Path,
    output_dir: Path,
    form: Path | str = "stain_quality",
    readers: Sequence[str] = ("reader 1", "reader 2", "reader 3"),
    model: Path | str | None = None,
    field_size: int | None = None,
    jpeg_quality: int | None = None,
    seed: int | None = None,
    simulated: bool = False,
    dataset_dir: Path | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Plan:
    """Write a study into ``output_dir``, which only its owner can then read. docs/options.md describes each option.

    ``seed`` fixes the orders and turns. File names and tokens are always new, so that no one can derive them.
    """
    asked, seed = read_form(form), secrets.randbits(48) if seed is None else seed
    _check_folder(output_dir, overwrite)
    if model:
        rows, fields_of, notes = held_out_fields(manifest, dataset_dir, model, device)
    else:
        rows, fields_of = read_manifest(manifest, KINDS, dataset_dir), listed_fields
        notes = notes_of(rows)
    _settle_choices(asked, rows, manifest)
    cases, files = _prepare(rows, asked, fields_of, field_size)
    if any(
        path.resolve().is_relative_to(output_dir.resolve() / IMAGES) for f in files.values() for path in f.slide.files
    ):
        raise InputError(f"{output_dir}: holds some of the images to show; use another --output_dir.")
    trials = functools.partial(draw_trials, cases, asked)
    panel = [Reader(name, secrets.token_hex(16), trials(random.Random(f"{seed} {name}"))) for name in readers]
    plan = Plan(asked, cases, panel, seed, simulated, notes + _cautions(cases, files, jpeg_quality))

    images = output_dir / IMAGES
    images.mkdir(parents=True, exist_ok=True)
    output_dir.chmod(0o700)
    with held(output_dir):
        _check_folder(output_dir, overwrite)
        try:
            with all_or_nothing():
                for name in progress_bar(iterable=sorted(files), desc="Images"):  # So file times tell nothing.
                    write_png(images / name, files[name].pixels(jpeg_quality), provenance=_MARK)
                write_plan(output_dir, plan)
        finally:
            with suppress(OSError):  # Only a failure leaves it empty.
                images.rmdir()
        (output_dir / ANSWERS_FILE).unlink(missing_ok=True)
        for path in set(images.glob("?" * 16 + ".png*")) - {images / name for name in files}:
            path.unlink()
    return plan
