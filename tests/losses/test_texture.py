import pytest
import torch
import torch.nn.functional as F

from monai_vstain.losses import GridLoss, SharpnessLoss, StructureFloorLoss

NOISE = torch.rand(1, 3, 257, 257, generator=torch.Generator().manual_seed(0))


def test_a_grid_is_a_repeating_pattern_or_blocks_but_not_grain():
    pattern = NOISE[..., :4, :4].repeat(1, 1, 64, 64)
    blocks = F.interpolate(NOISE[..., :64, :64], scale_factor=4.0)
    assert GridLoss()(NOISE) < 0.02
    assert min(GridLoss()(pattern), GridLoss()(blocks)) > 0.15


def test_sharpness_asks_for_as_much_grain_but_not_the_same():
    blurred = F.avg_pool2d(NOISE, 5, 1, 2, count_include_pad=False)
    assert SharpnessLoss()(NOISE.flip(2), NOISE) < 0.03
    assert SharpnessLoss()(torch.zeros_like(NOISE), NOISE) == pytest.approx(1 / 3, abs=0.01)
    assert SharpnessLoss()(blurred, NOISE, torch.zeros(1, 1, 257, 257)) == 0


def test_a_shared_slope_does_not_pass_for_shared_detail():
    slope = torch.linspace(0, 8, 257)
    a, b = NOISE + slope, NOISE.flip(2) + slope
    assert StructureFloorLoss(0.9)(a, b) == 0
    assert StructureFloorLoss(0.9, surround=21)(a, b) > 0.3
