"""``configs/model.json``: everything about a model but its weights, as data alone."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from monai_vstain.utils import InputError, write_json

FORMAT_VERSION = 1
FACTS_FILE = Path("configs/model.json")
WEIGHTS_FILE = Path("models/model.pt")


@dataclass
class StainFacts:
    """What a staining model needs beside its weights. docs/formats.md describes each field."""

    bundle: str
    preset: str
    network: dict[str, Any]
    channel_names: list[str]
    dtype: str
    scaling: str
    mean: list[float]
    std: list[float]
    background: list[int]
    colour_map: list[list[float]]
    mpp: float | None = None
    chosen_channels: list[int] | None = None
    input_background: str | None = None
    tissue_range: list[float] | None = None
    trained_on: list[dict[str, str]] = field(default_factory=list)
    training: dict[str, Any] = field(default_factory=dict)
    license: str = ""

    def __post_init__(self) -> None:
        count = len(self.channel_names)
        if not len(self.mean) == len(self.std) == count or not all(value > 0 for value in self.std):
            raise ValueError("it needs a mean and a positive std for each channel")
        if len(self.background) != 3 or [len(row) for row in self.colour_map] != [count + 1] * 3:
            raise ValueError("its background or colour_map has the wrong size")
        if self.scaling not in ("fixed", "slide") or not (self.mpp is None or self.mpp > 0):
            raise ValueError("its scaling or mpp is not valid")


def write_facts(folder: Path, facts: StainFacts) -> None:
    write_json(folder / FACTS_FILE, {"format_version": FORMAT_VERSION, **asdict(facts)})


def read_facts(folder: Path | str) -> StainFacts:
    """The facts in a run's folder."""
    path = Path(folder) / FACTS_FILE
    if not path.is_file():
        cause = "its training has not finished" if (Path(folder) / "checkpoints").is_dir() else f"no {FACTS_FILE}"
        raise InputError(f"{folder}: holds no trained model ({cause}); give the folder of a finished 'vstain train'.")
    try:
        content = json.loads(path.read_bytes())
        version = content.pop("format_version")
        if version > FORMAT_VERSION:
            raise InputError(f"{path}: has format version {version}, which is newer; upgrade monai-vstain.")
        return StainFacts(**content)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: is damaged ({error}); copy the run's folder again.") from error
