import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from numpy.lib.stride_tricks import sliding_window_view

from monai_vstain.losses import (
    BerHuLoss,
    FeatureMatchingLoss,
    FlowSmoothnessLoss,
    LocalNCCLoss,
    LocalStructureLoss,
    TotalVariationLoss,
)

COMPARING = [BerHuLoss, LocalNCCLoss, LocalStructureLoss]


def images(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def test_berhu_is_linear_then_quadratic():
    target = torch.tensor([0.0, 1.0]).view(1, 1, 1, 2)  # Its deviation is 0.5, so the threshold is 0.1.
    loss = BerHuLoss()(target + torch.tensor([0.05, -0.3]), target)
    assert loss.item() == pytest.approx((0.05 + (0.09 + 0.01) / 0.2) / 2)


def test_total_variation_sums_over_channels():
    image = torch.tensor([[0.0, 1.0], [0.5, 0.5]]).expand(1, 3, 2, 2)
    assert TotalVariationLoss()(image).item() == pytest.approx(3 * (0.5 + 0.5))


def test_a_checkerboard_flow_is_rough_and_a_shift_is_free():
    board = torch.from_numpy(np.indices((6, 6)).sum(axis=0) % 2 * 2.0).expand(1, 2, 6, 6)
    assert FlowSmoothnessLoss(reduction="none")(torch.cat([board, board * 0 + 5])).tolist() == [4, 0]


@pytest.mark.parametrize("window", [20, 7])
def test_ncc_is_the_mean_of_pearson_correlations(window):
    a, b = images(1, 2, 24, 26), images(1, 2, 24, 26, seed=1)
    b = a + b
    windows = (sliding_window_view(x.numpy(), (window, window), axis=(2, 3)).reshape(-1, window**2) for x in (a, b))
    expected = np.mean([np.corrcoef(x, y)[0, 1] for x, y in zip(*windows, strict=True)])
    assert LocalNCCLoss(window)(a, b).item() == pytest.approx(1 - expected, abs=1e-5)


def test_ncc_is_signed_and_not_fooled_by_shared_colour():
    pink = torch.tensor([0.9, 0.5, 0.7]).view(1, 3, 1, 1)
    a, b = (pink + 0.1 * images(1, 3, 64, 64, seed=seed) for seed in (0, 1))
    assert LocalNCCLoss()(a, b).item() == pytest.approx(1, abs=0.05)
    assert LocalNCCLoss(pooled=True)(a, b) < 0.1
    assert LocalNCCLoss()(a, 1 - a).item() == pytest.approx(2, abs=1e-3)
    assert LocalNCCLoss(squared=True)(a, 1 - a).item() == pytest.approx(0, abs=1e-3)


def test_structure_follows_its_formula():
    a, b = images(1, 1, 8, 8), images(1, 1, 8, 8, seed=1)
    (var_a, cov), (_, var_b) = np.cov(a.ravel(), b.ravel(), ddof=0)
    assert LocalStructureLoss()(a, b).item() == pytest.approx(1 - (2 * cov + 9e-4) / (var_a + var_b + 9e-4), abs=1e-5)


def test_feature_matching_averages_layers_and_spares_the_target():
    pred, target = torch.zeros(1, 4, requires_grad=True), torch.ones(1, 4, requires_grad=True)
    loss = FeatureMatchingLoss()([pred, torch.zeros(1, 100)], [target, torch.full((1, 100), 3.0)])
    loss.backward()
    assert (loss.item(), target.grad) == (2, None)


@pytest.mark.parametrize("loss", COMPARING)
def test_masked_pixels_do_not_count(loss):
    target, mask = images(1, 3, 64, 128), torch.zeros(1, 1, 64, 128)
    pred = target.clone()
    pred[..., 96:], mask[..., :64] = 0, 1
    assert loss()(pred, target) > 0.1
    assert loss()(pred, target, mask).item() == pytest.approx(0, abs=1e-4)
    assert loss()(pred, target, mask * 0).item() == 0


@pytest.mark.parametrize("loss", COMPARING)
def test_shapes_must_match(loss):
    with pytest.raises(ValueError, match="one shape"):
        loss()(torch.zeros(1, 3, 32, 32), torch.zeros(1, 1, 32, 32))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("level", "ripple"), [(0, 0), (1, 0), (0.95, 1e-6)])
@pytest.mark.parametrize("loss", [*COMPARING, TotalVariationLoss, FlowSmoothnessLoss])
def test_flat_batches_give_finite_values_and_gradients(loss, level, ripple, dtype):
    pred, target = ((level + ripple * (2 * images(2, 3, 32, 32, seed=seed) - 1)).to(dtype) for seed in (0, 1))
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        value = loss()(pred.requires_grad_(), *[target] * (loss in COMPARING))
    value.backward()
    assert -1e-3 <= value <= 2
    assert pred.grad.abs().max() < 1


def test_a_loss_works_in_a_strangers_config():
    loss = ConfigParser({"loss": {"_target_": "monai_vstain.losses.BerHuLoss", "reduction": "sum"}}).get_parsed_content(
        "loss"
    )
    assert loss(torch.full((3, 1, 2, 2), 0.005), torch.zeros(3, 1, 2, 2)).item() == pytest.approx(0.015)
