"""Turning the slide engine's probability maps into nuclei."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from contourpy import contour_generator
from scipy import ndimage

from monai_vstain.analysis.morphometry import shapes_of
from monai_vstain.inferers.nuclei_files import NucleiWriter
from monai_vstain.slides import TissueMask
from monai_vstain.slides.window import Window
from monai_vstain.transforms import SplitNuclei
from monai_vstain.utils import Interval

MARGIN_PX = 48
"""A block is split into nuclei with this much around it, so that one on its border is seen whole."""


class LabelFinder:
    """Labels the nuclei whose centres lie in a block, so that each nucleus of a slide belongs to exactly one.

    Args:
        split: from maps to labels.
        oversample: the maps are enlarged by this first.
        shape: the slide's, on the model's grid.
        mask: nuclei on glass are dropped, whether or not their tile was run.
    """

    def __init__(self, split: SplitNuclei, oversample: int, shape: tuple[int, int], mask: TissueMask) -> None:
        self.split, self.oversample, self.shape, self.mask = split, oversample, shape, mask

    def __call__(self, block: Window, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Labels from 1 on the enlarged grid, and the (row, column) of their array's corner on that grid."""
        wide = block.with_halo(MARGIN_PX, 1, self.shape)
        if self.oversample > 1:
            maps = F.interpolate(torch.from_numpy(maps)[None], scale_factor=float(self.oversample), mode="bilinear")[
                0
            ].numpy()
        labels = self.split(maps)
        centres = (shapes_of(labels)[:, :2] / self.oversample).astype(int)
        alpha = np.broadcast_to(self.mask.alpha(wide.location, wide.size), wide.size)
        offsets = centres + wide.location - block.location
        kept = np.r_[False, ((offsets >= 0) & (offsets < block.size)).all(axis=1) & (alpha[*centres.T] > 0)]
        return (np.cumsum(kept, dtype=np.int32) * kept)[labels], np.multiply(wide.location, self.oversample)


class LabelSink:
    """Collects the nuclei that reach into ``region`` as ``labels``, on the enlarged grid."""

    def __init__(self, region: Window, finder: LabelFinder) -> None:
        self.region, self.finder, self._count = Window(*(edge * finder.oversample for edge in region)), finder, 0
        self.labels = np.zeros(self.region.size, np.int32)

    def has(self, block: Window) -> bool:
        return False

    def put(self, block: Window, output: np.ndarray | None) -> None:
        if output is None:
            return
        labels, corner = self.finder(block, output)
        held = Window(*corner, *(corner + labels.shape))
        both = Window(*np.maximum(held[:2], self.region[:2]), *np.minimum(held[2:], self.region[2:]))
        if min(both.size) > 0:
            part = labels[both.within(held)]
            np.copyto(self.labels[both.within(self.region)], part + self._count, where=part > 0)
        self._count += int(labels.max())


def _outlines(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Each nucleus's closed outline, (N, 2) as (x, y) from the array's corner, with no needless points."""
    padded = np.pad(labels, 1)
    for number, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        inside = padded[rows.start : rows.stop + 2, columns.start : columns.stop + 2] == number
        line = max(map(np.asarray, contour_generator(z=inside, line_type="Separate").lines(0.5)), key=len)
        steps = np.diff(line, axis=0)
        corners = np.concatenate([[True], (steps[1:] != steps[:-1]).any(axis=1), [True]])
        yield line[corners] + (columns.start - 0.5, rows.start - 0.5)


class NucleiSink:
    """Streams a whole slide's nuclei into an open writer, which it checkpoints every ``checkpoint_s`` seconds."""

    def __init__(self, writer: NucleiWriter, finder: LabelFinder, checkpoint_s: float = 10.0) -> None:
        self.writer, self.finder, self._checkpoints = writer, finder, Interval(checkpoint_s)
        self._pixel = np.divide(writer.shape, finder.shape) / finder.oversample  # In pixels of the input file.

    def has(self, block: Window) -> bool:
        return block.location in self.writer.done

    def put(self, block: Window, output: np.ndarray | None) -> None:
        if output is None:
            return
        labels, corner = self.finder(block, output)
        shapes = shapes_of(labels, self._pixel * self.writer.unit)
        shapes[:, :2] += corner * self._pixel * self.writer.unit
        outlines = ((line + corner[::-1]) * self._pixel[::-1] for line in _outlines(labels))
        self.writer.add(block.location, shapes, outlines)
        if self._checkpoints.has_passed():
            self.writer.checkpoint()
