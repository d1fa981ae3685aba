"""The parts of slides that a model is scored on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from monai_vstain.data import Section
from monai_vstain.transforms import ScaleChannels

_S = TypeVar("_S", bound=Section)


class Field(NamedTuple, Generic[_S]):
    """A part of a pair, or of any other section, to score, with the scaling of its input."""

    pair: _S
    scale: ScaleChannels | None
    location: tuple[int, int]
    size: tuple[int, int]


def list_fields(
    pairs: Sequence[_S],
    scalings: Sequence[ScaleChannels | None],
    field_size: int = 2048,
    max_megapixels: float | None = None,
) -> list[Field[_S]]:
    """Fields of at most ``field_size`` px a side over the pairs' tissue; an even subset above ``max_megapixels``."""
    fields = [
        Field(pair, scale, *w) for pair, scale in zip(pairs, scalings, strict=True) for w in pair.fields(field_size)
    ]
    megapixels = sum(math.prod(field.size) for field in fields) / 1e6
    if max_megapixels is None or megapixels <= max_megapixels:
        return fields
    count = max(1, int(len(fields) * max_megapixels / megapixels))
    return [fields[int((index + 0.5) * len(fields) / count)] for index in range(count)]
