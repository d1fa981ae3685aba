"""Where the slide engine's RGB output goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch

from monai_vstain.slides import TILE_PX, PyramidWriter, TissueMask
from monai_vstain.slides.window import Window
from monai_vstain.utils import InputError, Interval

_MAX_TINT = 40


class StainFinish:
    """From a network's RGB in [0, 1] to 8-bit pixels that fade into ``background`` away from tissue.

    Args:
        mask: the slide's.
        background: the colour of glass.
        name: the slide's, for messages.
        rendered: the RGB that the network makes of this slide's glass. Its difference from ``background`` is taken
            off pixels of that colour beside glass, where it would show as a halo.
    """

    def __init__(
        self, mask: TissueMask, background: Sequence[int], name: str, rendered: np.ndarray | None = None
    ) -> None:
        self.mask, self.background, self.name = mask, tuple(background), name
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
        """From (3, rows, columns) float32 to a sum for :meth:`check` and (rows, columns, 3) uint8, on its device."""

        def convert(values: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(values).to(output.device, non_blocking=True)

        pixels = self._without_halo(block, output.clamp(0, 1).mul_(255), convert)
        alpha = self.mask.alpha(block.location, block.size, convert)
        if isinstance(alpha, torch.Tensor) or alpha < 1:
            background = convert(np.array(self.background, np.float32)[:, None, None])
            pixels = pixels.contiguous().sub_(background).mul_(alpha).add_(background)
        return [output.sum(), pixels.round_().byte().permute(1, 2, 0).contiguous()]

    def check(self, total: np.ndarray) -> None:
        """Refuse a block whose output was not all finite."""
        if not np.isfinite(total):
            raise InputError(f"{self.name}: the model gives no finite output for it; check the weights and its values.")


def halve(pixels: torch.Tensor) -> torch.Tensor:
    """The rounded mean of each 2 x 2 of (rows, columns, 3) uint8. An odd last row or column counts twice."""
    if len(pixels) % 2 or pixels.shape[1] % 2:
        pixels = torch.cat([pixels, pixels[-1:]][: 1 + len(pixels) % 2])
        pixels = torch.cat([pixels, pixels[:, -1:]][: 1 + pixels.shape[1] % 2], dim=1)
    rows = pixels[::2].short().add_(pixels[1::2])
    return (rows[:, ::2] + rows[:, 1::2]).add_(2).bitwise_right_shift_(2).byte()


class ArraySink:
    """Collects a region in memory, as ``pixels``: (rows, columns, 3) uint8."""

    def __init__(self, region: Window, finish: StainFinish) -> None:
        self.region, self.finish = region, finish
        self.pixels = np.empty((*region.size, 3), np.uint8)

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
        return [total, pixels, halve(pixels)]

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
                self.writer.write(row, column, output[1][inside.slices], output[2][inside.reduced(2).slices])
        if self._checkpoints.has_passed():
            self.writer.checkpoint()
