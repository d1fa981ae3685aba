"""Normalising the colours of a list of slides."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from monai_vstain.data import CohortItem
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.models.normaliser import StainNormaliser, open_stained
from monai_vstain.transforms import StainProfile, StainSample, sample_stain
from monai_vstain.utils import InputError

_POOLED_PIXELS = 20_000


def _profiles(items: Sequence[CohortItem], channels: Sequence[int | str] | None) -> dict[str, StainProfile | None]:
    """By NAME, one profile for all rows that share a ``slide``. A bad row is reported when its turn comes."""
    slides: dict[str, list[CohortItem]] = {}
    for item in items:
        slides.setdefault(item.row.slide or f"/{item.name}", []).append(item)
    found: dict[str, StainProfile | None] = {}
    for members in slides.values():
        samples: list[StainSample] = []
        for item in members:
            with suppress(InputError, OSError), open_stained(item.paths, channels=channels) as slide:
                samples.append(sample_stain(slide, most=_POOLED_PIXELS) if members[1:] else sample_stain(slide))
        found |= dict.fromkeys((item.name for item in members), StainProfile.fit(samples) if samples else None)
    return found


class CohortNormaliser(CohortRunner):
    """Writes ``NAME.normalised.ome.tif`` for each input.

    Args:
        dataset: from :func:`monai_vstain.data.list_inputs`.
        output_dir: where results go.
        reference: the slide whose colours all take; by default the median of the inputs.
        method: ``reinhard`` or ``macenko``.
        device: where the colours are mapped.
        output_ext: as for a stain.
        shared: ``compression``, and the arguments of :class:`CohortRunner`.
    """

    def __init__(
        self,
        dataset: Sequence[CohortItem],
        output_dir: Path | str,
        reference: Path | str | None = None,
        method: str = "reinhard",
        device: torch.device | str = "cpu",
        output_ext: str = ".ome.tif",
        **shared: Any,
    ) -> None:
        pooled = [item for item in dataset if item.row.slide or not reference]
        if not reference and len(dataset) < 2:
            raise InputError("--reference is missing; give the slide whose colours this one should take.")
        self._profiles = _profiles(pooled, shared.get("channels"))
        if reference:
            with open_stained(reference) as slide:
                profile = StainProfile.of(slide)
        elif distinct := {id(one): one for one in self._profiles.values() if one}:
            profile = StainProfile.median(list(distinct.values()))
        else:
            raise InputError("--input: holds no readable slide with both haematoxylin and eosin; give H&E slides.")
        names = f".normalised{output_ext}", "{}.normalised.csv"
        super().__init__(StainNormaliser(profile, method, device), dataset, output_dir, *names, **shared)

    def options(self, item: CohortItem) -> dict[str, Any]:
        return {"profile": self._profiles.get(item.name)}
