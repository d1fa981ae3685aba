import numpy as np
import pytest
import torch
import torch.nn.functional as F

from monai_vstain.data.first_guess import fit_first_guess
from monai_vstain.transforms import PrepareLabelFree
from tests.helpers import texture


def patches(sigma, level, seed):
    """Simulated spots, or with a wide ``sigma`` sheets."""
    drawn = np.stack([texture((64, 64), sigma, seed + n) for n in range(48)])[:, None]
    return torch.sigmoid(6 * (torch.from_numpy(drawn) - level))


@pytest.mark.parametrize("channel", [0, 1])
def test_the_channel_with_spots_like_nuclei_is_found(channel):
    stains = (0.9 - 0.6 * patches(2.5, 1, 0)).repeat(1, 3, 1, 1)
    inputs = torch.cat([patches(2.5, 1, 100), 2 * patches(14, 0.5, 200)], dim=1).roll(channel, 1)
    assert fit_first_guess(PrepareLabelFree([0, 0], [2, 2], True), inputs, stains).nuclear == channel


@pytest.mark.parametrize("bloom", [0, 2])
def test_gaps_that_scattered_light_has_narrowed_are_widened_again(bloom):
    gaps = stains = 0.4 + 0.5 * patches(4, 0, 0)
    glowing = F.max_pool2d(1 - gaps, 2 * bloom + 1, 1, bloom)
    fitted = fit_first_guess(PrepareLabelFree([0], [1], True), glowing, stains.repeat(1, 3, 1, 1))
    assert fitted.nuclear is None
    assert bloom / 2 <= fitted.bloom_px <= bloom
