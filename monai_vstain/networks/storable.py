"""The networks that a run's folder may name. Keeping to this list is what keeps ``model.json`` free of code."""

from __future__ import annotations

import functools
import inspect
from typing import Any, TypeVar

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
    """Let a run's folder name a network. Its ``arguments``, which must be plain values, are recorded as it is built.

    Example:
        >>> networks.PatchCritic(channels=(4, 8)).arguments
        {'in_channels': 3, 'channels': [4, 8]}
    """
    build = kind.__init__

    @functools.wraps(build)
    def record(self: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(build).bind(self, *args, **kwargs)
        given.apply_defaults()
        named = list(given.arguments.items())[1:]
        self.arguments = {name: list(value) if isinstance(value, tuple) else value for name, value in named}
        build(self, *args, **kwargs)  # It may put others in their place.

    kind.__init__ = record  # type: ignore[method-assign]
    STORABLE[kind.__name__] = kind
    return kind
