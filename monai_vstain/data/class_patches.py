"""A classifier's training patches, which follow from the seed and their index alone."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from monai_vstain.data.tiles import Case
from monai_vstain.transforms import unit_range

_GAIN = 0.1


class _Pool:
    """The tiles that one network learns from, with the chance of each."""

    def __init__(self, cases: Sequence[Case], balance: bool) -> None:
        self.tiles = [(case, index) for case in cases for index in range(len(case.tiles))]
        keys = [(case.row.group.casefold() or case.row.where, int(case.labels[n])) for case, n in self.tiles]
        weights, sizes, labels = np.ones(len(keys)), Counter(keys), [label for _, label in keys]
        if balance:
            weights = np.array([sizes[key] ** -0.5 for key in keys])
            weights /= np.bincount(labels, weights)[labels]
        self._bounds = np.cumsum(weights)

    def draw(self, random: np.random.Generator) -> tuple[Case, int]:
        return self.tiles[np.searchsorted(self._bounds, random.random() * self._bounds[-1])]


class ClassPatches(Dataset):
    """An endless dataset with one patch per fold, flipped at random. Arms of the same images see the same patch.

    An item has (folds, C, P, P) pixels for each source, ``features`` (folds, F) and ``label`` (folds,). Real H&E that
    only its own arm uses is drawn apart, with ``real_label``, since not every row need have it.

    Args:
        folds: for each, the cases to learn from.
        stored: from a case to its tiles' records, as ``TileCache`` keeps them.
        sources: those of the full model.
        real_apart: also draw real H&E.
        patch_size: P, cut from anywhere in the stored tile; by default all of it.
        turns: also turn by right angles.
        jitter: a random MONAI transform of each (3, P, P) H&E in [0, 1]. With it, label-free gain varies by a tenth.
        balance: draw every class equally often, and within it each patient by the root of their number of tiles.
        seed: with the index, fixes a patch.
    """

    def __init__(
        self,
        folds: Sequence[Sequence[Case]],
        stored: Callable[[Case], np.ndarray],
        sources: Sequence[str],
        real_apart: bool = False,
        patch_size: int | None = None,
        turns: bool = False,
        jitter: Any = None,
        balance: bool = False,
        seed: int = 0,
    ) -> None:
        self.stored, self.sources, self.patch_size = stored, sources, patch_size
        self.turns, self.jitter, self.seed = turns, jitter, seed
        self._pools = [_Pool(cases, balance) for cases in folds]
        with_real = [[case for case in cases if "real" in case.sources] for cases in folds if real_apart]
        self._real_pools = [_Pool(cases, balance) for cases in with_real]

    def __len__(self) -> int:
        return sys.maxsize

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        random = np.random.default_rng([self.seed, index])
        item = self._draw(self._pools, self.sources, random)
        if self._real_pools:
            real = self._draw(self._real_pools, ["real"], random)
            item |= {"real": real["real"], "real_label": real["label"]}
        return item

    def _draw(self, pools: Sequence[_Pool], sources: Sequence[str], random: Any) -> dict[str, torch.Tensor]:
        patches = [self._cut(*pool.draw(random), sources, random) for pool in pools]
        return {key: torch.stack([patch[key] for patch in patches]) for key in patches[0]}

    def _cut(self, case: Case, index: int, sources: Sequence[str], random: Any) -> Mapping[str, torch.Tensor]:
        record = self.stored(case)[index]
        side = record[sources[0]].shape[-1]
        size = min(self.patch_size or side, side)
        top, left = random.integers(side - size + 1, size=2)
        down, across = random.choice([-1, 1], 2)
        transposed = self.turns and random.random() < 0.5
        patch = {"features": torch.tensor(record["features"].tolist()), "label": torch.tensor(case.labels[index])}
        for source in sources:
            pixels = record[source][:, top : top + size, left : left + size][:, ::down, ::across]
            values = torch.from_numpy(unit_range(pixels.swapaxes(1, 2) if transposed else pixels))
            if self.jitter is not None and source == "label_free":
                values *= torch.from_numpy(np.exp(random.normal(0, _GAIN, (len(values), 1, 1))))
            elif self.jitter is not None:
                self.jitter.set_random_state(int(random.integers(2**31)))
                values = self.jitter(values)
            patch[source] = values
        return patch
