"""A network to export, and how to feed it.

Inputs are float32. ``export.json`` is also stored inside both files, without ``largest_error``.

- ``inputs`` gives each one's ``channels``, ``stored_dtype`` and ``scaling`` in words, with ``mean`` and ``std``. With
  ``--scaling slide``, take those from each slide's tissue; with ``flat_field``, correct the shading first.
- ``outputs`` gives the ``channels`` or ``classes`` of ``pred``, its ``meaning``, and a stain's ``background``.
- ``mpp`` is the input's pixel size, and ``halo_px`` and ``stride_px`` are in its pixels.
- ``synthetic`` and ``enlargement`` describe the output; ``model``, ``license`` and ``intended_use`` the model.
- ``nuclei`` adds the watershed's ``split`` and ``oversample``. ``stepff`` adds a tile's ``field_size`` and the ``side``
  that it is reduced to, and exports its helpers into ``stainer/`` and ``counter/``.

MONAI's ``ckpt_export`` gives the bare network instead: ``ecut``'s takes the prepared image, and ``msr``'s gives all
three scales, before colours are matched.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from monai_vstain.networks import fold_norms

RGB = ["red", "green", "blue"]
SCALING = "(value - mean) / std for each channel"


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
    carried: Mapping[str, Any] = field(default_factory=dict)


def plain_copy(network: nn.Module) -> Any:
    """``network`` with its norms folded in, on the CPU."""
    return fold_norms(network).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def image_graph(network: Any, image: dict[str, Any], output: dict[str, Any], **about: Any) -> Graph:
    """Of a network from image to image, with its halo and stride."""

    def example(batch: int, rows: int, columns: int) -> tuple[torch.Tensor]:
        return (torch.rand(batch, len(image["channels"]), rows, columns),)

    tiling = {"halo_px": math.ceil(network.reach / network.stride) * network.stride, "stride_px": network.stride}
    return Graph(network.eval(), {"image": image}, output, example, about | tiling)


def rgb_input(mean: float, std: float) -> dict[str, Any]:
    return {"channels": RGB, "stored_dtype": "uint8", "scaling": SCALING, "mean": [mean] * 3, "std": [std] * 3}
