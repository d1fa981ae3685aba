"""An H&E look by Beer-Lambert's law, with nothing to learn."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.networks.storable import storable

GLASS_RGB = (246, 244, 247)
_DYES = ((1.35, 1.7, 0.75), (0.13, 0.95, 0.48))
"""The absorbance, in natural logarithms of red, green and blue, of a dark nucleus and of dense cytoplasm."""
_COARSE = 2


@storable
class BeerLambert(nn.Module):
    """From (B, 2, H, W) nuclear and cytoplasmic signal, 0 on glass and about 1 where strong, to RGB in [0, 1].

    Each signal gives an amount of its dye, which saturates as a real stain does. The light that passes both dyes is
    ``glass * exp(-haematoxylin - eosin)``.

    Args:
        haematoxylin: the strength of that dye.
        eosin: likewise.
        nuclear_floor: nuclear signal below this takes no haematoxylin, since a channel shows some cytoplasm too.
        dark_nuclei_px: nuclei are dark spots of up to this width in the nuclear signal; 0 if they are bright.

    >>> (255 * BeerLambert()(torch.zeros(1, 2, 1, 1))).round().flatten().tolist()
    [246.0, 244.0, 247.0]
    """

    def __init__(
        self, haematoxylin: float = 1.0, eosin: float = 1.0, nuclear_floor: float = 0.0, dark_nuclei_px: int = 0
    ) -> None:
        super().__init__()
        self.nuclear_floor, self._radius = nuclear_floor, dark_nuclei_px // (2 * _COARSE)
        dyes = torch.tensor(_DYES) * torch.tensor([[haematoxylin], [eosin]])
        self.dyes = nn.Parameter(dyes[:, :, None, None], requires_grad=False)
        self.log_glass = nn.Parameter((torch.tensor(GLASS_RGB) / 255).log()[:, None, None], requires_grad=False)
        self.reach, self.stride = ((2 * self._radius + 3) * _COARSE, _COARSE) if dark_nuclei_px else (0, 1)

    def _dark_spots(self, signal: torch.Tensor) -> torch.Tensor:
        """How much darker each pixel is than the tissue around it, where that encloses it as it does a nucleus."""
        coarse, side = F.avg_pool2d(signal, _COARSE, ceil_mode=True), 2 * self._radius + 1
        around = coarse
        for _ in range(2):  # A closing: the greatest value nearby, then the least.
            around = F.max_pool2d(around, (side, 1), 1, (self._radius, 0))
            around = -F.max_pool2d(around, (1, side), 1, (0, self._radius))
        spots = ((around - coarse) / (around + 0.15) * 1.7 - 0.22).clamp(0, 1)
        return F.interpolate(spots, scale_factor=_COARSE, mode="bilinear")[..., : signal.shape[2], : signal.shape[3]]

    def forward(self, signals: torch.Tensor) -> torch.Tensor:
        nuclear, cytoplasm = signals[:, :1].clamp(0, 1.2), signals[:, 1:].clamp(min=0)
        if self.reach:
            nuclear = self._dark_spots(nuclear)
        elif self.nuclear_floor:
            nuclear = nuclear.sub_(self.nuclear_floor).clamp_(min=0).div_(1 - self.nuclear_floor)
        eosin = cytoplasm.div_(cytoplasm + 0.35)
        return (
            torch.addcmul(self.log_glass, nuclear, self.dyes[0], value=-1)
            .addcmul_(eosin, self.dyes[1], value=-1)
            .exp_()
        )
