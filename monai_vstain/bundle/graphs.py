"""What of each kind of model is exported, and how to feed it. docs/export.md describes the fields."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

import torch
from torch import nn

from monai_vstain.models import EcutModel, MsrModel, NucleiModel, StainModel, StepffModel, TrainedModel
from monai_vstain.models.ecut import Prepared
from monai_vstain.networks import AtScale, fold_norms

_RGB = ["red", "green", "blue"]
_SCALING = "(value - mean) / std for each channel"


@dataclass
class Graph:
    """A network to export.

    Attributes:
        network: frozen, on the CPU.
        inputs: the description of each, by name and in order.
        output: its description.
        example: from (batch, rows, columns) to inputs.
        about: what else a user of the file needs.
        carried: models that make its inputs, by name.
    """

    network: nn.Module
    inputs: dict[str, dict[str, Any]]
    output: dict[str, Any]
    example: Callable[[int, int, int], tuple[torch.Tensor, ...]]
    about: dict[str, Any]
    carried: Mapping[str, TrainedModel] = field(default_factory=dict)


def _plain(model: TrainedModel) -> Any:
    return fold_norms(model.network).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def _image_to_image(network: Any, image: dict[str, Any], output: dict[str, Any], **about: Any) -> Graph:
    def example(batch: int, rows: int, columns: int) -> tuple[torch.Tensor]:
        return (torch.rand(batch, len(image["channels"]), rows, columns),)

    tiling = {"halo_px": math.ceil(network.reach / network.stride) * network.stride, "stride_px": network.stride}
    return Graph(network.eval(), {"image": image}, output, example, about | tiling)


def _colour_input(mean: float, std: float) -> dict[str, Any]:
    return {"channels": _RGB, "stored_dtype": "uint8", "scaling": _SCALING, "mean": [mean] * 3, "std": [std] * 3}


@singledispatch
def graph_of(model: TrainedModel, scale: int | None) -> Graph:
    """The graph of ``model``; ``scale`` is for one that enlarges."""
    raise TypeError(f"{type(model).__name__} has no export; register one with graph_of.register.")


@graph_of.register
def _stain(model: StainModel, scale: int | None) -> Graph:
    facts = model.facts
    image: dict[str, Any] = {"channels": facts.channel_names, "stored_dtype": facts.dtype, "scaling": _SCALING}
    if facts.scaling == "fixed":
        image |= {"mean": facts.mean, "std": facts.std}
    else:
        image["scaling"] += ", with the mean and std of each slide's own tissue"
    image |= {"chosen_channels": facts.chosen_channels} if facts.chosen_channels else {}
    image |= {"flat_field": True} if facts.flat_field else {}
    network = Prepared(model.prepare, _plain(model)) if isinstance(model, EcutModel) else _plain(model)
    output = {"channels": _RGB, "meaning": "a synthetic stain; clip it to [0, 1]", "background": facts.background}
    return _image_to_image(network, image, output, synthetic=True)


@graph_of.register
def _enlarger(model: MsrModel, scale: int | None) -> Graph:
    model.check_scale(scale := scale or max(model.facts.scales))
    output = {"channels": _RGB, "meaning": "a synthetic enlargement; clip it to [0, 1]"}
    network = AtScale(_plain(model), scale)
    return _image_to_image(network, _colour_input(0, 255), output, synthetic=True, enlargement=scale)


@graph_of.register
def _nuclei(model: NucleiModel, scale: int | None) -> Graph:
    plain = model.facts.network["arguments"]["kind"] == "plain"
    output = {"channels": ["nucleus"] if plain else ["nucleus", "depth", "outline"], "meaning": "maps from 0 to 1"}
    splitting = {"split": model.facts.split, "oversample": model.facts.oversample}
    return _image_to_image(_plain(model), _colour_input(127.5, 127.5), output, **splitting)


@graph_of.register
def _classifier(model: StepffModel, scale: int | None) -> Graph:
    network, settings = _plain(model), model.chain.settings
    first = network.member(network.arms[0], 0)
    network.members = network.members[: network.folds]  # The ablations and the carried models stay out of the files.
    network.helpers = nn.ModuleDict()
    image = {
        "channels": [f"{source} {n}" for source, count in first.sources.items() for n in range(count)],
        "scaling": "label_free channels as the scanner stored them; any others are RGB from 0 to 1",
    }
    inputs: dict[str, dict[str, Any]] = {"image": image | ({"flat_field": True} if settings.flat_field else {})}
    if len(first.feature_mean):
        inputs["features"] = {"names": list(settings.features), "scaling": "as measured; NaN where missing"}
    output = {"classes": list(model.classes), "meaning": "probabilities"}
    sizes = {"field_size": settings.field_size, "side": settings.side}
    carried = {name: part for name in model.facts.helpers if (part := getattr(model.chain, name))}
    return Graph(network, inputs, output, network.example_inputs, sizes, carried)
