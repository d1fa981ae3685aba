"""From a run's folder to a model. Only ``model.json`` and the weights are read, and neither can run code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_vstain.inferers import SlideInferer, fitted_tile_size
from monai_vstain.models.base import TrainedModel
from monai_vstain.models.beer_lambert import BeerLambertFacts
from monai_vstain.models.facts import (
    FACTS_FILE,
    REGISTRATION_FILE,
    WEIGHTS_FILE,
    Facts,
    StainFacts,
    locate_model,
    read_facts,
)
from monai_vstain.models.nuclei import NucleiModel
from monai_vstain.models.registain import StainModel
from monai_vstain.models.tensors import load_tensors
from monai_vstain.networks import STORABLE, PerTarget
from monai_vstain.slides.views import check_pixel_size
from monai_vstain.utils import InputError, installed_bundles


def select_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, checked; by default the current GPU if there is one."""
    if name is None or name == "auto":
        return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
    if str(name).partition(":")[0] == "mps":
        raise InputError(f"--device {name}: torch can give wrong results on Apple's GPUs here; use --device cpu.")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(
            f"--device {name}: there is no such device here; use cpu, or cuda where a GPU is set up."
        ) from None


def describe_network(network: nn.Module) -> dict[str, Any]:
    """A network as ``model.json`` stores it."""
    name = type(network).__name__
    if type(network) is not STORABLE.get(name):
        raise InputError(f"a run's folder cannot describe a {name}; use a network from monai_vstain.networks.")
    return {"name": name, "arguments": network.arguments}


def _build(described: Mapping[str, Any], folder: Path) -> nn.Module:
    try:
        return STORABLE[described["name"]](**described["arguments"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / FACTS_FILE}: describes an unknown network ({error}); upgrade monai-vstain."
        ) from error


def build_network(path: Path | str) -> nn.Module:
    """The network that a run's folder describes, without its weights, in evaluation mode."""
    folder = locate_model(path)
    return _build(read_facts(folder).network, folder).eval()


def _fill(network: nn.Module, weights: Path) -> nn.Module:
    state = load_tensors(weights)
    try:
        network.load_state_dict(state, strict=True)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{weights}: does not fit the network in {FACTS_FILE}; use the two from one run.") from error
    return network.eval()


def make_model(facts: Facts, network: nn.Module, inferer: SlideInferer | None = None) -> Any:
    """The kind of :class:`TrainedModel` that ``facts`` call for."""
    return TrainedModel.kinds[facts.bundle](facts, network, inferer)


def load_model(
    path: Path | str,
    device: str | torch.device | None = None,
    inferer: SlideInferer | None = None,
    network: nn.Module | None = None,
    bundle: str | None = None,
    targets: Sequence[str] | None = None,
) -> Any:
    """Load a trained model, with ``predict``, ``predict_region`` and ``predict_slide``.

    Args:
        path: a training run's folder, or the name of a bundle that ships weights.
        device: where it runs; by default a GPU if there is one.
        inferer: the slide engine, for another tile or batch size.
        network: a module to put the weights in; by default the one that ``model.json`` describes.
        bundle: refuse a model of any other bundle.
        targets: the names of the stains to make, of a model that has several; by default all.

    Example:
        >>> load_model("msr", "cpu").predict(np.full((3, 32, 32), 200, np.uint8), mpp=2.0, scale=2).shape
        (3, 64, 64)
    """
    folder = locate_model(path)
    facts = read_facts(folder)
    if bundle not in (None, facts.bundle):
        raise InputError(f"{path}: is a {facts.bundle} model; give a {bundle} one.")
    network = _build(facts.network, folder) if network is None else network
    if not isinstance(facts, BeerLambertFacts):
        _fill(network, folder / WEIGHTS_FILE)
    device = select_device(device)
    inferer = inferer or SlideInferer(fitted_tile_size(device, network if isinstance(facts, StainFacts) else None))
    model = make_model(facts, network.to(device), inferer)
    return model.only(*targets) if targets else model


def load_stainer(path: Path | str, device: str | torch.device | None = None) -> StainModel:
    """:func:`load_model`, for a place where only a model that stains will do."""
    model = load_model(path, device)
    if not isinstance(model, StainModel):
        raise InputError(
            f"{path}: is a {model.facts.bundle} model, which does not stain; give a registain or ecut one."
        )
    return model


def load_counter(
    choice: Path | str, pixel_sizes: Iterable[float | None], device: str | torch.device | None = None
) -> NucleiModel | None:
    """The nuclei model that ``--counter`` names for images of those sizes in µm; None for the classical counter.

    ``auto`` takes the shipped network where every size is known and suits it.
    """
    sizes = set(pixel_sizes)
    if str(choice) == "auto":
        shipped = installed_bundles()["nuclei"]
        coarsest = 2 * (read_facts(shipped).mpp or 0)
        choice = shipped if all(size and size <= coarsest for size in sizes) else "classical"
    if str(choice) == "classical":
        return None
    model = load_model(choice, device, bundle="nuclei")
    for size in sizes:
        check_pixel_size(f"--counter {choice}: the input", (size, size) if size else None, model.facts.mpp)
    return model


def load_discriminator(path: Path | str) -> nn.Module:
    """An unpaired run's discriminator as training left it, on the CPU."""
    folder = locate_model(path)
    described = getattr(read_facts(folder), "discriminator", None)
    if described is None:
        raise InputError(f"{path}: stores no discriminator; give an ecut model.")
    return _fill(_build(described, folder), folder / "models/discriminator.pt")


def load_registration(
    path: Path | str, target: str = ""
) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor] | None:
    """A run's trained R with its smoothing, from (real, virtual) to a flow, on the CPU; None if it trained without.

    Of several targets, it is that of the one with that name.
    """
    folder = locate_model(path)
    facts: Any = read_facts(folder)
    described = getattr(facts, "registration", None)
    if described is None:
        return None
    network, smooth = (
        _fill(_build(described["network"], folder), folder / REGISTRATION_FILE),
        _build(described["smooth"], folder),
    )
    if isinstance(network, PerTarget):
        network = network.members[[each.name for each in facts.list_targets()].index(target)]
    return lambda real, virtual: smooth(network(real, virtual))
