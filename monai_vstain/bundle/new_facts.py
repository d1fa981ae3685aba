"""The facts of a model that is about to be trained."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol, cast

from torch import nn

from monai_vstain.data import LabelFreeSet, NucleiTrainingSet, ScanTrainingSet, UnpairedTrainingSet
from monai_vstain.engines import TargetAlignment
from monai_vstain.models import EcutFacts, MsrFacts, MsrModel, NucleiFacts, StainFacts, TrainedModel, describe_network
from monai_vstain.models.facts import refuse_code
from monai_vstain.utils import InputError

_LICENSE = "The weights belong to whoever trained them, subject to the terms of the training data."


class _TrainingSet(Protocol):
    @property
    def mpp(self) -> float | None: ...

    digest: str
    record: list[dict[str, str]]
    notes: list[str]


def common_facts(
    bundle: str,
    preset: str,
    network: nn.Module,
    data: _TrainingSet,
    initial: TrainedModel | None,
    license: str | None = None,
) -> dict[str, Any]:
    """A fine-tuned model keeps the licence of the one that it started from, and the record of its rows.

    ``license`` holds the terms of the new data.
    """
    if initial and initial.facts.preset != preset:
        raise InputError(f"--preset {preset}: the --init model is {initial.facts.preset}; leave --preset out.")
    earlier = initial.facts.trained_on if initial else []
    again = {(row["digest"], row["split"]) for row in data.record}
    terms = f"{initial.facts.license} {license}" if initial and license else license
    return {
        "bundle": bundle,
        "preset": preset,
        "network": refuse_code(describe_network(network), "network_def"),
        "mpp": data.mpp,
        "trained_on": [row for row in earlier if (row["digest"], row["split"]) not in again] + data.record,
        "training": {"notes": data.notes, "initial_model": initial.id if initial else None, "data": data.digest},
        "license": terms or (initial.facts.license if initial else _LICENSE),
    }


def _of_a_stain(data: LabelFreeSet, initial: TrainedModel | None) -> dict[str, Any]:
    if initial and cast(StainFacts, initial.facts).flat_field and not data.flat_field:
        data.notes.append("The --init model learned from images with a flat field. These have none.")
    scale = data.moments.scaling()
    return {
        "channel_names": list(data.channel_names),
        "dtype": data.dtype.name,
        "scaling": data.scaling,
        "mean": scale.mean.ravel().tolist(),
        "std": scale.std.ravel().tolist(),
        "background": data.background,
        "colour_map": data.colour_map,
        "targets": [t.as_data() for t in data.targets] if any(t.name or not t.rgb for t in data.targets) else None,
        "stained_input": data.stained_input,
        "chosen_channels": data.chosen_channels,
        "flat_field": data.flat_field,
        "input_background": data.glass.background,
        "tissue_range": list(data.glass.tissue_range) if data.glass.tissue_range else None,
    }


def stain_facts(
    bundle: str,
    preset: str,
    network: nn.Module,
    data: LabelFreeSet,
    initial: TrainedModel | None = None,
    alignment: TargetAlignment | None = None,
    license: str | None = None,
) -> StainFacts:
    """Of a stain that learns from the pairs of ``data``, from scratch or from ``initial``."""
    parts = {"network": alignment.network, "smooth": alignment.smooth} if alignment else {}
    registration = {name: describe_network(part) for name, part in parts.items()} or None
    return StainFacts(
        **common_facts(bundle, preset, network, data, initial, license),
        **_of_a_stain(data, initial),
        registration=registration,
    )


def ecut_facts(
    preset: str,
    method: str,
    network: nn.Module,
    discriminator: nn.Module,
    data: UnpairedTrainingSet,
    initial: TrainedModel | None = None,
    license: str | None = None,
) -> EcutFacts:
    """Of a stain that learns from the two lists of ``data``."""
    if initial and cast(EcutFacts, initial.facts).preparation["invert"] != data.prepare.invert:
        data.notes.append("The --init model learned from nuclei of the opposite brightness; check --nuclei.")
    return EcutFacts(
        **common_facts("ecut", preset, network, data, initial, license),
        **_of_a_stain(data, initial),
        method=method,
        preparation=data.prepare.arguments,
        thresholds=data.thresholds,
        tone_map=data.tone_map,
        discriminator=describe_network(discriminator),
    )


def nuclei_facts(
    preset: str,
    network: nn.Module,
    data: NucleiTrainingSet,
    split: Mapping[str, float],
    initial: TrainedModel | None = None,
    license: str | None = None,
) -> NucleiFacts:
    """Of a nuclei model. ``split`` holds the arguments of ``SplitNuclei``, and ``license`` the data's terms."""
    if initial and len(initial.network.members) != len(data.train):  # type: ignore[arg-type]
        raise InputError(f"--folds {len(data.train)}: the --init model has another number; leave --folds out.")
    common = common_facts("nuclei", preset, network, data, initial, license)
    return NucleiFacts(**common, split=dict(split), oversample=data.oversample)


def msr_facts(
    preset: str,
    network: nn.Module,
    data: ScanTrainingSet,
    degradation: str = "bicubic",
    perceptual: str = "none",
    adversary: bool = False,
    initial: MsrModel | None = None,
    license: str | None = None,
) -> MsrFacts:
    """Of an enlarger that learns from ``data`` with those options. ``license`` holds the data's terms."""
    common = common_facts("msr", preset, network, data, initial, license)
    return MsrFacts(
        **common,
        scales=data.scales,
        degradation="real" if all(scan.real for scan in data.train) else degradation,
        losses=["pixel", *[perceptual] * (perceptual != "none"), *["adversarial"] * adversary],
    )
