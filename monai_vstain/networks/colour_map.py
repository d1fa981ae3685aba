"""The trivial stain."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import nn


class ColourMap(nn.Module):
    """Each pixel's colour as a linear function of its own values, from a (3, channels + 1) matrix, offset last.

    Example:
        >>> ColourMap([[0.1, 0.5]] * 3)(torch.rand(1, 1, 4, 4)).shape
        torch.Size([1, 3, 4, 4])
    """

    reach, stride = 0, 1

    def __init__(self, matrix: Sequence[Sequence[float]]) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.tensor(matrix), requires_grad=False)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return F.conv2d(image, self.matrix[:, :-1, None, None], self.matrix[:, -1].contiguous())


class ToneMap(nn.Module):
    """Each pixel's colour from its grey in [0, 1], by a (knots, 3) table over evenly spaced greys.

    >>> ToneMap([[0.0, 0.0, 0.5], [1.0, 1.0, 1.0]])(torch.full((1, 1, 1, 1), 0.5)).flatten()
    tensor([0.5000, 0.5000, 0.7500])
    """

    reach, stride = 0, 1

    def __init__(self, colours: Sequence[Sequence[float]]) -> None:
        super().__init__()
        self.colours = nn.Parameter(torch.tensor(colours), requires_grad=False)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        place = image.mean(dim=1).clamp(0, 1) * (len(self.colours) - 1)
        below = place.long().clamp_max(len(self.colours) - 2)
        return self.colours[below].lerp(self.colours[below + 1], (place - below)[..., None]).permute(0, 3, 1, 2)
