"""Applying a config's ``augmentation`` to a patch, so that the result follows from the patch's seed alone.

It must keep the patch's shape. What it gets as ``image`` and ``label``:

- ``registain``, ``ecut``: the input at zero mean and unit spread; the stain in [0, 1], which is unrelated in ``ecut``.
- ``nuclei``: RGB in [0, 1], cut at a random angle and zoom; the maps, and then the mask of labelled pixels.
- ``msr``: the simulated input in [0, 1]; the finest truth, up to 8 times as large.
- ``stepff``: each source in turn, with the same random draws; the class.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable
from monai.utils import convert_to_tensor

from monai_vstain.transforms import RandFlipTurnd
from monai_vstain.utils import InputError

Augmentation = Callable[[Any], Any] | None
"""A MONAI dictionary transform, or None to leave patches as they are cut."""

FLIPS_AND_TURNS = RandFlipTurnd(("image", "label"))


def draw_seed(random: np.random.Generator) -> int:
    return int(random.integers(2**31))


def augment(augmentation: Augmentation, seed: int, **patch: torch.Tensor) -> dict[str, torch.Tensor]:
    """``patch`` after ``augmentation``, as plain tensors of the same shapes and types."""
    if augmentation is None:
        return patch
    if isinstance(augmentation, Randomizable):
        augmentation.set_random_state(seed)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            changed = augmentation({key: values.clone() for key, values in patch.items()})  # Some work in place.
        result = {key: convert_to_tensor(changed[key], old.dtype, old.device) for key, old in patch.items()}
    except Exception as error:
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        raise InputError(
            f"augmentation: fails on a patch ({type(error).__name__}: {' '.join(str(error).split())[:200]}); "
            f"give a dictionary transform whose keys are among {', '.join(patch)}."
        ) from None
    if wrong := [key for key in patch if result[key].shape != patch[key].shape]:
        raise InputError(f"augmentation: changes the shape of a patch's {wrong[0]}; keep it, and use --patch_size.")
    return result
