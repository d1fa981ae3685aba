"""A slide as tiles on the viewer's one grid.

That grid, the frame, is the first slide's full-size pixels. At zoom ``z`` a frame pixel is ``2 ** z`` tile pixels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from monai_vstain.registration.affine import Box, move, scale_of, scaling, translation
from monai_vstain.registration.deformation import Deformation
from monai_vstain.registration.warping import inside, read_through
from monai_vstain.slides import ResampledSlide, Slide, in_srgb
from monai_vstain.viewer.display import Display, Levels
from monai_vstain.viewer.reduced import block_means
from monai_vstain.viewer.verdicts import Verdict

TILE_PX = 256
is_abandoned: ContextVar[Callable[[], bool]] = ContextVar("is_abandoned", default=bool)
"""Tells whether no one waits any longer for the tile that this thread is making."""


class Abandoned(Exception):
    """Ends the work on such a tile."""


def tile_box(zoom: int, x: int, y: int) -> Box:
    """What a tile covers, in frame pixels."""
    side = TILE_PX / 2.0**zoom
    return Box(x * side, y * side, side, side)


def _read_scaled(slide: Slide, step: np.ndarray, top: int, left: int) -> np.ndarray | None:
    """A tile of ``slide`` reduced by (rows, columns) ``step``, cut off at its edge; None beyond that."""
    level = slide.level_for(step.min())
    factor = max(1, round(step[0] / slide.downsample(level)))
    if np.abs(slide.shape / step - np.divide(slide.shape, factor * slide.downsample(level))).max() > 0.5:
        rows, columns = np.maximum(np.rint(slide.shape / step), 1).astype(int).tolist()
        slide, level, factor = ResampledSlide(slide, (rows, columns)), 0, 1
    corner = top * factor, left * factor
    size = np.minimum(np.subtract(slide.levels[level], corner), TILE_PX * factor)
    return block_means(slide.read(corner, size.tolist(), level), factor) if size.min() > 0 else None


class Pane:
    """One stored slide.

    Args:
        slide: with levels enough that any tile is quick to read.
        to_frame: 3 x 3, from its (x, y) to the frame's.
        name: its caption.
        deformation: what corrects ``to_frame``.

    Attributes:
        origin: the model that generated it; None for a scan.
        on_demand: whether its tiles are slow, since they are generated when asked for.
        least_zoom, native_zoom: it has tiles from the one to the other.
        has_overview: whether the tiles of ``least_zoom`` are few enough to show all of it.
        scan_up_to: up to this zoom, a generated pane shows the scan itself.
        aligned: whether nothing speaks against its place on the frame.
        verdict: on a generated slide.
    """

    on_demand, has_overview, aligned = False, True, True
    verdict: Verdict | None = None
    scan_up_to: int | None = None

    def __init__(
        self, slide: Slide, to_frame: np.ndarray, name: str = "", deformation: Deformation | None = None
    ) -> None:
        slide = in_srgb(slide)
        self.slide, self.to_frame, self.display = slide, to_frame, Display(slide)
        self.name, self.deformation = name, deformation
        self.origin = slide.provenance.get("model", "unknown") if slide.provenance.get("synthetic") == "true" else None
        self.box = Box(0, 0, slide.shape[1], slide.shape[0]).moved(to_frame)
        if deformation:
            self.box = self.box.grown(float(np.abs(deformation.shifts).max()))
        self.native_zoom = math.ceil(-math.log2(scale_of(to_frame)) - 0.05)
        self.least_zoom = min(self.native_zoom, math.floor(math.log2(TILE_PX / max(self.box[2:]))))

    @property
    def is_real_stain(self) -> bool:
        return self.slide.rgb and not self.origin

    def place(self, points: np.ndarray) -> np.ndarray:
        """Where (N, 2) points (x, y) of the slide lie on the frame."""
        moved = move(self.to_frame, points)
        return self.deformation.restore(moved) if self.deformation else moved

    def describe(self) -> dict[str, Any]:
        """What the page needs to know."""
        return {
            "name": self.name,
            "origin": self.origin,
            "onDemand": self.on_demand,
            "hasOverview": self.has_overview,
            "scanUpTo": self.scan_up_to,
            "box": [float(value) for value in self.box],
            "leastZoom": self.least_zoom,
            "nativeZoom": self.native_zoom,
            "channels": self.display.channels,
            "rgb": self.slide.rgb,
            "integers": self.slide.dtype.kind != "f",
            "aligned": self.aligned,
            "verdict": self.verdict and self.verdict._asdict(),
        }

    def tile(self, zoom: int, x: int, y: int, levels: Sequence[Levels] | None = None) -> np.ndarray | None:
        """(rows, columns, 3) uint8, of ``TILE_PX`` a side or less at the slide's edge; None where it has none."""
        if not self.least_zoom <= zoom <= self.native_zoom or 0 in tile_box(zoom, x, y).within(self.box)[2:]:
            return None
        pixels = self._read(zoom, y * TILE_PX, x * TILE_PX)
        return None if pixels is None else self.display(pixels, levels)

    def _read(self, zoom: int, top: int, left: int) -> np.ndarray | None:
        to_slide = np.linalg.inv(scaling(2.0**zoom, 2.0**zoom) @ self.to_frame)
        steps = np.diag(to_slide)
        if not self.deformation and (to_slide == np.diag(steps)).all() and steps.min() > 0:
            return _read_scaled(self.slide, steps[1::-1], top, left)
        to_slide, size = to_slide @ translation(left, top), (TILE_PX, TILE_PX)
        on_frame = scaling(2.0**-zoom) @ translation(left, top)
        shifts = self.deformation.on_grid(on_frame, size) if self.deformation else None
        covered = inside(to_slide, size, self.slide.shape, shifts)
        pixels = np.where(covered, read_through(self.slide, to_slide, size, shifts=shifts), self.slide.fill)
        return (pixels if self.slide.dtype.kind == "f" else np.rint(pixels)).astype(self.slide.dtype)
