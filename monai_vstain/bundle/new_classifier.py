"""The network and facts of a classifier that is about to be trained."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from monai_vstain.bundle.earlier_runs import resumed_network
from monai_vstain.bundle.new_facts import common_facts
from monai_vstain.data.anonymity import KnownPatients
from monai_vstain.engines import ClassTrainingSet
from monai_vstain.models import StepffFacts, StepffModel, TrainedModel, describe_network
from monai_vstain.networks import RESNET18, StepFFEnsemble, load_pretrained, resnet18_trunk
from monai_vstain.utils import InputError

_TITLES = {"stainer": "stainer", "counter": "nuclei model"}


def _helpers(data: ClassTrainingSet) -> dict[str, TrainedModel]:
    return {name: model for name in _TITLES if (model := getattr(data.chain, name))}


def carried_networks(data: ClassTrainingSet) -> dict[str, dict[str, Any]]:
    """The ``helpers`` of a :class:`StepFFEnsemble` that learns from ``data``."""
    return {name: describe_network(model.network) for name, model in _helpers(data).items()}


def _from_imagenet(network: StepFFEnsemble, weights_file: Path | str | None) -> None:
    """A label-free encoder's first layer gives each channel an equal part of the three colours' sum."""
    trunk = resnet18_trunk()
    load_pretrained(trunk, RESNET18, weights_file)
    state, members = trunk.state_dict(), list[Any](network.members)
    for member in members:
        for source, count in member.sources.items():
            first = state["conv1.weight"].sum(dim=1, keepdim=True).expand(-1, count, -1, -1) / count
            member.encoders[source].load_state_dict(state | ({"conv1.weight": first} if source == "label_free" else {}))


def _from_model(network: StepFFEnsemble, data: ClassTrainingSet, initial: StepffModel) -> None:
    patients, images = KnownPatients(initial.facts.trained_on), {entry["digest"] for entry in initial.facts.trained_on}
    if seen := [e["group"] or e["id"] for e in data.record if e["digest"] in images or patients.entry_of(e["group"])]:
        raise InputError(
            f"--init: that model was trained on {seen[0]}, whom this run would score; leave one of them out."
        )
    members: list[Any] = list(network.members)
    for number, member in enumerate(members):
        theirs = initial.network.member("full", number % network.folds % initial.network.folds)
        for source, encoder in member.encoders.items():
            alike = [name for name in theirs.sources if (name == "label_free") == (source == "label_free")]
            if not alike or theirs.sources[alike[0]] != member.sources[source] or theirs.imagenet != member.imagenet:
                raise InputError(f"--init: that model's encoders do not fit these {source} images; leave --init out.")
            encoder.load_state_dict(theirs.encoders[alike[0]].state_dict())


def start_classifier(
    network: StepFFEnsemble,
    data: ClassTrainingSet,
    pretrained: bool = False,
    weights_file: Path | str | None = None,
    initial: StepffModel | None = None,
) -> StepFFEnsemble:
    """``network`` with the weights of the models that it carries, and encoders from ImageNet or from ``initial``."""
    network = cast(StepFFEnsemble, resumed_network("stepff", network))
    for name, model in _helpers(data).items():
        network.helpers[name].load_state_dict(model.network.state_dict())
    if initial:
        _from_model(network, data, initial)
    elif pretrained:
        _from_imagenet(network, weights_file)
    return network


def stepff_facts(
    preset: str,
    network: StepFFEnsemble,
    data: ClassTrainingSet,
    initial: StepffModel | None = None,
    license: str | None = None,
) -> StepffFacts:
    """Its licence also states the terms of what it carries and of what it started from."""
    common, helpers = common_facts("stepff", preset, network, data, initial), _helpers(data)
    earlier = [{k: v for k, v in entry.items() if k != "fold"} for entry in initial.facts.trained_on] if initial else []
    terms = [common["license"] if initial or not license else "", license or ""]
    for name, model in helpers.items():
        theirs = "." if model.facts.license == terms[0] else f": {model.facts.license}"
        terms.append(f"It carries a {_TITLES[name]}, whose terms hold too{theirs}")
    if network.arguments.get("imagenet"):
        terms.append("Its encoders started from ImageNet weights, whose terms hold too.")
    said = [term for term in terms[1:] if term not in terms[0]]
    common |= {"trained_on": earlier + data.record, "license": " ".join([terms[0], *said]).strip()}
    return StepffFacts(
        **common,
        classes=list(data.classes),
        chain=asdict(data.chain.settings),
        helpers={name: asdict(model.facts) for name, model in helpers.items()},
    )
