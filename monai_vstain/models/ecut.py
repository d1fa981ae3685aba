"""A staining model that learned without pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.models.facts import StainFacts
from monai_vstain.models.registain import StainModel
from monai_vstain.models.stained import StainedSlide
from monai_vstain.networks import ToneMap, freeze
from monai_vstain.slides import Slide, TissueMask
from monai_vstain.transforms import PrepareLabelFree, ScaleChannels

_RIM_PX = 16  # A multiple of the generators' strides.


@dataclass(kw_only=True)
class EcutFacts(StainFacts, bundle="ecut"):
    """Of a model that stains, and learned from two independent lists."""

    method: str
    preparation: dict[str, Any]
    thresholds: list[float]
    tone_map: list[list[float]]
    discriminator: dict[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(PrepareLabelFree(**self.preparation).low) != len(self.channel_names) or len(self.thresholds) != 2:
            raise ValueError("its preparation or thresholds have the wrong size")

    def channel_definitions(self) -> dict[str, list[str]]:
        return {"image": [f"prepared channel {n}" for n in range(max(3, len(self.channel_names)))]}


class Prepared(nn.Module):
    """``network`` behind the preparation of its input, so that the slide engine gives both their halo."""

    def __init__(self, prepare: PrepareLabelFree, network: Any) -> None:
        super().__init__()
        self.prepare, self.network = prepare, network
        self.reach, self.stride = prepare.reach + network.reach, network.stride

    def forward(self, scaled: torch.Tensor) -> torch.Tensor:
        """The image is extended first: a generator takes its own zero padding for tissue, and draws a line there."""
        extended = F.pad(scaled, [_RIM_PX] * 4, "replicate")
        return self.unpadded(extended)[..., _RIM_PX:-_RIM_PX, _RIM_PX:-_RIM_PX]

    def unpadded(self, scaled: torch.Tensor) -> torch.Tensor:
        """For the trust map's probes, whose cost a rim would multiply."""
        return self.network(self.prepare(scaled).contiguous(memory_format=torch.channels_last))


class EcutModel(StainModel, bundle="ecut"):
    """A :class:`StainModel` that prepares its input as in training: dark nuclei on white glass."""

    facts: EcutFacts

    @cached_property
    def prepare(self) -> PrepareLabelFree:
        """From a scaled input to what ``network`` takes."""
        return PrepareLabelFree(**self.facts.preparation)

    def _behind_preparation(self, network: nn.Module) -> nn.Module:
        return Prepared(self.prepare, network)

    @cached_property
    def frozen(self) -> nn.Module:
        return Prepared(self.prepare, freeze(self.network))

    def stain(self, on_grid: Slide, mask: TissueMask, scale: ScaleChannels | None = None) -> StainedSlide:
        """As for any stain. Where glass is on the nuclei's side, its removal follows the slide's own level."""
        stained, ramp = super().stain(on_grid, mask, scale), self.prepare.glass
        if not ramp or ramp[1] > ramp[0] or mask.glass is None:
            return stained
        plain = self.prepare.changed(glass=None, nuclear=None)
        level = float(plain(stained.scale(mask.glass[:, None, None])).mean())
        rise = max(level + ramp[0] - 2 * ramp[1], 0)  # The ramp ends one of its own widths above the glass.
        followed = self.prepare.changed(glass=[grey + rise for grey in ramp])
        return stained.through(Prepared(followed, cast(Prepared, self.frozen).network))

    def prepared(self, stained: StainedSlide, location: Sequence[int], size: Sequence[int]) -> np.ndarray:
        """What the generator sees of a region of what :meth:`stain` gave: (C, rows, columns) in [0, 1]."""
        scaled = stained.scale(stained.source.read(location, size))
        return cast(Prepared, stained.network).prepare(scaled).clamp_min(0).numpy()

    def tone_mapped(self, stained: StainedSlide) -> StainedSlide:
        """The trivial baseline: the input's grey, matched to the real stains' histogram."""
        return stained.through(Prepared(cast(Prepared, stained.network).prepare, ToneMap(self.facts.tone_map)))
