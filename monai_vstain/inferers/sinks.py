"""Where the slide engine's images go."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch

from monai_vstain.slides import TILE_PX, PyramidWriter, TissueMask
from monai_vstain.slides.window import Window
from monai_vstain.transforms.targets import Target
from monai_vstain.utils import InputError, Interval

_MAX_TINT = 40


class StainFinish:
    """From a network's output in [0, 1] to one target's stored values, which fade into its glass away from tissue.

    Args:
        mask: the slide's.
        target: what to make; or the 8-bit colour of glass, for RGB.
        name: the slide's, for messages.
        rendered: the RGB that the network makes of this slide's glass. Its difference from the target's is taken
            off pixels of that colour beside glass, where it would show as a halo.
    """

    def __init__(
        self, mask: TissueMask, target: Target | Sequence[int], name: str, rendered: np.ndarray | None = None
    ) -> None:
        self.mask, self.target, self.name = mask, Target.of(target), name
        self.background, self._dtype = tuple(self.target.background), getattr(torch, self.target.dtype)
        self._black, self._white = (
            np.array(x, np.float32)[:, None, None] for x in (self.target.black, self.target.white)
        )
        self._rendered = None if rendered is None else (rendered.clip(0, 1) * 255).astype(np.float32)

    def _without_halo(self, block: Window, pixels: torch.Tensor, convert: Callable) -> torch.Tensor:
        if self._rendered is None:
            return pixels
        tint = self._rendered - np.array(self.background, np.float32)
        if (most := float(np.abs(tint).max())) > _MAX_TINT:  # So far off, the network's glass has the colour of tissue.
            return pixels
        near = self.mask.near_glass(block.location, block.size, convert)
        if isinstance(near, float) and not near:
            return pixels
        pixels = pixels.contiguous()  # Weights spread far faster over planes than over interleaved colours.
        distance = (pixels - convert(self._rendered[:, None, None])).abs_().amax(dim=0)
        likeness = distance.div_(-2 * most - 1).add_(1.25).clamp_(0, 1).mul_(near)
        return pixels.addcmul_(convert(tint[:, None, None]), likeness, value=-1).clamp_(0, 255)

    def __call__(self, block: Window, output: torch.Tensor) -> list[torch.Tensor]:
        """From (outputs, rows, columns) to a sum for :meth:`check` and (rows, columns, channels), on its device."""

        def convert(values: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(values).to(output.device, non_blocking=True)

        pixels = output[self.target.span].clamp(0, 1)
        if self.target.rgb:
            pixels = self._without_halo(block, pixels.mul_(255), convert)
        else:
            pixels = pixels.mul_(convert(self._white - self._black)).add_(convert(self._black))
        alpha = self.mask.alpha(block.location, block.size, convert)
        if isinstance(alpha, torch.Tensor) or alpha < 1:
            background = convert(np.array(self.background, np.float32)[:, None, None])
            pixels = pixels.contiguous().sub_(background).mul_(alpha).add_(background)
        pixels = pixels if self._dtype.is_floating_point else pixels.round_()
        return [
            output.sum(),
            pixels.permute(1, 2, 0).to(self._dtype, memory_format=torch.contiguous_format).contiguous(),
        ]

    def check(self, total: np.ndarray) -> None:
        """Refuse a block whose output was not all finite."""
        if not np.isfinite(total):
            raise InputError(f"{self.name}: the model gives no finite output for it; check the weights and its values.")


def halve(pixels: torch.Tensor) -> torch.Tensor:
    """The rounded mean of each 2 x 2 of (rows, columns, channels) uint8. An odd last row or column counts twice."""
    if len(pixels) % 2 or pixels.shape[1] % 2:
        pixels = torch.cat([pixels, pixels[-1:]][: 1 + len(pixels) % 2])
        pixels = torch.cat([pixels, pixels[:, -1:]][: 1 + pixels.shape[1] % 2], dim=1)
    rows = pixels[::2].short().add_(pixels[1::2])
    return (rows[:, ::2] + rows[:, 1::2]).add_(2).bitwise_right_shift_(2).byte()


class ArraySink:
    """Collects a region in memory, as ``pixels``: (rows, columns, channels)."""

    def __init__(self, region: Window, finish: StainFinish) -> None:
        self.region, self.finish = region, finish
        self.pixels = np.empty((*region.size, finish.target.channels), finish.target.dtype)

    def has(self, block: Window) -> bool:
        return False

    def condense(self, block: Window, output: torch.Tensor) -> list[torch.Tensor]:
        return self.finish(block, output)

    def put(self, block: Window, output: list[np.ndarray] | None) -> None:
        if output:
            self.finish.check(output[0])
        self.pixels[block.within(self.region)] = output[1] if output else self.finish.background


class PyramidSink:
    """Streams a whole slide into an open writer, which it checkpoints every ``checkpoint_s`` seconds."""

    def __init__(self, writer: PyramidWriter, finish: StainFinish, checkpoint_s: float = 10.0) -> None:
        self.writer, self.finish, self._checkpoints = writer, finish, Interval(checkpoint_s)

    def has(self, block: Window) -> bool:
        return all(self.writer.has(tile.top // TILE_PX, tile.left // TILE_PX) for tile in block.split(TILE_PX))

    def condense(self, block: Window, output: torch.Tensor) -> list[torch.Tensor]:
        total, pixels = self.finish(block, output)
        return [
            total,
            pixels,
            halve(pixels) if pixels.dtype == torch.uint8 else total,
        ]  # The writer halves other types.

    def put(self, block: Window, output: list[np.ndarray] | None) -> None:
        if output:
            self.finish.check(output[0])
        for tile in block.split(TILE_PX):
            row, column = tile.top // TILE_PX, tile.left // TILE_PX
            if self.writer.has(row, column):  # Resumed with a larger tile size.
                continue
            if output is None or not self.finish.mask.touches(tile.location, tile.size):
                self.writer.write(row, column, None)
            else:
                inside = tile.inside(block)
                halved = output[2][inside.reduced(2).slices] if output[2].ndim else None
                self.writer.write(row, column, output[1][inside.slices], halved)
        if self._checkpoints.has_passed():
            self.writer.checkpoint()


class PyramidSinks:
    """Hands each block to the sinks of several targets, so that the network runs once for all."""

    def __init__(self, sinks: Sequence[PyramidSink]) -> None:
        self.sinks = sinks

    def has(self, block: Window) -> bool:
        return all(sink.has(block) for sink in self.sinks)

    def condense(self, block: Window, output: torch.Tensor) -> list[torch.Tensor]:
        return [part for sink in self.sinks for part in sink.condense(block, output)]

    def put(self, block: Window, output: list[np.ndarray] | None) -> None:
        for number, sink in enumerate(self.sinks):
            sink.put(block, output and output[3 * number : 3 * number + 3])
