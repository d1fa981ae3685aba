"""RegiStain's nuclei counter, which needs no weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from monai.transforms import Transform
from scipy import ndimage

from monai_vstain.analysis.unmixing import nuclear_mask, optical_density, stained_pixels, unmix_he
from monai_vstain.transforms import renumber


class ClassicalNuclei(Transform):
    """From (3, H, W) H&E in [0, 1] to (H, W) labels: stain unmixing, Otsu's threshold, morphology and components.

    Nuclei that touch count as one.

    Args:
        mpp: the pixel size in µm, which sets the smoothing to 0.75 µm and the least area to 5 µm². Without it they
            are 2 px and 35 px².
        white: the colour of glass, in [0, 1].

    Example:
        >>> image = np.full((3, 40, 40), 0.8) + np.array([0.1, -0.2, 0])[:, None, None]
        >>> image[:, 10:20, 10:20] = np.array([0.3, 0.2, 0.5])[:, None, None]
        >>> int(ClassicalNuclei()(image).max())
        1
    """

    def __init__(self, mpp: float | None = None, white: Sequence[float] = (1.0, 1.0, 1.0)) -> None:
        self.radius_px = max(1, round(0.75 / mpp)) if mpp else 2
        self.min_area_px = 5 / mpp**2 if mpp else 35.0
        self.white = white

    def __call__(self, image: Any) -> np.ndarray:
        density = optical_density(np.asarray(image), self.white)
        mask = nuclear_mask(unmix_he(density)[0], stained_pixels(density), self.radius_px)
        labels = ndimage.label(ndimage.binary_fill_holes(mask))[0]
        return renumber(labels * (np.bincount(labels.ravel()) >= self.min_area_px)[labels])
