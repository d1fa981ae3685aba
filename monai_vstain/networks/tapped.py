"""What the unpaired generators share."""

from __future__ import annotations

from typing import Any

import torch

from monai_vstain.networks.padding import pad_to_multiple
from monai_vstain.networks.tracing import Traceable


class TappedGenerator(Traceable):
    """A generator from (B, in_channels, H, W) to (B, out_channels, H, W), both in [0, 1], that shows its encoder.

    Attributes:
        tap_channels: the widths of the maps that :meth:`encode` gives.
        stride: shifting the input by a multiple of this shifts the output alike.
        reach: no output pixel depends on input further away than this, in pixels.
        arguments: what rebuilds this network.
    """

    tap_channels: list[int]
    stride: int
    reach: int
    arguments: dict[str, Any]

    @property
    def in_channels(self) -> int:  # type: ignore[override]
        return self.tap_channels[0]

    def _encode(self, x: torch.Tensor) -> list[torch.Tensor]:
        raise NotImplementedError

    def _decode(self, taps: list[torch.Tensor]) -> torch.Tensor:
        raise NotImplementedError

    def encode(self, image: torch.Tensor) -> list[torch.Tensor]:
        """The maps that PatchNCE compares, finest first."""
        if image.ndim != 4 or image.shape[1] != self.tap_channels[0]:
            raise ValueError(f"image must be (B, {self.tap_channels[0]}, H, W), got {tuple(image.shape)}.")
        return self._encode(pad_to_multiple(image * 2 - 1, self.stride))

    def forward(self, image: torch.Tensor, with_taps: bool = False) -> Any:
        """The stain; ``with_taps``, a pair of it and what :meth:`encode` gives."""
        taps = self.encode(image)
        output = self._decode(taps)[..., : image.shape[-2], : image.shape[-1]]
        return (output, taps) if with_taps else output
