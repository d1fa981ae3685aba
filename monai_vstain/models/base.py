"""What all trained models share."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import nn

from monai_vstain.inferers import SlideInferer
from monai_vstain.models.facts import Facts
from monai_vstain.networks import fold_norms
from monai_vstain.slides import ArraySlide, Slide, Source, paths_of
from monai_vstain.utils import InputError, digest_values

Channels = Sequence[int | str] | None
_T = TypeVar("_T")


class TrainedModel:
    """A network with its facts and the slide engine. A subclass names its bundle, as its facts do.

    Attributes:
        facts: the content of ``model.json``.
        network: as trained. Predictions use a frozen copy, made at the first one.
        inferer: the slide engine.
    """

    kinds: ClassVar[dict[str, type[TrainedModel]]] = {}

    def __init_subclass__(cls, bundle: str) -> None:
        TrainedModel.kinds[bundle] = cls

    def __init__(self, facts: Facts, network: nn.Module, inferer: SlideInferer | None = None) -> None:
        self.facts, self.network, self.inferer = facts, network.eval(), inferer or SlideInferer()
        self._recent: tuple[object, Any] = (None, None)

    @cached_property
    def _frozen(self) -> nn.Module:
        return fold_norms(self.network).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @cached_property
    def id(self) -> str:
        """Identifies the weights and facts."""
        weights = hashlib.sha256()
        for tensor in self.network.state_dict().values():
            weights.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest_values(weights.hexdigest(), asdict(self.facts))[:16]

    def _remembered(self, slide: Source, mpp: float | None, channels: Channels, prepare: Callable[[], _T]) -> _T:
        """``prepare()``, which masks a whole slide, unless the last call was for the same one."""
        files = () if isinstance(slide, Slide) else paths_of(slide)
        identity = [(path, path.exists() and path.stat().st_mtime_ns) for path in files] or slide
        key, recent = (identity, mpp, channels and tuple(channels)), self._recent
        if recent[0] != key:
            recent = self._recent = key, prepare()
        return recent[1]


def as_slide(array: np.ndarray | torch.Tensor) -> ArraySlide:
    return ArraySlide(array.detach().cpu().numpy() if isinstance(array, torch.Tensor) else np.asarray(array))


def require_same(output: Path, stored: str | None, wanted: str | None) -> None:
    """Refuse an existing result whose stored fingerprint is not the wanted one."""
    if wanted is None or stored != wanted:
        raise InputError(
            f"{output}: exists, and was not made from this input, model and options; "
            "pass --overwrite, or use another --output_dir."
        )
