"""The slide engine's pass for a network that gives one answer per field."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from monai_vstain.inferers.slide_inferer import SlideInferer
from monai_vstain.slides import Slide
from monai_vstain.slides.window import Window
from monai_vstain.utils import ahead


def _around(fields: Sequence[Window]) -> Window:
    return Window(*np.min(fields, axis=0)[:2].tolist(), *np.max(fields, axis=0)[2:].tolist())


def _blocks(fields: Sequence[Window], area: int) -> Iterator[list[Window]]:
    """Runs of neighbours that are read at once, so that a stainer computes the halo between them only once."""
    block: list[Window] = []
    for field in fields:
        joined = math.prod(_around([*block, field]).size)
        if block and joined > min(area, (len(block) + 1) * math.prod(field.size)):
            yield block
            block = []
        block.append(field)
    if block:
        yield block


def stream_fields(
    inferer: SlideInferer,
    views: Mapping[str, Slide],
    fields: Sequence[Window],
    prepare: Callable[[dict[str, np.ndarray]], np.ndarray],
) -> Iterator[np.ndarray]:
    """Batches of prepared fields, in order and in bounded memory. The next block is read while a batch is in use.

    Args:
        inferer: gives the most that is read at once, and the size of a batch.
        views: slides on one grid, by name. One may be a virtual stain that is made as it is read.
        fields: inside that grid.
        prepare: from a field's (C, H, W) pixels in each view to its record.
    """

    def read(block: list[Window]) -> list[np.ndarray]:
        whole = _around(block)
        pixels = {name: view.read(whole.location, whole.size) for name, view in views.items()}
        return [prepare({name: part[:, *field.within(whole)] for name, part in pixels.items()}) for field in block]

    with ThreadPoolExecutor(1) as reader:
        loading = ahead((reader.submit(read, block) for block in _blocks(fields, inferer.tile_size**2)), 1)
        records = itertools.chain.from_iterable(future.result() for future in loading)
        while batch := list(itertools.islice(records, inferer.batch_size)):
            yield np.stack(batch)
