"""Running a network on tiles as fast as its device allows, within its memory and the tolerance."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from monai_vstain.slides.window import Window
from monai_vstain.utils import InputError
from monai_vstain.utils.memory import is_out_of_memory

logger = logging.getLogger(__name__)

_LEAST_SIDE_PX = 64
_PROBE_PX, _PROBE_EVERY = 256, 32
_PROBE_TOLERANCE = 1 / 255  # Half of what a slide is allowed, since a probe sees only a part of it.

Context = Callable[[Window, Any, tuple[int, int]], Window]
"""From a window of output, a network and its input's shape, to the window that the network must see."""


@contextmanager
def true_float32() -> Iterator[None]:
    """By default a GPU's float32 convolutions are TF32, which has no more digits than float16."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def enlargement_of(network: Any) -> int:
    return getattr(network, "enlargement", 1)


def in_pieces(
    run: Callable[[torch.Tensor, Window], torch.Tensor],
    inputs: torch.Tensor,
    core: Window,
    side: int,
    context: Context,
    network: Any,
) -> torch.Tensor:
    """The window ``core`` of a network's output for (B, C, H, W), from ``run(piece of input, window in that)``."""
    scale, shape, output = enlargement_of(network), (inputs.shape[2], inputs.shape[3]), None
    for piece in core.split(side):
        seen = context(piece, network, shape)
        result = run(inputs[..., *seen.reduced(scale).slices], piece.inside(seen))
        if piece == core:
            return result
        output = result.new_empty((*result.shape[:2], *core.size)) if output is None else output
        output[..., *piece.within(core)] = result
    if output is None:
        raise ValueError(f"inputs must hold pixels, got {tuple(inputs.shape)}.")
    return output


class TileRunner:
    """Runs one pass's batches. Out of memory, it halves the batch, then cuts the tiles smaller, and goes on.

    Args:
        network: frozen. One whose ``takes_keep`` is true is told which rows and columns are wanted.
        context: gives the halo.
        half: use float16 for as long as probes of the tiles agree with float32.
        backend: of ``torch.compile``, for tiles with a full halo; None runs all eagerly.
        tile_size: the side of those.
    """

    def __init__(
        self, network: torch.nn.Module, context: Context, half: bool, backend: str | None, tile_size: int
    ) -> None:
        self.network, self.context, self.half = network, context, half
        self._compiled = torch.compile(network, backend=backend, dynamic=False) if backend else None
        self._tile_size, self._calls = tile_size, 0
        self._most_tiles = self._side = 1 << 30

    @torch.inference_mode()
    @true_float32()
    def __call__(self, inputs: torch.Tensor, core: Window) -> list[torch.Tensor]:
        """From (B, C, H, W) to the float32 window ``core`` of each tile's output."""
        while True:
            try:
                if self.half and self._calls % _PROBE_EVERY == 0:
                    self._probe(inputs)
                parts = inputs.split(self._most_tiles)
                outputs = [in_pieces(self._run, part, core, self._side, self.context, self.network) for part in parts]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self._back_off(min(len(inputs), self._most_tiles), min(max(core.size), self._side))
            else:
                self._calls += 1
                return [tile for output in outputs for tile in output]

    def _run(self, inputs: torch.Tensor, keep: Window) -> torch.Tensor:
        # Each new shape would be compiled anew, and the tiles along a slide's edges have many.
        sides = [length * enlargement_of(self.network) for length in inputs.shape[2:]]
        halos = *keep.location, sides[0] - keep.bottom, sides[1] - keep.right
        usual = keep.size == (self._tile_size,) * 2 and min(halos) == max(halos)
        if usual and self._compiled is not None:
            try:
                return self._through(self._compiled, inputs, keep)
            except RuntimeError as error:  # If the network itself is at fault, it raises again below.
                if is_out_of_memory(error):
                    raise
                self._compiled = None
                logger.warning("torch.compile failed (%s); going on without it.", str(error).strip().partition("\n")[0])
        return self._through(self.network, inputs, keep)

    def _through(self, network: Callable, inputs: torch.Tensor, keep: Window) -> torch.Tensor:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        with torch.autocast(inputs.device.type, torch.float16, enabled=self.half):
            if getattr(self.network, "takes_keep", False):
                return network(inputs, keep.slices).float()
            return network(inputs)[..., *keep.slices].float()

    def _probe(self, inputs: torch.Tensor) -> None:
        side = max(_PROBE_PX // enlargement_of(self.network), 32)
        top, left = (max(length - side, 0) // 2 for length in inputs.shape[2:])
        sample = inputs[:1, :, top : top + side, left : left + side].contiguous(memory_format=torch.channels_last)
        with torch.autocast(inputs.device.type, torch.float16):
            quick = self.network(sample)
        if not (quick - self.network(sample)).abs().max() <= _PROBE_TOLERANCE:
            self.half = False
            logger.info("Half precision changes this model's output, so it goes on in float32.")

    def _back_off(self, tiles: int, side: int) -> None:
        if tiles > 1:
            self._most_tiles = tiles // 2
            logger.warning("Out of memory; going on with batches of %d.", self._most_tiles)
        elif side > _LEAST_SIDE_PX:
            self._side = -(-side // 2)
            logger.warning("Out of memory; going on with tiles of %d px.", self._side)
        else:
            raise InputError(f"--device: has no memory for a tile of {side} px; free some, or use --device cpu.")
