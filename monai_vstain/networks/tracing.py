"""Turning networks into TorchScript in which the batch and image sizes stay free."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import nn


@contextmanager
def tracing() -> Iterator[None]:
    """For tracing our networks. The tracer warns of each check of a shape, and none of those changes a result."""
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        yield


def trace(network: nn.Module, inputs: Sequence[torch.Tensor]) -> Any:
    """TorchScript of ``network``, which must be in evaluation mode."""
    with tracing():
        return torch.jit.trace(network, tuple(inputs), check_trace=False, strict=False)


class _WithFeatures(nn.Module):
    def __init__(self, traced: nn.Module) -> None:
        super().__init__()
        self.traced = traced

    def forward(self, image: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        return self.traced(image, features)


class Traceable(nn.Module):
    """A network that ``torch.jit.script``, and so ``monai.bundle ckpt_export``, takes by way of a trace.

    The result is for inference: it behaves as in evaluation mode.
    """

    in_channels = 3

    def example_inputs(self, batch: int = 2, rows: int = 37, columns: int = 45) -> tuple[torch.Tensor, ...]:
        """Random arguments of ``forward``, on the CPU."""
        return (torch.rand(batch, self.in_channels, rows, columns),)

    def __prepare_scriptable__(self) -> nn.Module:
        inputs = [example.to(next(self.parameters()).device) for example in self.example_inputs()]
        return (nn.Sequential if len(inputs) == 1 else _WithFeatures)(trace(deepcopy(self).eval(), inputs))
