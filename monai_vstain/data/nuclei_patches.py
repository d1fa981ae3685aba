"""Training patches of nuclei that follow from the seed and their index alone."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.data import Dataset

from monai_vstain.data.labelled import LabelledField
from monai_vstain.transforms import instance_maps


class NucleiPatches(Dataset):
    """An endless dataset with one patch per fold: at any angle, mirrored and rescaled, on the model's pixel grid.

    An item has ``image`` (folds, 3, P, P) in [-1, 1], ``label`` (folds, 3, P, P) from ``instance_maps``, and
    ``mask`` (folds, 1, P, P), which is 1 where the labels are complete.

    Args:
        folds: for each, the fields to cut from.
        mpp: the model's pixel size; None for the images' own pixels.
        patch_size: P.
        jitter: a random MONAI transform of each (3, P, P) image in [0, 1].
        zoom: sizes vary by up to this factor, either way.
        seed: with the index, fixes a patch.
    """

    def __init__(
        self,
        folds: Sequence[Sequence[LabelledField]],
        mpp: float | None,
        patch_size: int = 224,
        jitter: Any = None,
        zoom: float = 1.3,
        seed: int = 0,
    ) -> None:
        self.folds, self.mpp, self.patch_size, self.jitter, self.zoom, self.seed = (
            folds,
            mpp,
            patch_size,
            jitter,
            zoom,
            seed,
        )
        self._stacks = {id(field): self._stack(field) for fields in folds for field in fields}
        areas = [np.array([field.usable.sum() / self._step(field) for field in fields]) for fields in folds]
        self._chances = [area / area.sum() for area in areas]

    def _step(self, field: LabelledField) -> float:
        """File pixels per model pixel."""
        return self.mpp / float(np.mean(field.image.mpp)) if self.mpp and field.image.mpp else 1.0

    @staticmethod
    def _stack(field: LabelledField) -> np.ndarray:
        maps = np.concatenate([instance_maps(field.labels), field.usable[None]])
        return np.concatenate([field.image.read(), np.rint(maps * 255).astype(np.uint8)])

    def __len__(self) -> int:
        return sys.maxsize

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        random = np.random.default_rng([self.seed, index])
        chosen = [fields[random.choice(len(fields), p=p)] for fields, p in zip(self.folds, self._chances, strict=True)]
        image, label, mask = torch.stack([self._cut(field, random) for field in chosen]).split([3, 3, 1], dim=1)
        if self.jitter is not None:
            self.jitter.set_random_state(int(random.integers(2**31)))
            image = torch.stack([self.jitter(patch) for patch in image])
        return {"image": image * 2 - 1, "label": label, "mask": mask}

    def _cut(self, field: LabelledField, random: np.random.Generator) -> torch.Tensor:
        stack, shape = self._stacks[id(field)], np.array(field.labels.shape)
        side = self.patch_size * self._step(field) * self.zoom ** random.uniform(-1, 1)
        for _ in range(100):
            centre = np.minimum(shape / 2, side / 4)
            centre = random.uniform(centre, shape - centre)
            if field.usable[tuple(centre.astype(int))]:
                break
        start, stop = (np.clip(centre + sign * side, 0, shape).astype(int) for sign in (-0.85, 0.85))
        crop = torch.from_numpy(stack[:, start[0] : stop[0], start[1] : stop[1]]).float()[None] / 255

        angle, squash = random.uniform(0, 2 * math.pi), 1.12 ** random.uniform(-1, 1)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        axes = turn * (squash * random.choice([-1, 1]), 1 / squash) * side
        matrix = (np.c_[axes, 2 * centre - start - stop] / (stop - start)[:, None])[::-1]
        fine = max(1, round(self._step(field)))  # Sampling finer and averaging is what keeps a reduction from aliasing.
        size = [1, 1, self.patch_size * fine, self.patch_size * fine]
        grid = F.affine_grid(torch.tensor(matrix.copy(), dtype=torch.float32)[None], size, align_corners=False)
        return F.avg_pool2d(F.grid_sample(crop, grid, padding_mode="reflection", align_corners=False), fine)[0]
