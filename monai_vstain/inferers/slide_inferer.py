"""The slide engine: read, skip glass, batch, run, crop the halo, hand to a sink."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from monai.inferers import Inferer
from tqdm import tqdm

from monai_vstain.inferers.copies import copier_for
from monai_vstain.inferers.runner import TileRunner, enlargement_of, in_pieces
from monai_vstain.slides import Slide, TissueMask
from monai_vstain.slides.window import Window, block_side
from monai_vstain.utils import InputError, ahead, progress_bar, usable_cores
from monai_vstain.utils.options import flag

_ROOMY_BYTES, _FEW_WEIGHTS = 8 << 30, 1_000_000
_MOST_READERS = 8

Watch = Callable[[Window, torch.Tensor], None]
"""Gets a window of a slide, and the network's (C, H, W) input there, which it must not change."""


class Sink(Protocol):
    """Receives a region's output block by block, in quadtree order, on one thread."""

    def has(self, block: Window) -> bool:
        """Whether an earlier run already stored ``block``."""

    def put(self, block: Window, output: Any) -> None:
        """Take the network's (channels, rows, columns) float32 output: zero over skipped glass, None if all is."""


@runtime_checkable
class DeviceSink(Sink, Protocol):
    """A sink that does its arithmetic on the network's device, so that less is copied back."""

    def condense(self, block: Window, output: torch.Tensor) -> list[torch.Tensor]:
        """Runs in the network's thread, and should not wait for the device. :meth:`put` gets these as arrays."""


class _Tile(NamedTuple):
    block: Window
    wide: Window  # With its margin.
    core: Window | None  # None stands for a block that is all glass.
    seen: Window  # What the network's output covers. Like the others, it is in output pixels.
    last: bool


def fitted_tile_size(device: torch.device | str, network: torch.nn.Module | None = None) -> int:
    """1024 px; 2048 on a GPU with 8 GiB free, or 4096 for a small ``network``, which waits for each call."""
    device = torch.device(device)
    if device.type != "cuda" or torch.cuda.mem_get_info(device)[0] < _ROOMY_BYTES:
        return 1024
    return 4096 if network and sum(map(torch.numel, network.parameters())) < _FEW_WEIGHTS else 2048


def _as_tensor(pixels: np.ndarray) -> torch.Tensor:
    as_it_is = pixels.flags.writeable and min(pixels.strides) > 0
    return torch.from_numpy(pixels.astype(pixels.dtype.newbyteorder("="), copy=not as_it_is))


def _interleaved(image: torch.Tensor) -> torch.Tensor:
    """(C, H, W) with its channels last in memory. For a few channels NumPy does that twice as fast as torch."""
    return torch.from_numpy(np.stack(list(image.numpy()), axis=-1)).permute(2, 0, 1)


class SlideInferer(Inferer):
    """Runs a fully convolutional network over an image of any size, with the result of running it on the whole.

    The network's norms must be frozen. Its output must have its input's height and width, times its ``enlargement``
    attribute if it has one. The halo and the stride count input pixels; tiles, regions and masks count output pixels.

    Args:
        tile_size: the most pixels a side that one tile contributes; above 512 it is lowered to 1024, 2048, ...
        batch_size: tiles run at once.
        halo_px: context around each tile; by default the network's ``halo``, or else its ``reach``.
        stride_px: tiles start on multiples of this; by default the network's ``stride``.
        read_threads: threads that read and scale tiles while the network runs; by default 2, or for a GPU up to 8.
        half: run in float16 for as long as probes stay within 1/255 of float32; by default on a GPU.
        backend: compile the network with this backend of ``torch.compile``, such as ``inductor``.

    Example:
        >>> network, image = torch.nn.Conv2d(1, 1, 5, padding=2), torch.rand(1, 1, 40, 70)
        >>> torch.allclose(SlideInferer(tile_size=16, halo_px=2)(image, network), network(image), atol=1e-6)
        True
    """

    def __init__(
        self,
        tile_size: int = 1024,
        batch_size: int = 1,
        halo_px: int | None = None,
        stride_px: int | None = None,
        read_threads: int | None = None,
        half: bool | None = None,
        backend: str | None = None,
    ) -> None:
        if min(tile_size, batch_size, 1 if read_threads is None else read_threads) < 1:
            raise InputError(
                f"tile_size, batch_size and read_threads must be above 0: {tile_size}, {batch_size}, {read_threads}."
            )
        self.tile_size, self.batch_size, self.read_threads = tile_size, batch_size, read_threads
        self.halo_px, self.stride_px, self.backend = halo_px, stride_px, backend
        self.half = None if half is None else flag(half)  # A command line gives "false" as text.

    def context(self, core: Window, network: Any, shape: tuple[int, int]) -> Window:
        """The window that ``network`` must see to make ``core`` from an input of that shape, in output pixels."""
        reach, stride = (network.reach, network.stride) if hasattr(network, "reach") else (None, 1)
        halo = getattr(network, "halo", reach) if self.halo_px is None else self.halo_px
        if halo is None:
            raise ValueError(f"{type(network).__name__} has no 'reach' attribute; give halo_px and stride_px.")
        scale = enlargement_of(network)
        return core.reduced(scale).with_halo(halo, self.stride_px or stride, shape).enlarged(scale)

    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> torch.Tensor:
        """MONAI's form: from (B, C, H, W) in memory to the network's output for it."""

        def run(piece: torch.Tensor, keep: Window) -> torch.Tensor:
            return network(piece, *args, **kwargs)[..., *keep.slices]

        whole = Window(0, 0, inputs.shape[2], inputs.shape[3]).enlarged(enlargement_of(network))
        return in_pieces(run, inputs, whole, self.tile_size, self.context, network)

    def runner(self, network: torch.nn.Module, margin_px: int = 0) -> TileRunner:
        """What runs ``network`` on the tiles of one pass."""
        half = next(network.parameters()).is_cuda if self.half is None else self.half
        side = min(self.tile_size, block_side(self.tile_size)) + 2 * margin_px
        return TileRunner(network, self.context, half, self.backend, side)

    def whole(self, image: torch.Tensor, network: torch.nn.Module) -> torch.Tensor:
        """The output that :meth:`stream` gives, for a (C, H, W) input in memory."""
        runner, everything = self.runner(network), Window(0, 0, *image.shape[1:]).enlarged(enlargement_of(network))

        def run(piece: torch.Tensor, keep: Window) -> torch.Tensor:
            return runner(piece, keep)[0][None]

        return in_pieces(run, image[None], everything, self.tile_size, self.context, network)[0]

    def stream(
        self,
        slide: Slide,
        network: torch.nn.Module,
        sink: Sink,
        prepare: Callable[[Any], torch.Tensor],
        mask: TissueMask | None = None,
        region: Window | None = None,
        progress: bool = False,
        margin_px: int = 0,
        prepare_on_device: bool = False,
        watch: Watch | None = None,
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
            prepare_on_device: ``prepare`` gets a tensor of the stored values on the device, which is less to copy.
            watch: shares the reading.
        """
        device, scale = next(network.parameters()).device, enlargement_of(network)
        copier, runner = copier_for(device), self.runner(network, margin_px)
        threads = self.read_threads or (2 if device.type == "cpu" else min(max(2, usable_cores() // 2), _MOST_READERS))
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
                    yield _Tile(block, wide, core, self.context(core, network, slide.shape), core is cores[-1])

        def read(tile: _Tile) -> torch.Tensor | None:
            if tile.core is None:
                return None
            source = tile.seen.reduced(scale)
            pixels = slide.read(source.location, source.size)
            if prepare_on_device:
                return copier.upload(_as_tensor(pixels), prepare)
            return copier.upload(_interleaved(prepare(pixels)), lambda prepared: prepared)

        def watched(tile: _Tile, loaded: Future) -> tuple[_Tile, Future]:
            if watch and tile.core:
                core = tile.core.reduced(scale)
                watch(core, loaded.result()[:, *core.within(tile.seen.reduced(scale))])
            return tile, loaded

        def fetch(block: Window, output: torch.Tensor | None) -> Callable[[], Any]:
            if output is None:
                return lambda: None
            if isinstance(sink, DeviceSink):
                return copier.download(sink.condense(block, output))
            wait = copier.download([output])
            return lambda: wait()[0]

        def put(block: Window, wait: Callable[[], Any]) -> None:
            sink.put(block, wait())

        total = sum(math.prod(tile.core.size) for tile in plan() if tile.core) if progress else 0
        with (
            progress_bar(progress, total=total, desc=slide.name[-40:], unit="px", unit_scale=True) as bar,
            ThreadPoolExecutor(threads) as readers,
            ThreadPoolExecutor(1) as writer,
        ):
            loading = ahead(((tile, readers.submit(read, tile)) for tile in plan()), max(2 * self.batch_size, threads))
            previous: Future | None = None
            for block, output in self._assemble(self._run(itertools.starmap(watched, loading), runner), bar):
                wait = fetch(block, output)
                if previous:
                    previous.result()  # Also keeps anything from reaching a sink that has failed.
                previous = writer.submit(put, block, wait)
            if previous:
                previous.result()

    def _run(
        self, loading: Iterable[tuple[_Tile, Future]], runner: TileRunner
    ) -> Iterator[tuple[_Tile, torch.Tensor | None]]:
        def layout(item: tuple[_Tile, Future]) -> tuple[Window, tuple[int, int]] | None:
            return item[0].core and (item[0].core.inside(item[0].seen), item[0].seen.size)

        for shared, group in itertools.groupby(loading, key=layout):
            while batch := list(itertools.islice(group, self.batch_size)):
                if shared is None:
                    yield from ((tile, None) for tile, _ in batch)
                    continue
                tiles = [future.result().permute(1, 2, 0)[None] for _, future in batch]  # Channels last.
                outputs = runner((torch.cat(tiles) if tiles[1:] else tiles[0]).permute(0, 3, 1, 2), shared[0])
                yield from zip((tile for tile, _ in batch), outputs, strict=True)

    @staticmethod
    def _assemble(
        results: Iterable[tuple[_Tile, torch.Tensor | None]], bar: tqdm
    ) -> Iterator[tuple[Window, torch.Tensor | None]]:
        block: torch.Tensor | None = None
        for tile, output in results:
            if output is not None and tile.core is not None:
                if tile.core == tile.wide:
                    block = output
                else:
                    block = torch.zeros(len(output), *tile.wide.size, device=output.device) if block is None else block
                    block[:, *tile.core.within(tile.wide)] = output
                bar.update(math.prod(tile.core.size))
            if tile.last:
                yield tile.block, block
                block = None
