"""Which scene and which planes of a file to read. Where there are several, the user must say."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from monai_vstain.utils import InputError, count_of

_T = TypeVar("_T")
CHANNEL = "c"
_PLURALS = {"z": "z-planes", "t": "time points", "tile": "unstitched tiles"}
_SIDE_IMAGE = re.compile(r"(.* - )?(label|macro|macro mask|thumbnail|overview|map)( image)?", re.IGNORECASE)


class ChoiceNeeded(InputError):
    """A file holds ``count`` of ``key``, and no single one was chosen.

    Attributes:
        names: of scenes. They are free text, and messages reach reports, so the message leaves them out.
    """

    def __init__(self, message: str, key: str = "", count: int = 0, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.key, self.count, self.names = key, count, names


def is_side_image(name: str) -> bool:
    """Whether this is what scanners call their photo of a slide's label, or another picture beside the scan."""
    return bool(_SIDE_IMAGE.fullmatch(name.strip()))


class Choices:
    """What the user wrote after the path of ``file``. It remembers what a reader asked for, to refuse the rest.

    Attributes:
        made: the choices that decided something, each in one spelling, such as a scene's number for its name.
        indices: whether stored values are wanted, and not what a palette or an inverted table shows for them.
    """

    def __init__(self, file: Path, given: Mapping[str, str] | None = None, indices: bool = False) -> None:
        self.file, self.given, self.indices = file, dict(given or {}), indices
        self._asked: set[str] = set()
        self.made: dict[str, str] = {}

    def take(self, key: str) -> str | None:
        self._asked.add(key)
        return self.given.get(key)

    def refuse_unused(self) -> None:
        """Refuse a choice that means nothing for this file. The first of one, or the largest of one, is that one."""
        for key, value in self.given.items():
            if key not in self._asked and not (key in (*_PLURALS, "scene") and value.lower() in ("0", "max", "each")):
                other = f", and pass --{key} {value}" if key in ("channels", "mpp") else ""
                raise InputError(f"{self.file}: has no {key!r} to choose; remove ::{key}={value}{other}.")

    def record(self, key: str, count: int, choice: _T) -> _T:
        """``choice``, which counts as made where the file holds several of ``key``."""
        if count > 1:
            self.made[key] = str(choice)
        return choice

    def _index(self, key: str, count: int, holds: str, ways: str, names: Sequence[str] = ()) -> int:
        text = self.take(key)
        if count == 1 and text in (None, "each"):
            return 0
        if text is None or not text.isdecimal() or int(text) >= count:
            wrong = {None: "", "each": ", and one is needed here"}.get(text, f", and none is {text!r}")
            message = f"{self.file}: holds {holds}{wrong}; after its path add ::{key}={ways}."
            raise ChoiceNeeded(message, key, count, names)
        return self.record(key, count, int(text))

    def _named(self, key: str, names: Sequence[str]) -> int | None:
        wanted = self.take(key) or ""
        exact = [number for number, name in enumerate(names) if name == wanted]
        found = exact or [number for number, name in enumerate(names) if name.casefold() == wanted.casefold()]
        return self.record(key, len(names), found[0]) if len(found) == 1 and wanted and not wanted.isdecimal() else None

    def scene(self, names: Sequence[str]) -> int:
        """The position in ``names`` of the only scene, or of the one chosen by its number from 0 or its name."""
        if (number := self._named("scene", names)) is not None:
            return number
        holds = count_of(len(names), "scene")
        return self._index("scene", len(names), holds, f"N for one of 0 to {len(names) - 1}", names)

    def variable(self, names: Sequence[str]) -> str:
        """The only one of these variables, or the chosen one."""
        if (number := self._named("variable", names)) is None:
            number = self._index("variable", len(names), f"the variables {', '.join(names)}", "NAME")
        return names[number]

    def along(self, axis: str, size: int) -> int | str:
        """What to do with an axis: keep the plane of this number, ``max`` to project it, or ``channels``."""
        if axis == CHANNEL:
            return "channels"
        if (word := (self.take(axis) or "").lower()) in ("max", "channels"):
            return self.record(axis, size, word) if size > 1 else 0
        more = ", or stitch them first" if axis == "tile" else f", ::{axis}=max to project them, or ::{axis}=channels"
        holds = f"{size} {_PLURALS.get(axis, f'planes along {axis}')}"
        return self._index(axis, size, holds, f"N for one of 0 to {size - 1}{more}")

    def planes(self, axes: Sequence[tuple[str, int]]) -> np.ndarray:
        """The planes to read, (channels, planes to project), as their numbers in C order of these (axis, size)."""
        actions = [self.along(axis, size) for axis, size in axes]
        numbers = np.arange(np.prod([size for _, size in axes], dtype=int)).reshape([size for _, size in axes])
        numbers = np.asarray(numbers[tuple(slice(None) if isinstance(act, str) else act for act in actions)])
        kept = [action for action in actions if isinstance(action, str)]
        order = sorted(range(len(kept)), key=lambda index: kept[index] == "max")
        channels = np.prod([size for size, act in zip(numbers.shape, kept, strict=True) if act != "max"], dtype=int)
        return numbers.transpose(order).reshape(channels, -1)
