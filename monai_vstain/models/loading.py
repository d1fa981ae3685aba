"""From a run's folder to a model. Only ``model.json`` and the weights are read, and neither can run code."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_vstain.inferers import SlideInferer
from monai_vstain.models.facts import FACTS_FILE, WEIGHTS_FILE, read_facts
from monai_vstain.models.stain_model import StainModel
from monai_vstain.networks import AttentionUNet
from monai_vstain.utils import InputError

_NETWORKS = {"AttentionUNet": AttentionUNet}


def select_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, checked; by default the current GPU if there is one."""
    if name is None or name == "auto":
        return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(
            f"--device {name}: there is no such device here; use cpu, or cuda where a GPU is set up."
        ) from None


def describe_network(network: nn.Module) -> dict[str, Any]:
    """The ``network`` entry of ``model.json``."""
    name = type(network).__name__
    if type(network) is not _NETWORKS.get(name):
        raise InputError(f"network_def: a run's folder cannot describe a {name}; use {', '.join(_NETWORKS)}.")
    return {"name": name, "arguments": network.arguments}


def build_network(path: Path | str) -> nn.Module:
    """The network that a run's folder describes, without its weights."""
    described = read_facts(path).network
    try:
        return _NETWORKS[described["name"]](**described["arguments"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{Path(path) / FACTS_FILE}: describes an unknown network ({error}); upgrade monai-vstain."
        ) from error


def load_tensors(path: Path) -> Any:
    """Load a file of tensors and plain values onto the CPU."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise InputError(f"{path}: is missing; copy the run's whole folder, or train again.") from None
    except PermissionError:
        raise
    except (RuntimeError, pickle.UnpicklingError, EOFError, OSError, ValueError, LookupError) as error:
        raise InputError(f"{path}: is truncated, damaged or holds more than tensors; copy it again.") from error


def load_model(
    path: Path | str,
    device: str | torch.device | None = None,
    inferer: SlideInferer | None = None,
    network: nn.Module | None = None,
) -> StainModel:
    """Load a trained model.

    Args:
        path: a training run's folder.
        device: where it runs; by default a GPU if there is one.
        inferer: the slide engine, for another tile or batch size.
        network: a module to put the weights in; by default the one that ``model.json`` describes.
    """
    facts, weights = read_facts(path), Path(path) / WEIGHTS_FILE
    network = build_network(path) if network is None else network
    state = load_tensors(weights)
    try:
        network.load_state_dict(state, strict=True)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{weights}: does not fit the network in {FACTS_FILE}; use the two from one run.") from error
    return StainModel(facts, network.to(select_device(device)), inferer)
