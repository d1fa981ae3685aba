"""Going on with a run that an earlier release began, whose recipe may have been replaced since."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from monai_vstain import __version__
from monai_vstain.bundle.context import running_parser
from monai_vstain.engines import BudgetTrainer
from monai_vstain.handlers import Checkpointer
from monai_vstain.networks import STORABLE
from monai_vstain.utils import InputError, digest_values
from monai_vstain.utils.options import OPTIONS

Weights = Mapping[str, torch.Tensor]

_SET_BY_RECIPE = {
    "patch_size",
    "batch_size",
    "learning_rate",
    "registration",
    "adversary",
    "preprocess",
    "degradation",
    "perceptual",
}
_FIRST_SHIPPED = ("22f925538dce8085", "87eaed7d61257700")
"""The ids of the weights that came with release 0.1.0, which a run may have started from."""


def is_earlier(state: Mapping[str, Any]) -> bool:
    """Whether another release wrote this checkpoint."""
    return state.get("software") != __version__


def changed_options(state: Mapping[str, Any], settings: Mapping[str, str]) -> list[str]:
    """The options in which a run with ``settings`` differs from an earlier release's, beyond what a recipe sets."""
    stored = state.get("settings", {}).items()
    return [key for key, then in stored if key in OPTIONS and key not in _SET_BY_RECIPE and settings.get(key) != then]


def has_same_data(state: Mapping[str, Any], data: str, initial: str | None) -> bool:
    """Whether an earlier release's run had the data with that digest, and started from the model with that id."""
    starts = (initial, *_FIRST_SHIPPED) if initial else (None,)
    return any(digest_values(state.get("settings"), data, start) == state["fingerprint"] for start in starts)


def _fitting(network: nn.Module, weights: Weights) -> dict[str, torch.Tensor]:
    own = network.state_dict()
    return {key: values for key, values in weights.items() if key in own and own[key].shape == values.shape}


def _fits(network: nn.Module, weights: Weights) -> bool:
    return len(_fitting(network, weights)) == len(weights) == len(network.state_dict())


def _first_compact(role: str, weights: Weights) -> dict[str, Any]:
    """Release 0.1.0's ``compact`` network for these weights. Its checkpoints do not describe their network."""

    def shapes(pattern: str) -> list[torch.Size]:
        return [values.shape for key, values in weights.items() if re.fullmatch(pattern + r"\.weight", key)]

    if role == "msr":
        arguments: dict[str, Any] = {"width": shapes("stem")[0][0], "blocks": len(shapes(r"blocks\.\d+\.0"))}
        return {"name": "CompactEnlarger", "arguments": arguments}
    if role == "nuclei":
        widths, folds = [shape[0] for shape in shapes(r"members\.0\.down\.\d+\.0")], len(shapes(r"members\.\d+\.head"))
        arguments = {"kind": "attention", "channels": widths, "folds": folds, "flips": True}
        return {"name": "NucleiEnsemble", "arguments": arguments}
    if role == "ecut":
        levels = shapes(r"down\.\d+\.0\.0")
        blocks = [len(shapes(rf"down\.{level}\.\d+\.body\.1")) for level in range(len(levels))]
        arguments = {"in_channels": levels[0][1], "channels": [shape[0] for shape in levels], "blocks": blocks}
        return {"name": "CompactGenerator", "arguments": arguments}
    levels = shapes(r"down\.\d+\.0")
    arguments = {"in_channels": levels[0][1] // 4, "channels": [shape[0] for shape in levels]}
    return {
        "name": "AttentionUNet",
        "arguments": arguments | {"depth": 2, "fold": 2, "additive": True, "momentum": 0.05},
    }


def resumed_network(role: str, network: nn.Module) -> nn.Module:
    """``network``, unless the running config's folder holds a run that an earlier release began with another."""
    try:
        parser = running_parser()
    except InputError:
        return network
    if "output_dir" not in parser or parser.get_parsed_content("overwrite", default=False):
        return network
    state = Checkpointer(f"{parser.get_parsed_content('output_dir')}/checkpoints", "").newest(quiet=True)
    if state is None or not (is_earlier(state) or state.get("inherited")) or _fits(network, state["trainer"]["result"]):
        return network
    if role == "stepff":  # Release 0.1.0 had a joint head. The models that it carries may have been replaced too.
        late = any(".heads." in key for key in state["trainer"]["result"] if key.startswith("members."))
        return type(network)(**network.arguments | {"late": late})  # type: ignore[operator]
    try:
        described = state.get("network") or _first_compact(role, state["trainer"]["result"])
        earlier = STORABLE[described["name"]](**described["arguments"])
    except (LookupError, TypeError, ValueError):
        return network  # The run is then refused, as one with another network.
    return earlier if _fits(earlier, state["trainer"]["result"]) else network


def take_over(trainer: BudgetTrainer, stored: Mapping[str, Any]) -> bool:
    """Give ``trainer`` the step, and all weights and optimiser moments that fit, of an earlier release's trainer.

    Returns:
        False, with nothing changed, if most of the main network's weights do not fit.
    """

    def learned(name: str) -> Weights:  # A classifier carries other models, which are this release's now.
        return {key: values for key, values in stored.get(name, {}).items() if not key.startswith("helpers.")}

    if 2 * len(_fitting(trainer.result, learned("result"))) <= len(learned("result")):
        return False
    for name, network in {**trainer.networks, "result": trainer.result}.items():
        if name in ("network", "result") or _fits(network, learned(name)):
            network.load_state_dict(_fitting(network, learned(name)), strict=False)
        optimizer, then = trainer.optimizers.get(name), stored.get(f"{name} optimizer")
        if optimizer and then and _fits(network, learned(name)):
            now = optimizer.state_dict()
            layouts = ([(set(group), group["params"]) for group in each["param_groups"]] for each in (now, then))
            if next(layouts) == next(layouts):
                optimizer.load_state_dict(now | {"state": then["state"]})
    for name in ("step", "elapsed", "progress"):
        setattr(trainer.state, name, stored[name])
    return True
