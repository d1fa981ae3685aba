"""The networks that a run's folder may name. Keeping to this list is what keeps ``model.json`` free of code."""

from __future__ import annotations

from typing import TypeVar

from torch import nn

_Kind = TypeVar("_Kind", bound=type[nn.Module])
STORABLE: dict[str, type[nn.Module]] = {}


def storable(kind: _Kind) -> _Kind:
    """Mark a network whose ``arguments`` attribute holds the plain values that build it again."""
    STORABLE[kind.__name__] = kind
    return kind
