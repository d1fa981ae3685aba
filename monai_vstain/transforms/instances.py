"""From labelled nuclei to maps that a network can learn, and from its maps back to labelled nuclei."""

from __future__ import annotations

import numpy as np
from monai.transforms import Transform
from scipy import ndimage
from skimage.feature import peak_local_max
from skimage.segmentation import find_boundaries

from monai_vstain.transforms.metadata import keeps_metadata
from monai_vstain.transforms.watershed import flood


def renumber(labels: np.ndarray) -> np.ndarray:
    """The same nuclei as int32 labels 1 to N, in the order of their old ones."""
    if labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() <= labels.size:  # No need to sort.
        present = np.zeros(int(labels.max()) + 1, bool)
        present[labels], present[0] = True, False
        return np.cumsum(present, dtype=np.int32).take(labels)
    ids, inverse = np.unique(labels, return_inverse=True)
    return (inverse.reshape(labels.shape) + (ids[0] != 0)).astype(np.int32)


def instance_maps(labels: np.ndarray) -> np.ndarray:
    """(3, H, W) float32 from (H, W) labels: nucleus; depth, from 0 at its edge to 1 at its middle; and outline."""
    labels = renumber(labels)
    depth = np.zeros(labels.shape, np.float32)
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        around = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
        inside = labels[around] == number
        distance = ndimage.distance_transform_edt(inside)
        depth[around][inside] = distance[inside] / distance.max()
    return np.stack([labels > 0, depth, find_boundaries(labels, connectivity=2, mode="thick")]).astype(np.float32)


class SplitNuclei(Transform):
    """From (C, H, W) probability maps to (H, W) int32 labels, by a seeded watershed.

    With the three maps of :func:`instance_maps`, seeds are where depth exceeds outline by ``seed_level``. With one
    map, they are the peaks of the distance to the background, as in the authors' code. A patch of nucleus without
    a seed counts as one nucleus.

    Args:
        threshold: the least probability of nucleus.
        seed_level: for three maps.
        spacing_px: for one map, the least distance between peaks.
        min_area_px: smaller nuclei are dropped.

    Example:
        >>> int(SplitNuclei()(instance_maps(np.pad(np.ones((8, 8), int), 3))).max())
        1
    """

    def __init__(
        self, threshold: float = 0.5, seed_level: float = 0.35, spacing_px: int = 4, min_area_px: float = 12
    ) -> None:
        self.threshold, self.seed_level, self.spacing_px, self.min_area_px = (
            threshold,
            seed_level,
            spacing_px,
            min_area_px,
        )

    @keeps_metadata
    def __call__(self, maps: np.ndarray) -> np.ndarray:
        maps = np.asarray(maps)
        if maps.ndim != 3 or len(maps) not in (1, 3):
            raise ValueError(f"maps must be (1, H, W) or (3, H, W), got {maps.shape}.")
        nucleus = maps[0] > self.threshold
        if len(maps) == 3:
            height = maps[1] - maps[2]
            seeds = nucleus & (height > self.seed_level)
        else:
            height, seeds = ndimage.distance_transform_edt(nucleus), np.zeros_like(nucleus)
            seeds[tuple(peak_local_max(height, self.spacing_px, threshold_abs=0, exclude_border=False).T)] = True
        return flood(nucleus, seeds, height, self.min_area_px)
