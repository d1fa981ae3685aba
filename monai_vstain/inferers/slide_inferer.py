"""The slide engine: read, skip glass, batch, run, crop the halo, hand to a sink."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from monai.inferers import Inferer
from tqdm import tqdm

from monai_vstain.inferers.tiling import Window, block_side
from monai_vstain.slides import Slide, TissueMask
from monai_vstain.utils import InputError, progress_bar

_T = TypeVar("_T")


class Sink(Protocol):
    """Receives a region's output block by block, in quadtree order, on one thread."""

    def has(self, block: Window) -> bool:
        """Whether an earlier run already stored ``block``."""

    def put(self, block: Window, output: np.ndarray | None) -> None:
        """Take the network's (channels, rows, columns) float32 output: zero over skipped glass, None if all is."""


class _Tile(NamedTuple):
    block: Window
    wide: Window  # With its margin.
    core: Window | None  # None stands for a block that is all glass.
    seen: Window  # What the network's output covers. Like the others, it is in output pixels.
    last: bool


def _ahead(futures: Iterable[_T], count: int) -> Iterator[_T]:
    """Draw on a lazy iterable ``count`` items before they are needed."""
    queue: deque[_T] = deque()
    for future in futures:
        queue.append(future)
        if len(queue) > count:
            yield queue.popleft()
    yield from queue


def _enlargement(network: Any) -> int:
    return getattr(network, "enlargement", 1)


class SlideInferer(Inferer):
    """Runs a fully convolutional network over an image of any size, with the result of running it on the whole.

    The network's norms must be frozen. Its output must have its input's height and width, times its ``enlargement``
    attribute if it has one. The halo and the stride count input pixels; tiles, regions and masks count output pixels.

    Args:
        tile_size: the most pixels a side that one tile contributes; above 512 it is lowered to 1024, 2048, ...
        batch_size: tiles run at once.
        halo_px: context around each tile; by default the network's ``reach``.
        stride_px: tiles start on multiples of this; by default the network's ``stride``.
        read_threads: threads that read and scale tiles while the network runs.
    """

    def __init__(
        self,
        tile_size: int = 1024,
        batch_size: int = 1,
        halo_px: int | None = None,
        stride_px: int | None = None,
        read_threads: int = 2,
    ) -> None:
        if min(tile_size, batch_size, read_threads) < 1:
            raise InputError(
                f"tile_size, batch_size and read_threads must be above 0: {tile_size}, {batch_size}, {read_threads}."
            )
        self.tile_size, self.batch_size, self.read_threads = tile_size, batch_size, read_threads
        self.halo_px, self.stride_px = halo_px, stride_px

    def _seen(self, core: Window, network: Any, shape: tuple[int, int]) -> Window:
        reach, stride = (network.reach, network.stride) if hasattr(network, "reach") else (None, 1)
        halo = reach if self.halo_px is None else self.halo_px
        if halo is None:
            raise ValueError(f"{type(network).__name__} has no 'reach' attribute; give halo_px and stride_px.")
        scale = _enlargement(network)
        return core.reduced(scale).with_halo(halo, self.stride_px or stride, shape).enlarged(scale)

    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> torch.Tensor:
        """MONAI's form: from (B, C, H, W) in memory to the network's output for it."""
        shape = inputs.shape[2], inputs.shape[3]
        scale = _enlargement(network)
        whole, output = Window(0, 0, *shape).enlarged(scale), None
        for core in whole.split(self.tile_size):
            seen = self._seen(core, network, shape)
            result = network(inputs[..., *seen.reduced(scale).within(whole)], *args, **kwargs)
            output = result.new_empty((*result.shape[:2], *whole.size)) if output is None else output
            output[..., *core.within(whole)] = result[..., *core.within(seen)]
        if output is None:
            raise ValueError(f"inputs must hold pixels, got {tuple(inputs.shape)}.")
        return output

    def stream(
        self,
        slide: Slide,
        network: torch.nn.Module,
        sink: Sink,
        prepare: Callable[[np.ndarray], torch.Tensor],
        mask: TissueMask | None = None,
        region: Window | None = None,
        progress: bool = False,
        margin_px: int = 0,
    ) -> None:
        """Run ``network`` over a slide in bounded memory. Reading, the network and the sink overlap in threads.

        Args:
            slide: on the pixel grid of the network's input.
            network: in evaluation mode, on its device.
            sink: takes the output.
            prepare: from pixels as read to the network's (C, H, W) input.
            mask: tiles where its weight is zero are skipped.
            region: the part to run; by default all.
            progress: show a bar.
            margin_px: the sink gets this much more output around each block, within the slide, to see whole objects.
        """
        scale = _enlargement(network)
        whole = Window(0, 0, *slide.shape).enlarged(scale)
        region, side = region or whole, block_side(self.tile_size)

        def plan() -> Iterator[_Tile]:
            for block in region.split(side):
                if sink.has(block):
                    continue
                wide = block.with_halo(margin_px, 1, whole.size)
                tiles = wide.split(self.tile_size + 2 * margin_px)
                cores = [core for core in tiles if mask is None or mask.touches(core.location, core.size)]
                if not cores:
                    yield _Tile(block, wide, None, block, True)
                for core in cores:
                    yield _Tile(block, wide, core, self._seen(core, network, slide.shape), core is cores[-1])

        def read(tile: _Tile) -> torch.Tensor | None:
            source = tile.seen.reduced(scale)
            return None if tile.core is None else prepare(slide.read(source.location, source.size))

        total = sum(math.prod(tile.core.size) for tile in plan() if tile.core) if progress else 0
        with (
            progress_bar(progress, total=total, desc=slide.name[-40:], unit="px", unit_scale=True) as bar,
            ThreadPoolExecutor(self.read_threads) as readers,
            ThreadPoolExecutor(1) as writer,
        ):
            loading = _ahead(((tile, readers.submit(read, tile)) for tile in plan()), 2 * self.batch_size)
            previous: Future | None = None
            for block, output in self._assemble(self._run(loading, network), bar):
                if previous:
                    previous.result()  # Also keeps anything from reaching a sink that has failed.
                previous = writer.submit(sink.put, block, output)
            if previous:
                previous.result()

    def _run(
        self, loading: Iterable[tuple[_Tile, Future]], network: torch.nn.Module
    ) -> Iterator[tuple[_Tile, np.ndarray | None]]:
        device = next(network.parameters()).device
        for size, group in itertools.groupby(loading, key=lambda item: item[0].core and item[0].seen.size):
            while batch := list(itertools.islice(group, self.batch_size)):
                if size is None:
                    yield from ((tile, None) for tile, _ in batch)
                    continue
                inputs = torch.stack([future.result() for _, future in batch])
                with torch.inference_mode():
                    outputs = network(inputs.to(device, memory_format=torch.channels_last)).float().cpu().numpy()
                yield from zip((tile for tile, _ in batch), outputs, strict=True)

    @staticmethod
    def _assemble(
        results: Iterable[tuple[_Tile, np.ndarray | None]], bar: tqdm
    ) -> Iterator[tuple[Window, np.ndarray | None]]:
        block: np.ndarray | None = None
        for tile, output in results:
            if output is not None and tile.core is not None:
                output = output[:, *tile.core.within(tile.seen)]
                if tile.core == tile.wide:
                    block = output
                else:
                    block = np.zeros((len(output), *tile.wide.size), np.float32) if block is None else block
                    block[:, *tile.core.within(tile.wide)] = output
                bar.update(math.prod(tile.core.size))
            if tile.last:
                yield tile.block, block
                block = None
