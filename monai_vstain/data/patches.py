"""Training patches that follow from the seed and their index alone."""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch.utils.data import Dataset

from monai_vstain.data.augmenting import FLIPS_AND_TURNS, Augmentation, augment, draw_seed
from monai_vstain.data.pairs import Pair
from monai_vstain.data.sections import Section
from monai_vstain.slides.window import Window
from monai_vstain.transforms import ScaleChannels, Target, unit_range
from monai_vstain.utils import InputError

_OPEN_PAIRS, _UPLOAD_PX = 8, 2048


class TissuePatches(Dataset):
    """An endless dataset of square patches. A subclass says what an item holds.

    Args:
        pairs: where patches come from, each in proportion to its tissue.
        patch_size: lowered to the median image's shorter side. Smaller images are mirrored out to it.
        anywhere: the share of patches drawn without regard to tissue, so that the network learns glass too.
        seed: with the index, fixes a patch.
        cache_mb: small pairs stay decoded in memory up to this total.
        augmentation: of an item's ``image`` and ``label``.
    """

    def __init__(
        self,
        pairs: Sequence[Section],
        patch_size: int = 256,
        anywhere: float = 0.1,
        seed: int = 0,
        cache_mb: int = 2048,
        augmentation: Augmentation = FLIPS_AND_TURNS,
    ) -> None:
        self.pairs, self.anywhere, self.seed, self.augmentation = pairs, anywhere, seed, augmentation
        self.patch_size = min(patch_size, int(np.median([min(pair.input.shape) for pair in pairs])))
        usable = [self._usable(pair) for pair in pairs]
        self._cells: dict[str | int, list[np.ndarray]] = {}
        self._area: dict[str | int, np.ndarray] = {}
        self._add_kind("anywhere", usable)
        self._add_kind("tissue", [cells & pair.mask.cells for cells, pair in zip(usable, pairs, strict=True)])
        if not self._area["tissue"][-1]:
            raise InputError(f"no {self.patch_size} px patch of tissue fits in the regions; lower --patch_size.")
        self._room = cache_mb << 20
        self._cache: dict[int, list[np.ndarray]] = {}
        self._open: deque[Section] = deque()

    def _add_kind(self, kind: str | int, cells: Sequence[np.ndarray]) -> None:
        """A kind of place to draw patches at, with its cells in each section."""
        self._cells[kind] = [np.flatnonzero(each).astype(np.int32) for each in cells]
        areas = (len(c) * math.prod(p.mask.cell_px) for c, p in zip(self._cells[kind], self.pairs, strict=True))
        self._area[kind] = np.cumsum(list(areas))

    def _draw_kind(self, random: np.random.Generator) -> str | int:
        return "anywhere" if random.random() < self.anywhere else "tissue"

    def _usable(self, pair: Section) -> np.ndarray:
        """The cells that a patch may be centred in."""
        if pair.allowed is None:
            return np.ones_like(pair.mask.cells)
        reach = [2 * math.ceil(self.patch_size / 2 / cell) + 1 for cell in pair.mask.cell_px]
        return ndimage.minimum_filter(pair.allowed.cells, reach, mode="nearest")

    def __len__(self) -> int:
        return sys.maxsize

    def _place(self, random: np.random.Generator) -> tuple[int, np.ndarray, np.ndarray]:
        """The index of a section, and the corner and size of a patch in it."""
        kind = self._draw_kind(random)
        chosen = int(np.searchsorted(self._area[kind], random.random() * self._area[kind][-1], side="right"))
        pair, size = self.pairs[chosen], np.minimum(self.patch_size, self.pairs[chosen].input.shape)
        for _ in range(20):  # Drawing again, and not just clipping, keeps patches from piling up along the edges.
            cell = np.unravel_index(random.choice(self._cells[kind][chosen]), pair.mask.cells.shape)
            wanted = ((cell + random.random(2)) * pair.mask.cell_px - size / 2).astype(int)
            corner = np.clip(wanted, 0, pair.input.shape - size)
            if (corner == wanted).all():
                break
        return chosen, corner, size

    def _mirrored_out(self, pixels: np.ndarray) -> np.ndarray:
        missing = [(0, max(self.patch_size - side, 0)) for side in pixels.shape[1:]]
        return np.pad(pixels, [(0, 0), *missing], "symmetric")

    def _hold(self, pair: Section) -> None:
        """Note that a section is being read, and close the one that was opened longest ago."""
        if not any(pair is other for other in self._open):
            self._open.append(pair)
            if len(self._open) > _OPEN_PAIRS:
                self._open.popleft().close()

    def _read(self, index: int, corner: np.ndarray, size: np.ndarray) -> list[np.ndarray]:
        pair = self.pairs[index]
        needed = math.prod(pair.input.shape) * sum(s.channels * s.dtype.itemsize for s in pair.slides)
        if index not in self._cache and needed <= min(self._room, 256 << 20):
            self._cache[index] = [slide.read() for slide in pair.slides]
            self._room -= needed
            pair.close()
        if index in self._cache:
            window = np.s_[:, corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]
            return [pixels[window] for pixels in self._cache[index]]
        self._hold(pair)
        return [slide.read(corner.tolist(), size.tolist()) for slide in pair.slides]


class ScaledPatches(TissuePatches):
    """Patches as a network takes them, in float32. They are the same whether cut on the host or on a device.

    Args:
        pairs: where patches come from.
        scalings: of each section's first slide. Any other slide, and all if there are none, is a stain.
        patch_size: their side.
        options: the other arguments of :class:`TissuePatches`.
    """

    def __init__(
        self, pairs: Sequence[Section], scalings: Sequence[ScaleChannels], patch_size: int = 256, **options: Any
    ) -> None:
        super().__init__(pairs, patch_size, **options)
        self.scalings = scalings
        self._resident: list[list[torch.Tensor]] = []

    def _scaled(self, chosen: int, parts: Sequence[np.ndarray]) -> list[torch.Tensor]:
        scaled = [self.scalings[chosen](parts[0])] if self.scalings else []
        return scaled + [torch.from_numpy(unit_range(stain)) for stain in parts[len(scaled) :]]

    def resident_bytes(self) -> int:
        """What :meth:`keep_on` takes."""
        slides = (slide for pair in self.pairs for slide in pair.slides)
        return sum(4 * s.channels * math.prod(max(side, self.patch_size) for side in s.shape) for s in slides)

    def keep_on(self, device: torch.device) -> None:
        """Put every section on ``device``, and from now on cut and augment patches there."""
        self._resident = []
        for index, pair in enumerate(self.pairs):
            shape = np.maximum(pair.input.shape, self.patch_size).tolist()
            self._resident.append([torch.empty(slide.channels, *shape, device=device) for slide in pair.slides])
            for block in Window(0, 0, *pair.input.shape).split(_UPLOAD_PX):  # The host holds one block at a time.
                parts = self._scaled(index, [slide.read(block.location, block.size) for slide in pair.slides])
                for whole, part in zip(self._resident[-1], parts, strict=True):
                    whole[:, *block.slices] = part.to(device)
            if shape != list(pair.input.shape):
                rows, columns = (
                    np.pad(range(n), (0, m - n), "symmetric") for n, m in zip(pair.input.shape, shape, strict=True)
                )
                self._resident[-1] = [whole[:, rows][:, :, columns] for whole in self._resident[-1]]
            pair.close()

    def sample(self, random: np.random.Generator) -> list[torch.Tensor]:
        """One patch of each slide of a section."""
        return self._cut(*self._place(random))

    def _cut(self, chosen: int, corner: np.ndarray, size: np.ndarray) -> list[torch.Tensor]:
        if not self._resident:
            return self._scaled(chosen, [self._mirrored_out(pixels) for pixels in self._read(chosen, corner, size)])
        rows, columns = (slice(start, start + self.patch_size) for start in corner)
        return [part[:, rows, columns] for part in self._resident[chosen]]


class PairedPatches(ScaledPatches):
    """An endless dataset of ``{"image": (C, P, P) scaled, "label": (channels of all targets, P, P) in [0, 1]}``.

    With several targets, ``known`` is (targets, 1, 1): 1 for each that the patch's row has, and 0 for one whose
    channels in ``label`` are empty.

    Args:
        pairs: where patches come from.
        scalings: of each one's input.
        patch_size: their side.
        targets: of the training set; by default a lone brightfield stain.
        scarce: the share of patches that are drawn where a rare marker shows, if there is one.
        options: the other arguments of :class:`TissuePatches`.
    """

    pairs: Sequence[Pair]

    def __init__(
        self,
        pairs: Sequence[Pair],
        scalings: Sequence[ScaleChannels],
        patch_size: int = 256,
        targets: Sequence[Target] = (Target(),),
        scarce: float = 0.4,
        **options: Any,
    ) -> None:
        super().__init__(pairs, scalings, patch_size, **options)
        self.targets, self.scarce = {target.name: target for target in targets}, scarce
        channels = sorted({channel for pair in pairs for channel in pair.scarce})
        for channel in channels:
            self._add_kind(channel, [self._usable(pair) & pair.scarce.get(channel, False) for pair in pairs])
        self._rare = [channel for channel in channels if self._area[channel][-1]]

    def _draw_kind(self, random: np.random.Generator) -> str | int:
        if self._rare and random.random() < self.scarce:
            return self._rare[random.integers(len(self._rare))]
        return super()._draw_kind(random)

    def _scaled(self, chosen: int, parts: Sequence[np.ndarray]) -> list[torch.Tensor]:
        reals = zip(self.pairs[chosen].reals, parts[1:], strict=True)
        return [self.scalings[chosen](parts[0]), *(torch.from_numpy(self.targets[n].to_unit(x)) for n, x in reals)]

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        random = np.random.default_rng([self.seed, index])
        chosen, corner, size = self._place(random)
        image, *parts = self._cut(chosen, corner, size)
        reals = dict(zip(self.pairs[chosen].reals, parts, strict=True))
        labels = [
            reals[n] if n in reals else image.new_zeros(t.channels, *image.shape[1:]) for n, t in self.targets.items()
        ]
        patch = augment(self.augmentation, draw_seed(random), image=image, label=torch.cat(labels))
        if len(labels) > 1:
            patch["known"] = image.new_tensor([name in reals for name in self.targets])[:, None, None]
        return patch


class UnpairedPatches(ScaledPatches):
    """Like :class:`PairedPatches`, but each ``label`` comes from anywhere in ``stains``.

    Args:
        inputs: the label-free slides.
        scalings: of each of those.
        stains: the real stains, at the same pixel size.
        options: the other arguments of :class:`TissuePatches`.
    """

    def __init__(
        self, inputs: Sequence[Section], scalings: Sequence[ScaleChannels], stains: Sequence[Section], **options: Any
    ) -> None:
        super().__init__(inputs, scalings, **options)
        self.stains = ScaledPatches(stains, (), **options)
        self.patch_size = self.stains.patch_size = min(self.patch_size, self.stains.patch_size)

    def resident_bytes(self) -> int:
        return super().resident_bytes() + self.stains.resident_bytes()

    def keep_on(self, device: torch.device) -> None:
        super().keep_on(device)
        self.stains.keep_on(device)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        random = np.random.default_rng([self.seed, index])
        (image,), (label,) = self.sample(random), self.stains.sample(random)
        return augment(self.augmentation, draw_seed(random), image=image, label=label)
