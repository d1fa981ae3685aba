"""``configs/model.json``: everything about a model but its weights, as data alone.

Its ``format_version`` is 2; version 1, with names in ``trained_on``, is still read.

- All have ``bundle``, ``preset``, ``network`` (a class and its arguments), ``mpp``, ``training``, ``license``, and in
  ``trained_on`` each row's ``split``, ``digest`` and ``codes``. ``input_fit`` judges an input; its arrays are
  little-endian float32 in Base64.
- A stain adds its input's ``channel_names``, ``chosen_channels``, ``dtype``, ``flat_field``, ``scaling``, ``mean``,
  ``std``, ``input_background`` and ``tissue_range``; the colour of glass as ``background``; the baseline
  ``colour_map``; the ``registration`` network; the cells' ``trust`` limits; the measured ``quality``; and any
  ``failure``. The last two and ``input_fit`` are no part of the model's id.
  ``targets`` lists each :class:`~monai_vstain.transforms.Target`, and is null for a lone brightfield stain. Where they
  have names, ``quality`` holds each one's under ``targets``. ``stained_input`` says that the input is a stain itself.
- ``ecut`` adds ``method``, ``preparation``, ``thresholds``, the baseline ``tone_map`` and ``discriminator``.
- ``nuclei`` adds the watershed's settings as ``split``, and the ``oversample`` of its maps.
- ``msr`` adds ``scales``, ``degradation`` and ``losses``. Its ``mpp`` is the input's.
- ``stepff`` adds ``classes``; ``helpers``, the facts of its stainer and counter, whose weights are in ``model.pt``; and
  ``chain``, how it reads its tiles. ``training.input_weights`` has each fold's weights of label-free, H&E and features.
"""

from __future__ import annotations

import importlib
import json
import logging
import re
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from monai_vstain.data.anonymity import shareable_notes, without_names
from monai_vstain.models.packed import is_unpacked, unpacked
from monai_vstain.transforms.targets import Target, in_order
from monai_vstain.utils import InputError, installed_bundles, refuse_newer, write_json
from monai_vstain.utils.files import stored_json

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
FACTS_FILE = Path("configs/model.json")
WEIGHTS_FILE = Path("models/model.pt")
REGISTRATION_FILE = Path("models/registration.pt")

_MEASURED = {"input_fit", "quality", "failure"}
_T = TypeVar("_T")


def refuse_code(described: _T, source: Path | str) -> _T:
    """A network's description, once it is known to hold nothing that MONAI would run or follow in a config."""
    if isinstance(described, str) and described.lstrip().startswith(("$", "@", "%")):
        raise InputError(f"{source}: has {described[:60]!r} among its network's arguments, which could run as code.")
    if isinstance(described, dict):
        if special := [key for key in described if re.search(r"^[_$@%]|::|#", str(key))]:
            raise InputError(f"{source}: has {special[0]!r} among its network's arguments, which could run as code.")
        refuse_code(list(described.values()), source)
    for part in described if isinstance(described, list | tuple) else ():
        refuse_code(part, source)
    return described


def _anonymous(content: dict[str, Any]) -> dict[str, Any]:
    notes = shareable_notes(content["training"].get("notes", ()), content["trained_on"])
    changed = {"trained_on": without_names(content["trained_on"]), "training": content["training"] | {"notes": notes}}
    if "helpers" in content:
        changed["helpers"] = {name: each | _anonymous(each) for name, each in content["helpers"].items()}
    return changed


@dataclass(kw_only=True)
class Facts:
    """What every model needs beside its weights.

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
    input_fit: dict[str, Any] | None = None
    quality: dict[str, Any] | None = None
    failure: str | None = None

    def __init_subclass__(cls, bundle: str) -> None:
        Facts.kinds[bundle] = cls

    @staticmethod
    def from_json(content: Mapping[str, Any]) -> Facts:
        """The kind of facts that ``content`` is of."""
        if content["bundle"] not in Facts.kinds and content["bundle"] in installed_bundles():
            importlib.import_module(f"{__package__}.{content['bundle']}")  # A method's module registers its classes.
        facts = Facts.kinds[content["bundle"]](**content)
        vars(facts)["_absent"] = {each.name for each in fields(facts)} - set(content)
        return facts

    def as_json(self) -> dict[str, Any]:
        """What a model's id is made of. It outlasts new measurements, and the fields that a new release adds."""
        left_out = _MEASURED | vars(self).get("_absent", set())
        return {name: value for name, value in asdict(self).items() if name not in left_out}

    def anonymous(self) -> Self:
        """These facts without the name of any patient or file, also of the models that they carry."""
        return replace(self, **_anonymous(vars(self)))

    def channel_definitions(self) -> dict[str, list[str]]:
        """The channels of ``image`` and ``pred`` in ``metadata.json``, where they differ from the bundle's.

        MONAI evaluates that file, so no user's text may be among them.
        """
        return {}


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
    targets: list[dict[str, Any]] | None = None
    stained_input: bool = False

    def __post_init__(self) -> None:
        count = len(self.channel_names)
        if not len(self.mean) == len(self.std) == count or not all(value > 0 for value in self.std):
            raise ValueError("it needs a mean and a positive std for each channel")
        targets = self.list_targets()
        if targets != in_order(targets) or len({target.name.casefold() for target in targets}) < len(targets):
            raise ValueError("its targets overlap")
        if len(self.background) != 3 or [len(row) for row in self.colour_map] != [count + 1] * targets[-1].span.stop:
            raise ValueError("its background or colour_map has the wrong size")
        if self.scaling not in ("fixed", "slide") or not (self.mpp is None or self.mpp > 0):
            raise ValueError("its scaling or mpp is not valid")

    def list_targets(self) -> list[Target]:
        """What the network makes, in the order of its output."""
        return [Target.from_data(data) for data in self.targets or ()] or [Target.of(self.background)]

    def channel_definitions(self) -> dict[str, list[str]]:
        made = [
            f"target {n}, {t.kind} channel {c}" for n, t in enumerate(self.list_targets()) for c in range(t.channels)
        ]
        return {"image": [f"channel {n}" for n in range(len(self.channel_names))]} | (
            {"pred": made} if self.targets else {}
        )


@cache
def _say_which(folder: Path) -> None:
    logger.warning("Using the model in %s, and not the shipped one of that name.", folder)


def shipped_models() -> dict[str, Path]:
    """The folders of the models that come with the package. ``NAME_free`` is one that anyone may use."""
    bundles = installed_bundles()
    folders = bundles | {f"{name}_free": folder / "free" for name, folder in bundles.items()}
    return {name: folder for name, folder in folders.items() if (folder / FACTS_FILE).is_file()}


def locate_model(model: Path | str) -> Path:
    """A run's folder as it is, that of the shipped model of that name, or a temporary one with a zip's model."""
    folder, shipped = Path(model), shipped_models().get(str(model))
    if shipped:
        if not (folder / FACTS_FILE).is_file():
            return shipped
        _say_which(folder.resolve())
    elif str(model) in installed_bundles() and not folder.is_dir():
        raise InputError(f"{model}: this bundle ships no weights; give the folder of a finished 'vstain train'.")
    if folder.is_file() and (
        folder.suffix.lower() == ".zip" or (folder.suffix != ".pt" and zipfile.is_zipfile(folder))
    ):
        return unpacked(folder)
    if not folder.is_dir():
        cause = "is a file" if folder.exists() else "no such folder"
        names = ", ".join(shipped_models())
        raise InputError(f"{model}: {cause}; give the folder of a finished 'vstain train', or one of {names}.")
    return folder


def require_changeable(folder: Path) -> Path:
    """A model's folder, unless it is a zip's."""
    if is_unpacked(folder):
        raise InputError(f"{folder.name}.zip: a packed model cannot be changed; unpack it, and give the folder.")
    return folder


def write_facts(folder: Path, facts: Facts) -> None:
    write_json(require_changeable(folder) / FACTS_FILE, {"format_version": FORMAT_VERSION, **asdict(facts)})


def store_measured(folder: Path, **measured: Any) -> None:
    """Replace a stored model's ``quality`` or ``input_fit``. All else stays as it is, and so does its id.

    A target that was not measured anew keeps its quality.
    """
    path = require_changeable(folder) / FACTS_FILE
    content = json.loads(path.read_bytes())
    if earlier := (content.get("quality") or {}).get("targets"):
        measured["quality"] = {"targets": earlier | (measured.get("quality") or {}).get("targets", {})}
    write_json(path, content | {"format_version": FORMAT_VERSION, **measured})


def failure_in(report: Mapping[str, Any]) -> str | None:
    """``inverted`` or ``collapsed``, if the summary of a training's report says that it failed."""
    return ("inverted" if report.get("inverted") else "collapsed") if report.get("failure") else None


def read_facts(folder: Path | str) -> Facts:
    """The facts in a run's folder."""
    path = Path(folder) / FACTS_FILE
    if not path.is_file():
        cause = "its training has not finished" if (Path(folder) / "checkpoints").is_dir() else f"no {FACTS_FILE}"
        raise InputError(f"{folder}: holds no trained model ({cause}); give the folder of a finished 'vstain train'.")
    try:
        content = json.loads(path.read_bytes())
        refuse_newer(path, content.pop("format_version"), FORMAT_VERSION)
        refuse_code([content.get(part) for part in ("network", "registration", "discriminator")], path)
        if "failure" not in content:  # Earlier releases said it in the report alone.
            content["failure"] = failure_in(stored_json(Path(folder) / "report/metrics.json"))
        return Facts.from_json(content)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: is damaged ({error}); copy the run's folder again.") from error
