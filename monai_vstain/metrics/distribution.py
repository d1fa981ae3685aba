"""How far a set of generated images lies from a set of real ones."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from monai.metrics import Metric

_PATCH_PX, _SCALES, _DIRECTIONS, _QUANTILES = 5, 3, 64, 100


def _checked(y_pred: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    if y_pred.ndim != 2 or y_pred.shape[1:] != y.shape[1:] or min(len(y_pred), len(y)) < 2:
        raise ValueError(f"need two or more rows of the same features, got {tuple(y_pred.shape)} and {tuple(y.shape)}.")
    return y_pred.double(), y.double()


class FrechetDistanceMetric(Metric):
    """FID, from (N, D) and (M, D) features. It grows as N and M fall, so compare it only at equal counts.

    It equals MONAI's ``FIDMetric`` but takes no matrix root, which is slow and inexact with fewer rows than features.

    Example:
        >>> real = torch.rand(50, 4)
        >>> bool(FrechetDistanceMetric()(real + 1, real) > FrechetDistanceMetric()(real, real))
        True
    """

    def __call__(self, y_pred: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        sets = _checked(y_pred, y)
        # Each covariance is R^T R, and the root of their product has the singular values of R_a R_b^T.
        a, b = (torch.linalg.qr((x - x.mean(dim=0)) / math.sqrt(len(x) - 1), mode="r").R for x in sets)
        shift = (sets[0].mean(dim=0) - sets[1].mean(dim=0)).square().sum()
        return shift + a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()


class KernelDistanceMetric(Metric):
    """KID, from (N, D) and (M, D) features: the unbiased squared MMD under the kernel ``(x · y / D + 1)³``.

    Example:
        >>> real = torch.rand(50, 4)
        >>> bool(KernelDistanceMetric()(real + 1, real) > KernelDistanceMetric()(real, real))
        True
    """

    def __call__(self, y_pred: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        a, b = _checked(y_pred, y)

        def kernel(x: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
            return (x @ z.T / x.shape[1] + 1) ** 3

        within_a, within_b = (kernel(x, x).fill_diagonal_(0).sum() / (len(x) * (len(x) - 1)) for x in (a, b))
        return within_a + within_b - 2 * kernel(a, b).mean()


def sample_patches(tiles: torch.Tensor, count: int = 32) -> torch.Tensor:
    """``count`` small colour patches of each of (B, 3, H, W) tiles, at three scales, as (B * count, 3, 75).

    A patch's contrast is tripled about its mean colour, so that texture counts beside colour.
    """
    scales = []
    for level in range(_SCALES):
        patches = F.unfold(F.avg_pool2d(tiles, 2**level), _PATCH_PX, stride=max(1, 4 >> level))
        chosen = patches[..., torch.linspace(0, patches.shape[2] - 1, count).long()].mT.reshape(-1, 3, _PATCH_PX**2)
        scales.append((3 * chosen - 2 * chosen.mean(dim=2, keepdim=True)).flatten(1))
    return torch.stack(scales, dim=1)


class PatchDistanceMetric(Metric):
    """The sliced Wasserstein distance between two results of :func:`sample_patches`, in grey levels of 255.

    It needs no pretrained network, and its directions are the same at every call.

    >>> patches = sample_patches(torch.rand(1, 3, 64, 64))
    >>> PatchDistanceMetric()(patches, patches)
    tensor(0.)
    """

    def __call__(self, y_pred: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        directions = torch.randn(y.shape[2], _DIRECTIONS, generator=torch.Generator().manual_seed(0))

        def quantiles(patches: torch.Tensor) -> torch.Tensor:
            ranks = ((torch.arange(_QUANTILES) + 0.5) / _QUANTILES * len(patches)).long()
            return (patches @ F.normalize(directions, dim=0)).sort(dim=0).values[ranks]

        return 255 * (quantiles(y_pred) - quantiles(y)).abs().mean()
