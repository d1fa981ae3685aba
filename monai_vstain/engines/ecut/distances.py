"""FID and KID of tiles, through a pretrained network."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from monai_vstain.metrics import FrechetDistanceMetric, KernelDistanceMetric
from monai_vstain.networks import INCEPTION_V3, RESNET18, InceptionFeatures, ResNet18Features
from monai_vstain.utils import InputError

_NETWORKS = {"resnet18": (ResNet18Features, RESNET18), "inception": (InceptionFeatures, INCEPTION_V3)}


class TileFeatures:
    """The pooled features that FID and KID compare. Without the hub's weights it gives none, and says why.

    Args:
        network: ``resnet18``, ``inception`` or ``none``.
        weights_file: its weights; by default they come from the model hub.
        device: where it runs.

    Attributes:
        name: of the network and weights. Distances under different names cannot be compared.
        missing: why features that were asked for cannot be had.
    """

    def __init__(
        self, network: str = "resnet18", weights_file: Path | str | None = None, device: torch.device | str = "cpu"
    ) -> None:
        self.name, self.device, self.network = "", device, None
        self.missing = ""
        if network != "none":
            build, source = _NETWORKS[network]
            try:
                self.network = build(weights_file).to(device)
            except InputError as error:
                if weights_file:
                    raise
                self.missing = f"FID and KID are missing. {error}"
            else:
                self.name = f"{network} ({Path(weights_file).name if weights_file else source})"

    @torch.inference_mode()
    def __call__(self, tiles: torch.Tensor) -> torch.Tensor:
        """From (N, 3, H, W) in [0, 1] to (N, D); D is 0 without a network."""
        if self.network is None:
            return tiles.new_empty(len(tiles), 0)
        return torch.cat([self.network(part.to(self.device))[-1].mean(dim=(2, 3)).cpu() for part in tiles.split(16)])


def feature_distances(ours: torch.Tensor, real: torch.Tensor) -> Mapping[str, Any]:
    """``fid`` and ``kid`` where there are features of two or more tiles on each side."""
    if not ours.shape[1] or min(len(ours), len(real)) < 2:
        return {}
    return {"fid": float(FrechetDistanceMetric()(ours, real)), "kid": float(KernelDistanceMetric()(ours, real))}
