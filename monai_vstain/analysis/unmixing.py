"""Separating haematoxylin from eosin, and the classical mask of nuclei."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from skimage.filters import threshold_otsu
from skimage.morphology import disk

from monai_vstain.slides import ArraySlide, GlassPrior, survey_slide
from monai_vstain.utils.filters import box_blur, closed, gaussian_blur, opened

HE_VECTORS = np.array([[0.644, 0.717, 0.267], [0.093, 0.954, 0.283]])
"""Optical density of haematoxylin and of eosin in red, green and blue, as in ImageJ's Colour Deconvolution."""
STAINED_DENSITY = 0.03
"""Above this optical density in any colour, a pixel holds dye. It is low, so that faded tissue is measured too."""
_MIN_NUCLEAR_DENSITY, _MIN_NUCLEAR_CONTRAST = 0.2, 0.1
_THRESHOLD_SAMPLES = 100_000


def glass_colour(rgb: np.ndarray) -> np.ndarray:
    """The colour of glass in a (3, H, W) overview in [0, 1]; where it shows none, that of its lightest pixels."""
    survey = survey_slide(ArraySlide(rgb), GlassPrior("bright"))
    return survey.white * survey.full_scale


def optical_density(rgb: np.ndarray, white: Sequence[float] | np.ndarray = (1.0, 1.0, 1.0)) -> np.ndarray:
    """``-log10(rgb / white)`` of a (3, H, W) image in [0, 1], as float32 from 0 to 2.

    Args:
        rgb: the stain.
        white: the colour of glass, in [0, 1].
    """
    if rgb.ndim != 3 or len(rgb) != 3 or rgb.dtype.kind != "f":
        raise ValueError(f"rgb must be (3, H, W) floats in [0, 1], got {rgb.dtype} {rgb.shape}.")
    density = np.divide(rgb, np.reshape(white, (3, 1, 1)), dtype=np.float32)
    np.log(density.clip(0.01, 1, density), density)  # NumPy's log10 takes three times as long.
    return np.multiply(density, np.float32(-1 / np.log(10)), density)


def stained_pixels(density: np.ndarray) -> np.ndarray:
    """Which pixels of a (3, H, W) optical density hold a dye to measure, unlike gaps and opaque black."""
    return (box_blur(density.max(axis=0), 3) > STAINED_DENSITY) & (density.min(axis=0) < 1.7)


def unmix_he(density: np.ndarray) -> np.ndarray:
    """(2, H, W) amounts of haematoxylin and eosin, by least squares, from a (3, H, W) optical density.

    The stain vectors are fixed and of unit length, so amounts compare between tiles, and glass cannot upset them.
    """
    vectors = HE_VECTORS / np.linalg.norm(HE_VECTORS, axis=1, keepdims=True)
    amounts = np.tensordot(np.linalg.pinv(vectors.T).astype(np.float32), density, 1)
    return np.maximum(amounts, 0, out=amounts)


def nuclear_mask(haematoxylin: np.ndarray, tissue: np.ndarray | None = None, radius_px: int = 2) -> np.ndarray:
    """Nuclei by Otsu's threshold, an opening and a closing.

    Otsu's method splits any image in two, so the threshold has a floor: tissue without nuclei gives none.

    Args:
        haematoxylin: (H, W), from :func:`unmix_he`.
        tissue: the pixels to consider; by default all.
        radius_px: of the smoothing and the morphology; about 0.75 µm.
    """
    tissue = np.ones(haematoxylin.shape, bool) if tissue is None else tissue
    if not tissue.any():
        return np.zeros(haematoxylin.shape, bool)
    smooth = gaussian_blur(haematoxylin, radius_px / 2)
    values = smooth[tissue]
    values = np.sort(values[:: 1 + len(values) // _THRESHOLD_SAMPLES])  # Quicker than a percentile and a histogram.
    threshold = max(_MIN_NUCLEAR_DENSITY, values[len(values) // 4] + _MIN_NUCLEAR_CONTRAST)
    if values[-1] > threshold:
        edges = np.linspace(values[0], values[-1], 257)
        counts = np.diff(values.searchsorted(edges[:-1]), append=len(values))
        threshold = max(threshold, threshold_otsu(hist=(counts, (edges[:-1] + edges[1:]) / 2)))
    return closed(opened((smooth > threshold) & tissue, disk(radius_px)), disk(1))
