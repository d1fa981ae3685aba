"""What a staining model makes: one or more targets, each a run of its network's output channels."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from monai_vstain.transforms.stains import unit_range
from monai_vstain.utils import InputError

TARGET_NAME = re.compile(r"\w[\w&+-]*")
"""A target's name is part of its files' names."""


@dataclass(frozen=True)
class Target:
    """One stain, and how its stored values become the network's, from 0 to 1. The default is a lone brightfield stain.

    Attributes:
        name: of its manifest column ``target_NAME``; empty for the column ``target``.
        kind: ``brightfield``, which is written as 8-bit RGB, or ``fluorescence``.
        channel_names: one per channel; empty strings where the files have none.
        dtype: of the values that are written.
        black: each channel's value where the network gives 0.
        white: likewise, where it gives 1; the same as ``black`` for a channel that was empty in training.
        background: each channel's value on glass.
        positive: the network's value from which each fluorescent channel shows its marker.
        spread: the standard deviation of each one's values on the training tissue, in the same units.
        first: the place of its first channel in the network's output.

    Example:
        >>> cd3 = Target("cd3", "fluorescence", ("CD3",), "uint16", black=(100,), white=(900,), background=(0,))
        >>> cd3.to_unit(np.array([[[0, 500, 4000]]], np.uint16)).tolist()
        [[[0.0, 0.5, 1.0]]]
    """

    name: str = ""
    kind: str = "brightfield"
    channel_names: Sequence[str] = ("", "", "")
    dtype: str = "uint8"
    black: Sequence[float] = (0, 0, 0)
    white: Sequence[float] = (255, 255, 255)
    background: Sequence[float] = (255, 255, 255)
    positive: Sequence[float] = ()
    spread: Sequence[float] = ()
    first: int = 0

    @classmethod
    def of(cls, given: Target | Sequence[float]) -> Target:
        """``given``, or a lone brightfield stain with glass of that 8-bit colour."""
        return given if isinstance(given, Target) else cls(background=tuple(given))

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Target:
        """The inverse of :meth:`as_data`. Damaged data raises ``ValueError`` or ``TypeError``."""
        target = cls(**data)
        levels = target.black, target.white, target.background, *[target.positive, target.spread] * (not target.rgb)
        if target.name and not TARGET_NAME.fullmatch(target.name):
            raise ValueError(f"{target.name!r} cannot name a target")
        if target.kind not in ("brightfield", "fluorescence") or target.dtype not in ("uint8", "uint16", "float32"):
            raise ValueError("a target's kind or dtype is unknown")
        if any(len(each) != target.channels or not all(map(math.isfinite, each)) for each in levels):
            raise ValueError("a target needs its levels for each channel")
        return target

    def as_data(self) -> dict[str, Any]:
        """As ``model.json`` stores it."""
        return json.loads(json.dumps(asdict(self)))

    @property
    def rgb(self) -> bool:
        return self.kind == "brightfield"

    @property
    def channels(self) -> int:
        return len(self.channel_names)

    @property
    def span(self) -> slice:
        """Its channels in the network's output."""
        return slice(self.first, self.first + self.channels)

    @property
    def column(self) -> str:
        return f"target_{self.name}" if self.name else "target"

    @property
    def labels(self) -> list[str]:
        """A distinct name for each channel."""
        names = list(("red", "green", "blue") if self.rgb else self.channel_names)
        return [name if name and names.count(name) == 1 else f"channel {n}" for n, name in enumerate(names)]

    @property
    def may_be_he(self) -> bool:
        """Whether the checks of H&E apply: to a brightfield stain without a name, or with one such as ``he``."""
        return self.rgb and re.sub(r"[\W_]", "", self.name.casefold()) in ("", "he", "hne", "hande")

    def to_unit(self, pixels: np.ndarray) -> np.ndarray:
        """(channels, ...) stored values as the network gives them, in float32."""
        if self.rgb:
            return unit_range(pixels)
        black, white = (np.array(x, np.float32).reshape(-1, *[1] * (pixels.ndim - 1)) for x in (self.black, self.white))
        return (
            (np.ascontiguousarray(pixels, np.float32) - black) / np.where(white > black, white - black, np.inf)
        ).clip(0, 1)

    def metadata(self) -> dict[str, str]:
        """What its slides say of themselves. A viewer shows a marker between its ``levels``."""
        levels = {} if self.rgb else {"levels": json.dumps([list(self.black), list(self.white)])}
        return ({"target": self.name} if self.name else {}) | levels


def in_order(targets: Sequence[Target]) -> list[Target]:
    """``targets``, with their channels one after another in the network's output."""
    return [replace(target, first=sum(t.channels for t in targets[:n])) for n, target in enumerate(targets)]


def choose_targets(targets: Sequence[Target], names: Sequence[str], owner: str) -> list[Target]:
    """Those that ``--targets`` names, in their own order."""
    known, wanted = [target.name.casefold() for target in targets], [name.casefold() for name in names]
    if unknown := [name for name in names if name.casefold() not in known]:
        listed = ", ".join(target.name for target in targets)
        way_out = f"choose from {listed}" if listed else "it has a lone target without a name, so leave the option out"
        raise InputError(f"--targets {unknown[0]}: {owner} has no such target; {way_out}.")
    return [target for target in targets if target.name.casefold() in wanted]
