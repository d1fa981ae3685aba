"""A change of stain colours that takes each pixel by itself."""

from __future__ import annotations

import numpy as np
import torch
from torch import nn

_DARKEST = 0.5 / 255
_GLASS_DENSITY, _STAINED_DENSITY = 0.04, 0.25


def _mixed(matrix: torch.Tensor, planes: torch.Tensor) -> torch.Tensor:
    """A product with (..., 3, H, W), written out so that a GPU does not round it as it does matrix products."""
    columns = matrix.T[..., None, None]
    mixed = columns[0] * planes[..., :1, :, :]
    return mixed.addcmul_(columns[1], planes[..., 1:2, :, :]).addcmul_(columns[2], planes[..., 2:, :, :])


class StainMap(nn.Module):
    """An affine map of the logarithms of (..., 3, H, W) RGB in [0, 1], which leaves glass as it is.

    Args:
        white: the colour of glass.
        matrix: (3, 3), applied to the logarithms.
        offset: (3,), added to them.
        cones: (3, 3) from RGB to the responses whose logarithms are taken; by default they are those of RGB.

    >>> darker = StainMap(np.ones(3), 2 * np.eye(3), np.zeros(3))
    >>> darker(torch.full((3, 1, 1), 0.5)).flatten().tolist()
    [0.25, 0.25, 0.25]
    """

    reach, stride = 0, 1

    def __init__(
        self, white: np.ndarray, matrix: np.ndarray, offset: np.ndarray, cones: np.ndarray | None = None
    ) -> None:
        super().__init__()
        self._in_rgb = cones is None
        cones = np.eye(3) if cones is None else cones
        parts = white[:, None, None], matrix, offset[:, None, None], cones, np.linalg.inv(cones)
        self.white, self.matrix, self.offset, self.cones, self.to_rgb = (
            nn.Parameter(torch.tensor(part, dtype=torch.float32), requires_grad=False) for part in parts
        )

    def forward(self, rgb: torch.Tensor) -> torch.Tensor:
        rgb = rgb.contiguous()
        logs = (rgb if self._in_rgb else _mixed(self.cones, rgb)).clamp(min=_DARKEST).log_()
        mapped = _mixed(self.matrix, logs).add_(self.offset).exp_()
        mapped = (mapped if self._in_rgb else _mixed(self.to_rgb, mapped)).clamp_(0, 1)
        taken = 1 - (rgb / self.white).amin(dim=-3, keepdim=True)
        return rgb.lerp(mapped, taken.sub_(_GLASS_DENSITY).div_(_STAINED_DENSITY - _GLASS_DENSITY).clamp_(0, 1))
