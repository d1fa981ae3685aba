"""What makes a discriminator take an image for real."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

_TOLERANCE, _MOST_DOUBLINGS = 0.02, 4


class Attribution(NamedTuple):
    """``values``, (H, W), share out ``difference``: the image's summed patch scores less those of mid-grey."""

    values: np.ndarray
    difference: float


def integrated_gradients(discriminator: nn.Module, image: np.ndarray, steps: int = 50) -> Attribution:
    """Of a (3, H, W) image in [0, 1], summed over channels. Positive pixels speak for a real stain.

    Args:
        discriminator: returns a list whose last item is its map of scores.
        image: a stain, real or generated.
        steps: of the Gauss-Legendre rule along the straight path from mid-grey. They double, up to four times,
            while the values miss the difference by over 2%.

    Example:
        >>> from monai_vstain.networks import PatchCritic
        >>> integrated_gradients(PatchCritic(), np.ones((3, 16, 16), np.float32))[0].shape
        (16, 16)
    """
    from captum.attr import IntegratedGradients

    offset = torch.tensor(image, device=next(discriminator.parameters()).device)[None] - 0.5

    def score(progress: torch.Tensor) -> torch.Tensor:
        # The cube crowds the steps near mid-grey, where instance norm changes the score most. The path is the same.
        return discriminator(0.5 + progress**3 * offset)[-1].flatten(1).sum(dim=1)

    end = torch.ones_like(offset)
    with torch.no_grad():
        difference = float(score(end) - score(0 * end))
    for doublings in range(_MOST_DOUBLINGS + 1):
        with torch.enable_grad():
            values = IntegratedGradients(score).attribute(end, 0.0, n_steps=steps << doublings, internal_batch_size=2)
        if abs(float(values.detach().sum()) - difference) <= _TOLERANCE * abs(difference):
            break
    return Attribution(values[0].sum(dim=0).detach().float().cpu().numpy(), difference)
