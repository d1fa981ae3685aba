"""``fields.csv``, in which a user can overrule any verdict, and the rows of the manifest that training takes."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_vstain.data import Row, check_each, read_manifest
from monai_vstain.data.tables import plain_column
from monai_vstain.pairing.jobs import OWN_COLUMNS, PairJob
from monai_vstain.pairing.records import FieldRecord, PairRecord, field_files, fine_file
from monai_vstain.utils import InputError
from monai_vstain.utils.choices import DONE, FLAT_FIELD, split_choices

_WORDS = {"keep": "keep", "kept": "keep", "drop": "drop", "dropped": "drop"}
_LEADING = ("id", "status", "reason", "overrule")
_PLACE = ("pair", "x", "y", "width", "height", "aligned_by")
_MEASURES = ("agreement", "resolution_px", "input_focus", "target_focus", "saturated", "folded", "lost", "inked")
_STAIN_MEASURES = ("nuclear_fraction", "eosin_intensity")
_COLUMNS = {*_LEADING, *_PLACE, "tissue", *_MEASURES, *_STAIN_MEASURES, "psnr", "ssim", "screening"}


@dataclass(frozen=True)
class Edit:
    """What a user wrote on a field's line: ``keep``, ``drop`` or nothing, and the cells of columns that they added."""

    overrule: str = ""
    added: tuple[tuple[str, str], ...] = ()


@dataclass
class Verdict:
    """A field, what the screening holds against it, and what its user says."""

    field: FieldRecord
    reasons: list[str]
    edit: Edit

    @property
    def kept(self) -> bool:
        wanted = self.edit.overrule == "keep" if self.edit.overrule else not self.reasons
        return wanted and bool(self.field.measures)

    @property
    def status(self) -> str:
        overruled = self.edit.overrule == ("keep" if self.kept else "drop")
        return ("kept" if self.kept else "dropped") + " by overrule" * overruled

    @property
    def label(self) -> str:
        """One word or two for a map."""
        return self.status if self.kept or self.edit.overrule == "drop" else self.reasons[0]


def _edit_of(row: Row) -> Edit:
    overrule, status = row.get("overrule").casefold(), row.get("status").casefold()
    if overrule and overrule not in _WORDS:
        raise InputError(f"overrule is {row.get('overrule')!r}; write keep or drop, or leave it empty.")
    if status.removesuffix(" by overrule") not in (*_WORDS, "absent", "failed", ""):
        raise InputError(f"status is {row.get('status')!r}; write keep or drop in the overrule column instead.")
    # A status that was changed by hand means the same as an overrule.
    screened = _WORDS.get(row.get("screening").casefold())
    changed = _WORDS[status] if screened and _WORDS.get(status, screened) != screened else ""
    added = tuple((name, text) for name, text in row.values.items() if text and plain_column(name) not in _COLUMNS)
    return Edit(_WORDS.get(overrule, changed), added)


def read_edits(path: Path) -> dict[str, Edit]:
    """The user's entries in an earlier ``fields.csv``, by field id."""
    if not path.exists():
        return {}
    rows = read_manifest(path, ("id", "overrule"))
    edits: dict[str, Edit] = {}
    for row, edit in zip(rows, check_each(rows, _edit_of), strict=True):
        if edit != Edit() and edits.setdefault(row.get("id"), edit) != edit:
            raise InputError(f"{row.where}: overrules {row.get('id')!r} a second time; delete one of the lines.")
    return edits


def table_row(job: PairJob, verdict: Verdict, measures: dict[str, float], stain: str) -> dict[str, Any]:
    """A line of ``fields.csv``."""
    field, edit = verdict.field, verdict.edit
    shown = (*_MEASURES, *(_STAIN_MEASURES if stain == "he" else ()), "psnr", "ssim")
    leading = field.id, verdict.status, "; ".join(verdict.reasons), edit.overrule
    return (
        dict(zip((*_LEADING, *_PLACE), (*leading, job.name, *field.box, field.method), strict=True))
        | {"tissue": round(field.tissue, 3)}
        | {name: round(measures[name], 4) if name in measures else None for name in shown}
        | {"screening": "drop" if verdict.reasons else "keep", **dict(edit.added)}
    )


def absent_row(field_id: str, edit: Edit) -> dict[str, Any]:
    """The line that keeps an edit whose field this run does not have."""
    leading = field_id, "absent", "not a field of this run", edit.overrule
    return dict(zip(_LEADING, leading, strict=True)) | dict(edit.added)


def failed_row(pair: str, why: str) -> dict[str, Any]:
    """The line of a pair that has no fields, because it failed."""
    return dict(zip(_LEADING, (pair, "failed", why, ""), strict=True)) | {"pair": pair}


def manifest_row(job: PairJob, record: PairRecord, field: FieldRecord, folder: Path) -> dict[str, Any]:
    """A line of ``manifest.csv``, with paths relative to ``folder``.

    A row without a group becomes one, so that no split parts neighbouring fields.
    """

    def relative(*paths: Path) -> str:
        texts = (os.path.relpath(path.parent.resolve() / path.name, folder.resolve()) for path in paths)
        return "|".join(text if text[0].isalnum() or text[0] == "." else f"./{text}" for text in texts)

    row = job.row
    cut = [(path,) for path in field_files(job.folder, field)]
    source, target = (row.paths("input"), row.paths("target")) if record.in_place else cut
    slide = row.get("slide") or job.name
    own = {
        "id": field.id,
        "input": relative(*source),
        "target": relative(*target),
        "group": row.group or slide,
        "slide": slide,
    }
    if job.options.scale:
        own["image"] = relative(fine_file(job.folder, field))
    if not record.in_place and FLAT_FIELD in split_choices(row.paths("input")[-1])[1]:
        own[FLAT_FIELD] = DONE
    if job.options.mpp:
        own["mpp"] = str(job.options.mpp)
    carried = {
        name: text for name, text in row.values.items() if name not in own and plain_column(name) not in OWN_COLUMNS
    }
    return own | carried | {"field_x": field.box[0], "field_y": field.box[1]}
