"""Weight initialisation shared by the networks."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn


def initialise(network: nn.Module, draw: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Draw every convolution's and dense layer's weights with ``draw``, and zero their biases."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            draw(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
