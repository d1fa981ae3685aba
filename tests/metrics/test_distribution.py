import numpy as np
import pytest
import torch
from monai.metrics import FIDMetric
from sklearn.metrics.pairwise import polynomial_kernel

from monai_vstain.metrics import FrechetDistanceMetric, KernelDistanceMetric, PatchDistanceMetric, sample_patches
from tests.helpers import stain


def features(rows, seed, width=6):
    random = np.random.default_rng(seed)
    return torch.from_numpy(random.normal(seed, 1, (rows, width)) @ random.normal(0, 1, (width, width)))


@pytest.mark.parametrize("rows", [50, 4])
def test_fid_agrees_with_monai(rows):
    a, b = features(rows, 0), features(rows + 1, 1)
    assert FrechetDistanceMetric()(a, b).item() == pytest.approx(FIDMetric()(a, b).item(), rel=1e-5)


def test_fid_in_one_dimension_is_the_squared_differences_of_mean_and_deviation():
    a, b = torch.tensor([[-1.0], [0], [1]]), torch.tensor([[-1.0], [2], [5]])
    assert FrechetDistanceMetric()(a, b).item() == pytest.approx(2**2 + (3 - 1) ** 2)


def test_kid_agrees_with_scikit_learns_kernel():
    a, b = features(20, 0), features(30, 1)
    within = [polynomial_kernel(x)[~np.eye(len(x), dtype=bool)].mean() for x in (a, b)]
    assert KernelDistanceMetric()(a, b).item() == pytest.approx(sum(within) - 2 * polynomial_kernel(a, b).mean())


def test_kid_is_unbiased_and_sees_a_change_of_spread():
    draws = torch.randn(200, 2, 10, 4, generator=torch.Generator().manual_seed(0))
    same, wider = (np.mean([KernelDistanceMetric()(a * k, b) for a, b in draws]) for k in (1, 2))
    assert abs(same) < 0.1
    assert wider > 3


@pytest.mark.parametrize("metric", [FrechetDistanceMetric(), KernelDistanceMetric()])
def test_one_row_or_other_features_are_refused(metric):
    for other in (features(1, 0), features(5, 0, width=3)):
        with pytest.raises(ValueError, match="two or more rows of the same features"):
            metric(features(5, 1), other)


def test_patch_distance_sees_colour_and_texture():
    ours, real = (torch.from_numpy(np.stack([stain((64, 64), n) for n in range(k, k + 24)])) for k in (0, 50))
    shuffled = ours.flatten(2)[..., torch.randperm(64 * 64)].view_as(ours)
    same, *changed = (PatchDistanceMetric()(*map(sample_patches, (x, real))) for x in (ours, ours.flip(1), shuffled))
    assert min(changed) > 2.5 * same
