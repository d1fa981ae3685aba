"""Training patches for super-resolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ignite.engine import Events

from monai_vstain.data.patches import TissuePatches
from monai_vstain.data.scans import ScanPair, as_tensor, input_and_targets
from monai_vstain.networks import SCALES, match_colours
from monai_vstain.slides import ArraySlide, Slide
from monai_vstain.transforms import RandStainJitter
from monai_vstain.transforms.degradation import RandScanDegradation
from monai_vstain.utils import rank_and_world


def flatness(image: torch.Tensor) -> float:
    """The paper's measure of a (3, H, W) crop's detail: the larger of its rows' and columns' mean deviation."""
    return max(float(image.std(dim=axis, correction=0).mean()) for axis in (1, 2))


class FlatnessCurriculum:
    """Asks for ever more detail in a patch as training goes. It is also a handler, which tells it the budget.

    Args:
        rise: the threshold on :func:`flatness` grows by this,
        times: so many times over a whole run,
        most: up to this.
        tries: after so many flat patches, the last one passes.
    """

    def __init__(self, rise: float = 0.01, times: int = 24, most: float = 0.15, tries: int = 50) -> None:
        self.rise, self.times, self.most, self.tries = rise, times, most, tries
        self._patches, self._time_spent = math.inf, torch.zeros(()).share_memory_()  # The loader's workers read it.

    def attach(self, engine: Any) -> None:
        self._patches = (engine.max_steps or math.inf) * engine.loader.batch_size * rank_and_world()[1]
        if engine.max_minutes:
            engine.add_event_handler(Events.STARTED | Events.ITERATION_COMPLETED, self._follow)

    def _follow(self, engine: Any) -> None:
        self._time_spent.fill_(engine.state.elapsed / 60 / engine.max_minutes)

    def threshold(self, index: int) -> float:
        """For the patch of that index."""
        return min(self.most, self.rise * int(self.times * max(index / self._patches, float(self._time_spent))))


class ScanPatches(TissuePatches):
    """An endless dataset of ``image``, (3, P, P) in [0, 1], with ``x2``, ``x4`` and ``x8``, flipped and turned.

    ``known`` says which of those three the scan is fine enough for; the others are zero. A real ``input`` is cut as it
    is, and its targets take its colours. Otherwise the input is simulated after every random change.

    Args:
        scans: where patches come from.
        patch_size: P.
        degradation: simulates the input; by default bicubic halvings alone do.
        jitter: changes the stain.
        warp: the share of patches cut at any angle and zoom. Rows with ``regions`` have none.
        zoom: the most that such a patch is enlarged or reduced by.
        curriculum: rejects flat patches.
        options: the other arguments of :class:`TissuePatches`.
    """

    pairs: Sequence[ScanPair]

    def __init__(
        self,
        scans: Sequence[ScanPair],
        patch_size: int = 32,
        degradation: RandScanDegradation | None = None,
        jitter: RandStainJitter | None = None,
        warp: float = 0.0,
        zoom: float = 1.25,
        curriculum: FlatnessCurriculum | None = None,
        **options: Any,
    ) -> None:
        super().__init__(scans, patch_size, **options)
        self.degradation, self.jitter, self.warp, self.zoom, self.curriculum = (
            degradation,
            jitter,
            warp,
            zoom,
            curriculum,
        )
        # A coarser scan covers more area with its pixels, but teaches fewer scales.
        weights = [scan.scale for scan in scans]
        self._area = {kind: np.cumsum(np.diff(area, prepend=0) * weights) for kind, area in self._area.items()}

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        random = np.random.default_rng([self.seed, index])
        least, tries = (self.curriculum.threshold(index), self.curriculum.tries) if self.curriculum else (0, 0)
        for _ in range(tries + 1):
            image, targets = self._draw(random)
            if not least or flatness(image) >= least:
                break
        absent = [torch.zeros(3, *[self.patch_size * scale] * 2) for scale in SCALES[len(targets) :]]
        labels = {f"x{scale}": label for scale, label in zip(SCALES, targets + absent, strict=True)}
        return {"image": image, **labels, "known": torch.arange(len(SCALES)) < len(targets)}

    def _draw(self, random: np.random.Generator) -> tuple[torch.Tensor, list[torch.Tensor]]:
        chosen, corner, size = self._place(random)
        scan, slides = self.pairs[chosen], self._slides(chosen)
        turns, mirror = int(random.integers(4)), random.integers(2)

        def cut(slide: Slide, scale: int, offset: np.ndarray | int = 0) -> torch.Tensor:
            start = np.minimum(corner * scale + offset, slide.shape - size * scale)
            pixels = slide.read(start.tolist(), (size * scale).tolist())
            pixels = np.pad(pixels, [(0, 0), *((0, (self.patch_size - side) * scale) for side in size)], "symmetric")
            return as_tensor(np.rot90(pixels[:, ::-1] if mirror else pixels, turns, axes=(1, 2)))

        if scan.real:
            image = cut(slides[1], 1)
            high = match_colours(cut(slides[0], scan.scale)[None], image[None])[0]
            return image, input_and_targets(high, scan.scale)[1]
        if scan.allowed is None and random.random() < self.warp:
            high = self._warped(slides[0], (corner + size / 2 + random.random(2)) * scan.scale, scan.scale, random)
        else:
            high = cut(slides[0], scan.scale, random.integers(scan.scale, size=2))
        for transform in filter(None, (self.jitter, self.degradation)):
            transform.set_random_state(int(random.integers(2**32)))
        return input_and_targets(self.jitter(high) if self.jitter else high, scan.scale, self.degradation)

    def _warped(self, slide: Slide, centre: np.ndarray, scale: int, random: np.random.Generator) -> torch.Tensor:
        """A patch around ``centre`` at a random angle, mirror and zoom; the image is mirrored out where it ends."""
        side, angle = self.patch_size * scale, random.uniform(0, 2 * math.pi)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        axes = turn * (1, random.choice([-1, 1])) * self.zoom ** random.uniform(-1, 1) * side / 2
        reach = np.abs(axes[0]).sum() + 1
        start, end = np.clip([np.floor(centre - reach), np.ceil(centre + reach)], 0, slide.shape).astype(int)
        window, half = as_tensor(slide.read(start.tolist(), (end - start).tolist())), (end - start) / 2
        to_window = np.column_stack([axes, centre - start - half]) / half[:, None]
        grid = F.affine_grid(torch.tensor(to_window[None, [1, 0]]).float(), [1, 3, side, side], align_corners=False)
        return F.grid_sample(window[None], grid, padding_mode="reflection", align_corners=False)[0]

    def _slides(self, index: int) -> Sequence[Slide]:
        """A scan's slides: from memory, if it is small and there is room."""
        scan = self.pairs[index]
        needed = sum(math.prod(slide.shape) * slide.channels * slide.dtype.itemsize for slide in scan.slides)
        if index not in self._cache and needed <= min(self._room, 256 << 20):
            self._cache[index], self._room = [np.ascontiguousarray(s.read()) for s in scan.slides], self._room - needed
            scan.close()
        if index in self._cache:
            return [ArraySlide(pixels) for pixels in self._cache[index]]
        self._hold(scan)
        return scan.slides
