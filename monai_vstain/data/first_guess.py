"""Bringing a label-free image's grey as near to a stain's as can be told without pairs.

An unpaired generator is held to that grey, so whatever is right in it need not be invented.
"""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F

from monai_vstain.data.levels import smooth_grey
from monai_vstain.transforms import PrepareLabelFree
from monai_vstain.utils.filters import gaussian_blur

_SPOT_PX = 6
_CLEAR_LEAD = 1.12
_MOST_BLOOM_PX = 3
_GAP_GREY, _MOST_GAPS = 230, 0.4


def _spottiness(greys: np.ndarray) -> float:
    """How much of (N, H, W) ``greys`` is dark spots of about a nucleus's size: hollows that curve up every way."""
    dy, dx = np.gradient(gaussian_blur(greys, _SPOT_PX), axis=(1, 2))
    (yy, xy), xx = np.gradient(dy, axis=(1, 2)), np.gradient(dx, axis=2)
    least_curvature, inner = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy), slice(_SPOT_PX + 1, -_SPOT_PX - 1)
    return float(least_curvature[:, inner, inner].clip(0).mean() / (greys.std() + 1e-9))


def _texture(grey: torch.Tensor) -> torch.Tensor:
    """Quantiles of fixed random filters at the scale of cells, on (N, 1, H, W) of any contrast."""
    filters = torch.randn(48, 1, 5, 5, generator=torch.Generator().manual_seed(0))
    filters = filters - filters.mean(dim=(2, 3), keepdim=True)
    responses = (F.conv2d(F.avg_pool2d(grey, step), filters, stride=3).transpose(0, 1).flatten(1) for step in (2, 4))
    return torch.stack([(x / (x.std() + 1e-9)).quantile(torch.linspace(0.01, 0.99, 99), dim=1) for x in responses])


def _with_histogram(grey: torch.Tensor, of: torch.Tensor) -> torch.Tensor:
    ranks = np.linspace(0, 1, 65)
    before, after = (np.quantile(x[..., ::4, ::4], ranks) for x in (grey, of))
    return torch.from_numpy(np.interp(grey.numpy(), before, after)).float()


def fit_first_guess(prepare: PrepareLabelFree, scaled: torch.Tensor, stains: torch.Tensor) -> PrepareLabelFree:
    """``prepare`` with the nuclear channel and the bloom that make its grey most like that of the stains.

    A channel is the nuclear one if it shows round spots clearly better than the mean of all does.

    Args:
        prepare: without bloom. A nuclear channel that it names is kept.
        scaled: (N, C, H, W) patches of label-free tissue.
        stains: (N, 3, H, W) patches of real stains, in [0, 1].
    """
    nuclear, prepared = prepare.nuclear, prepare(scaled).numpy()
    each = [_spottiness(prepared[:, channel]) for channel in range(scaled.shape[1])]
    if nuclear is None and max(each) > _CLEAR_LEAD * _spottiness(prepared.mean(axis=1)):
        nuclear = int(np.argmax(each))
    # Where the scan is mostly dark, what glows is the cells themselves, and widening the gaps would shrink them.
    if not prepare.invert or (smooth_grey(prepared) > _GAP_GREY).mean() > _MOST_GAPS:
        return prepare.changed(nuclear=nuclear)
    real = stains.mean(dim=1, keepdim=True)
    wanted = _texture(real)

    def distance(candidate: PrepareLabelFree) -> float:
        grey = candidate(scaled).mean(dim=1, keepdim=True)
        return float((_texture(_with_histogram(grey, real)) - wanted).abs().mean())

    distances = [distance(prepare.changed(nuclear=nuclear, bloom_px=bloom)) for bloom in range(_MOST_BLOOM_PX + 1)]
    clear = distances[0] > _CLEAR_LEAD * min(distances)
    return prepare.changed(nuclear=nuclear, bloom_px=int(np.argmin(distances)) if clear else 0)
