"""The networks that a run's folder may name. Keeping to this list is what keeps ``model.json`` free of code."""

from __future__ import annotations

from typing import TypeVar

from torch import nn

from monai_vstain import networks

_Kind = TypeVar("_Kind", bound=type[nn.Module])


class _Registry(dict[str, type[nn.Module]]):
    def __missing__(self, name: str) -> type[nn.Module]:
        """A network registers itself when its module is imported, which happens on first use."""
        getattr(networks, str(name), None)
        if name not in self:
            raise KeyError(name)
        return self[name]


STORABLE = _Registry()


def storable(kind: _Kind) -> _Kind:
    """Mark a network whose ``arguments`` attribute holds the plain values that build it again."""
    STORABLE[kind.__name__] = kind
    return kind
