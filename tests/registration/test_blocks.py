import numpy as np
import pytest

from monai_vstain.registration import apply_flow, estimate_flow
from monai_vstain.transforms import random_flow
from tests.helpers import stain


def test_a_known_smooth_warp_is_found_despite_another_contrast():
    moving, truth = stain((384, 384)), random_flow((384, 384), 6, np.random.default_rng(0), spacing_px=256)
    assert np.sqrt(np.square(truth).sum(axis=0).mean()) == pytest.approx(6)
    flow = estimate_flow(0.3 + 0.5 * apply_flow(moving, truth), moving)
    assert np.hypot(*(flow - truth))[32:-32, 32:-32].mean() < 0.6


def test_glass_does_not_move():
    glass = np.full((3, 100, 100), 0.9, np.float32)
    assert np.abs(estimate_flow(glass, glass)).max() == 0
