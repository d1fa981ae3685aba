"""Training patches that follow from the seed and their index alone."""

from __future__ import annotations

import itertools
import math
import sys
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy import ndimage
from torch.utils.data import DataLoader, Dataset

from monai_vstain.data.pairs import Pair
from monai_vstain.transforms import ScaleChannels, unit_range
from monai_vstain.utils import InputError, rank_and_world

_OPEN_PAIRS = 8


class PairedPatches(Dataset):
    """An endless dataset of ``{"image": (C, P, P) scaled, "label": (3, P, P) in [0, 1]}``, flipped and turned.

    Args:
        pairs: where patches come from, each in proportion to its tissue.
        scalings: of each pair's input.
        patch_size: P, lowered to the median image's shorter side. Smaller images are mirrored out to it.
        anywhere: the share of patches drawn without regard to tissue, so that the network learns glass too.
        seed: with the index, fixes a patch.
        cache_mb: small pairs stay decoded in memory up to this total.
    """

    def __init__(
        self,
        pairs: Sequence[Pair],
        scalings: Sequence[ScaleChannels],
        patch_size: int = 256,
        anywhere: float = 0.1,
        seed: int = 0,
        cache_mb: int = 2048,
    ) -> None:
        self.pairs, self.scalings, self.anywhere, self.seed = pairs, scalings, anywhere, seed
        self.patch_size = min(patch_size, int(np.median([min(pair.input.shape) for pair in pairs])))
        usable = [self._usable(pair) for pair in pairs]
        self._cells = {
            "anywhere": [np.flatnonzero(cells).astype(np.int32) for cells in usable],
            "tissue": [np.flatnonzero(c & p.mask.cells).astype(np.int32) for c, p in zip(usable, pairs, strict=True)],
        }
        self._area = {
            kind: np.cumsum([len(c) * math.prod(p.mask.cell_px) for c, p in zip(cells, pairs, strict=True)])
            for kind, cells in self._cells.items()
        }
        if not self._area["tissue"][-1]:
            raise InputError(f"no {self.patch_size} px patch of tissue fits in the regions; lower --patch_size.")
        self._room = cache_mb << 20
        self._cache: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._open: deque[Pair] = deque()

    def _usable(self, pair: Pair) -> np.ndarray:
        """The cells that a patch may be centred in."""
        if pair.allowed is None:
            return np.ones_like(pair.mask.cells)
        reach = [2 * math.ceil(self.patch_size / 2 / cell) + 1 for cell in pair.mask.cell_px]
        return ndimage.minimum_filter(pair.allowed.cells, reach, mode="nearest")

    def __len__(self) -> int:
        return sys.maxsize

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        random = np.random.default_rng([self.seed, index])
        kind = "anywhere" if random.random() < self.anywhere else "tissue"
        chosen = int(np.searchsorted(self._area[kind], random.random() * self._area[kind][-1], side="right"))
        pair, size = self.pairs[chosen], np.minimum(self.patch_size, self.pairs[chosen].input.shape)
        for _ in range(20):  # Drawing again, and not just clipping, keeps patches from piling up along the edges.
            cell = np.unravel_index(random.choice(self._cells[kind][chosen]), pair.mask.cells.shape)
            wanted = ((cell + random.random(2)) * pair.mask.cell_px - size / 2).astype(int)
            corner = np.clip(wanted, 0, pair.input.shape - size)
            if (corner == wanted).all():
                break
        image, label = self._read(chosen, corner, size)
        turns, mirror = int(random.integers(4)), random.integers(2)

        def arrange(pixels: np.ndarray) -> np.ndarray:
            pixels = np.pad(pixels, [(0, 0), *((0, self.patch_size - side) for side in size)], "symmetric")
            return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if mirror else pixels, turns, axes=(1, 2)))

        return {"image": self.scalings[chosen](arrange(image)), "label": torch.from_numpy(unit_range(arrange(label)))}

    def _read(self, index: int, corner: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pair = self.pairs[index]
        needed = math.prod(pair.input.shape) * sum(s.channels * s.dtype.itemsize for s in (pair.input, pair.target))
        if index not in self._cache and needed <= min(self._room, 256 << 20):
            self._cache[index] = pair.input.read(), pair.target.read()
            self._room -= needed
            pair.close()
        if index in self._cache:
            window = np.s_[:, corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]
            return self._cache[index][0][window], self._cache[index][1][window]
        if not any(pair is other for other in self._open):
            self._open.append(pair)
            if len(self._open) > _OPEN_PAIRS:
                self._open.popleft().close()
        return pair.input.read(corner.tolist(), size.tolist()), pair.target.read(corner.tolist(), size.tolist())


class StepLoader:
    """Endless batches, each fixed by its step and the process's rank, whatever the number of workers.

    Iterating again goes on where the last iteration stopped, as an engine does at each epoch.
    """

    def __init__(self, dataset: Dataset, batch_size: int, num_workers: int = 0) -> None:
        self.dataset, self.batch_size, self.num_workers = dataset, batch_size, num_workers
        self.seek(0)

    def seek(self, step: int) -> None:
        """Make the batch of ``step`` the next one."""
        self._batches = self._from(step)

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        return self._batches

    def _from(self, step: int) -> Iterator[dict[str, torch.Tensor]]:
        rank, world = rank_and_world()
        starts = itertools.count((step * world + rank) * self.batch_size, world * self.batch_size)
        batches = (list(range(start, start + self.batch_size)) for start in starts)
        # With its own generator, starting the loader leaves torch's global random state alone.
        yield from DataLoader(
            self.dataset, batch_sampler=batches, num_workers=self.num_workers, generator=torch.Generator()
        )
