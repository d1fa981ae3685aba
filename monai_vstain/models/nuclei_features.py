"""The three numbers that StepFF takes from a tile's nuclei."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from monai_vstain.analysis import ClassicalNuclei, Morphometry
from monai_vstain.analysis.unmixing import HE_VECTORS
from monai_vstain.models.nuclei import NucleiModel
from monai_vstain.transforms import SplitNuclei

NUCLEI_FEATURES = ("count", "area", "distance")
_DARKEST = 1.5


class NucleiFeatures:
    """Counts and measures the nuclei of one tile, from that tile alone.

    Args:
        model: finds them; None for the classical counter.
        mpp: the tiles' pixel size in µm; without one, results are in pixels.

    Example:
        >>> NucleiFeatures(None, mpp=0.5)(np.ones((3, 32, 32), np.float32))
        (0, nan, nan)
    """

    def __init__(self, model: NucleiModel | None, mpp: float | None) -> None:
        self.model, self.mpp = model, mpp

    @torch.inference_mode()
    def _labels(self, image: np.ndarray) -> np.ndarray:
        if self.model is None:
            stained = np.exp((image - 1) * _DARKEST * HE_VECTORS[0, :, None, None]) if len(image) == 1 else image
            return ClassicalNuclei(self.mpp)(stained.astype(np.float32))
        facts, network = self.model.facts, self.model.frozen
        zoom = self.mpp / facts.mpp if self.mpp and facts.mpp else 1.0
        pixels = torch.from_numpy(image * 2 - 1).expand(1, 3, -1, -1).to(next(network.parameters()).device)
        size = [max(round(side * zoom), 1) for side in image.shape[1:]]
        pixels = F.interpolate(pixels, size, mode="bilinear", antialias=True)
        maps = self.model.inferer(pixels.contiguous(memory_format=torch.channels_last), network)
        # Enlarging the maps, as the model does for outlines, changes these means by about 1% and is far slower.
        split: dict[str, Any] = facts.split | {"min_area_px": facts.split["min_area_px"] / facts.oversample**2}
        split["spacing_px"] = max(round(split["spacing_px"] / facts.oversample), 1)
        return SplitNuclei(**split)(maps[0].cpu().numpy())

    def __call__(self, image: np.ndarray) -> tuple[float, float, float]:
        """Count, mean area in µm² and mean distance to the nearest neighbour in µm; NaN where there are too few.

        Args:
            image: (3, H, W) H&E, or (1, H, W) with dark nuclei, as float32 in [0, 1].
        """
        labels = self._labels(image)
        pixel = (self.mpp or 1.0) * math.sqrt(image[0].size / labels.size)
        measured = Morphometry(pixel)(labels)
        return measured["count"], measured["mean_area_um2"], measured["mean_neighbour_um"]
