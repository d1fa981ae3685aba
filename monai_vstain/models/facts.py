"""``configs/model.json``: everything about a model but its weights, as data alone."""

from __future__ import annotations

import json
import logging
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from monai_vstain.utils import InputError, installed_bundles, refuse_newer, write_json

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
FACTS_FILE = Path("configs/model.json")
WEIGHTS_FILE = Path("models/model.pt")
REGISTRATION_FILE = Path("models/registration.pt")


@dataclass(kw_only=True)
class Facts:
    """What every model needs beside its weights. docs/formats.md describes each field.

    A subclass names the bundle whose facts it holds: ``class NucleiFacts(Facts, bundle="nuclei")``.
    """

    kinds: ClassVar[dict[str, type[Facts]]] = {}

    bundle: str
    preset: str
    network: dict[str, Any]
    mpp: float | None = None
    trained_on: list[dict[str, str]] = field(default_factory=list)
    training: dict[str, Any] = field(default_factory=dict)
    license: str = ""

    def __init_subclass__(cls, bundle: str) -> None:
        Facts.kinds[bundle] = cls

    def channel_definitions(self) -> dict[str, list[str]]:
        """The channels of ``image`` and ``pred`` in ``metadata.json``, where they differ from the bundle's.

        MONAI evaluates that file, so no user's text may be among them.
        """
        return {}


@dataclass(kw_only=True)
class NucleiFacts(Facts, bundle="nuclei"):
    """Of a model that finds nuclei."""

    split: dict[str, float]
    oversample: int = 1

    def channel_definitions(self) -> dict[str, list[str]]:
        return {"pred": ["nucleus"]} if self.network["arguments"]["kind"] == "plain" else {}


@dataclass(kw_only=True)
class StainFacts(Facts, bundle="registain"):
    """Of a model that stains."""

    channel_names: list[str]
    dtype: str
    scaling: str
    mean: list[float]
    std: list[float]
    background: list[int]
    colour_map: list[list[float]]
    chosen_channels: list[int] | None = None
    flat_field: bool = False
    input_background: str | None = None
    tissue_range: list[float] | None = None
    registration: dict[str, Any] | None = None
    trust: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        count = len(self.channel_names)
        if not len(self.mean) == len(self.std) == count or not all(value > 0 for value in self.std):
            raise ValueError("it needs a mean and a positive std for each channel")
        if len(self.background) != 3 or [len(row) for row in self.colour_map] != [count + 1] * 3:
            raise ValueError("its background or colour_map has the wrong size")
        if self.scaling not in ("fixed", "slide") or not (self.mpp is None or self.mpp > 0):
            raise ValueError("its scaling or mpp is not valid")

    def channel_definitions(self) -> dict[str, list[str]]:
        return {"image": [f"channel {n}" for n in range(len(self.channel_names))]}


@cache
def _say_which(folder: Path) -> None:
    logger.warning("Using the model in %s, and not the shipped one of that name.", folder)


def shipped_models() -> dict[str, Path]:
    """The folders of the models that come with the package. ``NAME_free`` is one that anyone may use."""
    bundles = installed_bundles()
    folders = bundles | {f"{name}_free": folder / "free" for name, folder in bundles.items()}
    return {name: folder for name, folder in folders.items() if (folder / FACTS_FILE).is_file()}


def locate_model(model: Path | str) -> Path:
    """A run's folder as it is, or the folder of the shipped model of that name."""
    folder, shipped = Path(model), shipped_models().get(str(model))
    if shipped:
        if not (folder / FACTS_FILE).is_file():
            return shipped
        _say_which(folder.resolve())
    elif str(model) in installed_bundles() and not folder.is_dir():
        raise InputError(f"{model}: this bundle ships no weights; give the folder of a finished 'vstain train'.")
    if not folder.is_dir():
        cause = "is a file" if folder.exists() else "no such folder"
        raise InputError(f"{model}: {cause}; give the folder of a finished 'vstain train'.")
    return folder


def write_facts(folder: Path, facts: Facts) -> None:
    write_json(folder / FACTS_FILE, {"format_version": FORMAT_VERSION, **asdict(facts)})


def read_facts(folder: Path | str) -> Facts:
    """The facts in a run's folder."""
    path = Path(folder) / FACTS_FILE
    if not path.is_file():
        cause = "its training has not finished" if (Path(folder) / "checkpoints").is_dir() else f"no {FACTS_FILE}"
        raise InputError(f"{folder}: holds no trained model ({cause}); give the folder of a finished 'vstain train'.")
    try:
        content = json.loads(path.read_bytes())
        refuse_newer(path, content.pop("format_version"), FORMAT_VERSION)
        return Facts.kinds[content["bundle"]](**content)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: is damaged ({error}); copy the run's folder again.") from error
