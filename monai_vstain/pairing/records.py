"""``record.json``: what has been measured of one slide pair, so that a rerun only does what is missing."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from monai_vstain.registration import Box
from monai_vstain.utils import write_json

FORMAT_VERSION = 1


@dataclass
class FieldRecord:
    """One field.

    Attributes:
        id: the pair's name, and the position and width of the field as it was laid.
        box: x, y, width and height in the input's full-size pixels, trimmed to what the stained scan covers.
        tissue: the share of it that is tissue.
        measures: by name; empty until it is measured.
        method: how it was aligned; ``outside`` where the stained scan lacks it, and empty until it is measured.
        moving_to_fixed: its own 2 x 3 matrix.
        scored_by: the id of the model whose ``psnr`` and ``ssim`` are among the measures.
        excluded: whether the row's regions rule it out. Unlike the rest, this is worked out at every run.
    """

    id: str
    box: list[int]
    tissue: float
    measures: dict[str, float] = field(default_factory=dict)
    method: str = ""
    moving_to_fixed: list[list[float]] | None = None
    scored_by: str = ""
    excluded: bool = False

    @property
    def area(self) -> Box:
        return Box(*self.box)


@dataclass
class PairRecord:
    """One slide pair.

    Attributes:
        fingerprint: of the files and options that it was made from.
        shape: the input's (rows, columns).
        side_px: of its fields.
        registration: as in ``transform.json``.
        colour: of its stained tissue, in [0, 1].
        notes: what its user should check.
        in_place: whether its one field is the two files as they are.
        fields: all that show any tissue.
    """

    fingerprint: str
    shape: list[int]
    side_px: int
    registration: dict[str, Any]
    colour: list[float] | None
    notes: list[str]
    in_place: bool
    fields: list[FieldRecord]

    def save(self, folder: Path) -> None:
        write_json(folder / "record.json", {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def load(cls, folder: Path) -> PairRecord | None:
        """None where there is none that this version can go on from."""
        try:
            content = json.loads((folder / "record.json").read_bytes())
            if content.pop("format_version") != FORMAT_VERSION:
                return None
            return cls(**content | {"fields": [FieldRecord(**entry) for entry in content["fields"]]})
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return None


def field_files(folder: Path, record: FieldRecord) -> tuple[Path, Path]:
    """Where a field's input and target are cut to."""
    return folder / "fields" / f"{record.id}.input.ome.tif", folder / "fields" / f"{record.id}.target.ome.tif"


def fine_file(folder: Path, record: FieldRecord) -> Path:
    """Where its target is cut to on a finer grid, for super-resolution."""
    return folder / "fields" / f"{record.id}.image.ome.tif"
