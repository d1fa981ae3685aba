"""Wide 3 x 3 convolutions with a quarter of the multiplications, for inference on a CPU.

A CPU's direct convolution already runs near the peak of its arithmetic, so only doing less of that is faster.
This is F(4 x 4, 3 x 3) of Lavin and Gray, "Fast algorithms for convolutional neural networks", 2016.
"""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import nn

_TO_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_TO_FILTER_24THS = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_TO_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
_LEAST_WIDTH = 96
_LEAST_SQUARES = 256
_SQUARES_AT_ONCE = 512  # Enough for fast products, and few enough to stay in the cache.


def _along_both_axes(matrix: list[list[int]]) -> torch.Tensor:
    values = torch.tensor(matrix, dtype=torch.float32)
    return torch.kron(values, values)


class WinogradConv2d(nn.Module):
    """Gives what ``conv`` does, to float32 rounding. It calls ``conv`` itself where that is as good or needed."""

    to_input: torch.Tensor
    to_output: torch.Tensor
    filters: torch.Tensor
    offsets: torch.Tensor

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv, self.mode = conv, conv.padding_mode.replace("zeros", "constant")
        taps = conv.weight.detach().permute(2, 3, 0, 1).reshape(9, -1)
        filters = (_along_both_axes(_TO_FILTER_24THS) / 24**2 @ taps).view(-1, conv.in_channels, 1, 1)
        offsets = torch.zeros(36, conv.out_channels)
        if conv.bias is not None:
            offsets[7] = conv.bias.detach()  # This one product is added to all 16 pixels.
        self.register_buffer("filters", filters, persistent=False)
        self.register_buffer("offsets", offsets.ravel(), persistent=False)
        self.register_buffer("to_input", _along_both_axes(_TO_INPUT), persistent=False)
        self.register_buffer("to_output", _along_both_axes(_TO_OUTPUT), persistent=False)

    @staticmethod
    def suits(conv: nn.Module) -> bool:
        """Whether ``conv`` is a plain 3 x 3 convolution that keeps the size, and is wide enough to gain."""
        return (
            type(conv) is nn.Conv2d
            and (conv.kernel_size, conv.padding, conv.stride, conv.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
            and conv.groups == 1
            and min(conv.in_channels, conv.out_channels) >= _LEAST_WIDTH
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if torch.jit.is_tracing() or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
            return self.conv(x)
        (count, channels, rows, columns), width = x.shape, self.conv.out_channels
        down, across = math.ceil(rows / 4), math.ceil(columns / 4)
        if down * across < _LEAST_SQUARES or x.requires_grad:
            return self.conv(x)
        extra = (0, -columns % 4, 0, -rows % 4)
        if self.mode == "constant":
            padded = F.pad(x, [1 + more for more in extra])
        else:
            padded = F.pad(F.pad(x, (1, 1, 1, 1), self.mode), extra)
        squares = padded.unfold(2, 6, 4).unfold(3, 6, 4).permute(0, 2, 3, 4, 5, 1)
        output = x.new_empty(count, down, 4, across, 4, width)
        step = math.ceil(_SQUARES_AT_ONCE / across)
        for image in range(count):
            for top in range(0, down, step):
                inputs = self.to_input @ squares[image, top : top + step].reshape(-1, 36, channels)
                # A grouped convolution, since torch's matrix products leave much of an AMD processor idle.
                column = inputs.view(1, -1, 1, 36 * channels).permute(0, 3, 1, 2)
                products = F.conv2d(column, self.filters, self.offsets, groups=36).permute(0, 2, 3, 1)
                pixels = self.to_output @ products.reshape(-1, 36, width)
                output[image, top : top + step] = pixels.view(-1, across, 4, 4, width).transpose(1, 2)
        return output.view(count, 4 * down, 4 * across, width)[:, :rows, :columns].permute(0, 3, 1, 2)
