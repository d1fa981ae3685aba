"""CUT's contrastive loss."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from monai.utils import LossReduction
from torch import nn

from monai_vstain.losses.base import PerImageLoss, check_images


class PatchNCELoss(PerImageLoss):
    """Each place in a generated image must resemble the same place in its source more than other places there.

    It takes the feature maps of any encoder. It holds a projection head for each, so give its ``parameters()`` to
    an optimiser. Places are drawn from torch's random state.

    Args:
        channels: the width of each feature map.
        width: of the heads.
        places: compared in each map; all of a smaller one.
        temperature: divides the cosine similarities.
        reduction: over the batch.

    Example:
        >>> maps = [torch.rand(2, 8, 16, 16)]
        >>> PatchNCELoss([8], width=16, reduction="none")(maps, maps).shape
        torch.Size([2])
    """

    def __init__(
        self,
        channels: Sequence[int],
        width: int = 256,
        places: int = 256,
        temperature: float = 0.07,
        reduction: LossReduction | str = "mean",
    ) -> None:
        super().__init__(reduction)
        if not channels or min(width, places - 1, temperature) <= 0:
            raise ValueError(f"need channels, and positive width, places - 1 and temperature; got {width}, {places}.")
        self.places, self.temperature = places, temperature
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(count, width), nn.ReLU(), nn.Linear(width, width)) for count in channels
        )

    def forward(self, generated: Sequence[torch.Tensor], source: Sequence[torch.Tensor]) -> torch.Tensor:
        """Score two lists of (B, C, H, W) maps. No gradient reaches ``source``."""
        if not len(generated) == len(source) == len(self.heads):
            raise ValueError(f"expected {len(self.heads)} maps of each image, got {len(generated)} and {len(source)}.")
        losses = []
        for head, ours, theirs in zip(self.heads, generated, source, strict=True):
            check_images(ours, theirs)
            places = torch.randperm(ours.shape[2] * ours.shape[3], device=ours.device)[: self.places]
            queries = self._project(head, ours, places)
            with torch.no_grad():
                keys = self._project(head, theirs, places)
            similarity = queries @ keys.mT / self.temperature
            losses.append(-similarity.log_softmax(dim=2).diagonal(dim1=1, dim2=2).mean(dim=1))
        return self.reduce(torch.stack(losses).mean(dim=0))

    @staticmethod
    def _project(head: nn.Module, features: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        return F.normalize(head(features.flatten(2).mT.index_select(1, places).float()), dim=2, eps=1e-7)
