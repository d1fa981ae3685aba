"""Turning the slide engine's probability maps into nuclei."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import cv2
import numpy as np
from scipy import ndimage

from monai_vstain.analysis.morphometry import shapes_of
from monai_vstain.inferers.nuclei_files import NucleiWriter
from monai_vstain.slides import TissueMask
from monai_vstain.slides.window import Window
from monai_vstain.transforms import SplitNuclei
from monai_vstain.utils import Interval

MARGIN_PX = 48
"""A block is split into nuclei with this much around it, so that one on its border is seen whole."""
_BILINEAR_QUARTERS = np.outer([1, 2, 1], [1, 2, 1]).astype(np.float32)


class LabelFinder:
    """Labels the nuclei whose centres lie in a block, so that each nucleus of a slide belongs to exactly one.

    Args:
        split: from maps to labels.
        oversample: the maps are enlarged by this first.
        shape: the slide's, on the model's grid.
        mask: nuclei whose centres lie outside it are dropped, whether or not their tile was run.
    """

    def __init__(self, split: SplitNuclei, oversample: int, shape: tuple[int, int], mask: TissueMask) -> None:
        self.split, self.oversample, self.shape, self.mask = split, oversample, shape, mask

    def __call__(self, block: Window, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Labels from 1 on the enlarged grid, and the (row, column) of their array's corner on that grid."""
        wide = block.with_halo(MARGIN_PX, 1, self.shape)
        if self.oversample > 1:
            coarse, maps = maps, np.empty((len(maps), *np.multiply(wide.size, self.oversample)), np.float32)
            for plane, enlarged in zip(coarse, maps, strict=True):
                cv2.resize(plane, enlarged.shape[::-1], enlarged)
        labels = self.split(maps)
        centres = (shapes_of(labels)[:, :2] / self.oversample).astype(int)
        tissue = self.mask.covers(wide.location, wide.size)
        offsets = centres + wide.location - block.location
        kept = np.r_[False, ((offsets >= 0) & (offsets < block.size)).all(axis=1) & tissue[*centres.T]]
        return (np.cumsum(kept, dtype=np.int32) * kept).take(labels), np.multiply(wide.location, self.oversample)


class LabelSink:
    """Collects the nuclei that reach into ``region``.

    Attributes:
        labels: on the enlarged grid.
        probability: of nucleus, on the model's grid; zero over skipped glass.
    """

    def __init__(self, region: Window, finder: LabelFinder) -> None:
        self.region, self.finder, self._count, self._on_grid = region.enlarged(finder.oversample), finder, 0, region
        self.labels, self.probability = np.zeros(self.region.size, np.int32), np.zeros(region.size, np.float32)

    def has(self, block: Window) -> bool:
        return False

    def put(self, block: Window, output: np.ndarray | None) -> None:
        if output is None:
            return
        labels, scale = self.finder(block, output)[0], self.finder.oversample
        wide = block.with_halo(MARGIN_PX, 1, self.finder.shape)
        both = wide.overlap(self._on_grid)
        if min(both.size) > 0:
            part = labels[both.enlarged(scale).within(wide.enlarged(scale))]
            np.copyto(self.labels[both.enlarged(scale).within(self.region)], part + self._count, where=part > 0)
            self.probability[both.within(self._on_grid)] = output[0][both.within(wide)]
        self._count += int(labels.max())


def _outlines(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Each nucleus's closed outline, (N, 2) as (x, y) from the array's corner, with no needless points.

    It runs through the middles of the pixels' outer edges, as marching squares do.
    """
    for number, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        inside = labels[rows, columns] == number
        half_pixels = np.zeros((2 * inside.shape[0] + 1, 2 * inside.shape[1] + 1), np.uint8)
        half_pixels[1::2, 1::2] = inside
        covered = cv2.filter2D(half_pixels, -1, _BILINEAR_QUARTERS, borderType=cv2.BORDER_CONSTANT) >= 2
        corner = 2 * columns.start, 2 * rows.start
        lines, _ = cv2.findContours(covered.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=corner)
        line = max(lines, key=cv2.contourArea)[::-1, 0]
        yield np.concatenate([line, line[:1]]) / 2


class NucleiSink:
    """Streams a whole slide's nuclei into an open writer, which it checkpoints every ``checkpoint_s`` seconds.

    For a virtual stain, ``p_real`` gives each nucleus's probability from a window, its labels and its map of nucleus.
    """

    def __init__(
        self,
        writer: NucleiWriter,
        finder: LabelFinder,
        checkpoint_s: float = 10.0,
        p_real: Callable[[Window, np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.p_real = p_real
        self.writer, self.finder, self._checkpoints = writer, finder, Interval(checkpoint_s)
        self._pixel = np.divide(writer.frame.size, finder.shape) / finder.oversample  # In pixels of the input file.

    def has(self, block: Window) -> bool:
        return block.location in self.writer.done

    def put(self, block: Window, output: np.ndarray | None) -> None:
        if output is None:
            return
        labels, corner = self.finder(block, output)
        shapes = shapes_of(labels, self._pixel * self.writer.unit)
        corner = corner + self.writer.frame.location / self._pixel
        shapes[:, :2] += corner * self._pixel * self.writer.unit
        if self.p_real:
            wide = block.with_halo(MARGIN_PX, 1, self.finder.shape)
            shapes = np.column_stack([shapes, self.p_real(wide, labels, output[0])])
        offset, pixel = corner[::-1].copy(), self._pixel[::-1].copy()
        outlines = ((line + offset) * pixel for line in _outlines(labels))
        self.writer.add(block.location, shapes, outlines)
        if self._checkpoints.has_passed():
            self.writer.checkpoint()
