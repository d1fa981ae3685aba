import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_vstain.data.levels import GlassLevel, fit_preparation
from monai_vstain.transforms import PrepareLabelFree, with_channels
from tests.helpers import discs


@pytest.mark.parametrize(("invert", "expected"), [(False, [0, 0.25, 1]), (True, [1, 0.75, 0])])
def test_contrast_and_inversion(invert, expected):
    prepared = PrepareLabelFree([100], [500], invert)(np.array([[[0, 200, 900]]], np.float32))
    assert prepared.tolist() == [[expected]] * 3


def test_denoising_is_scipys_median():
    image = np.random.default_rng(0).random((1, 9, 7), np.float32)
    expected = ndimage.median_filter(image[0], 3, mode="nearest")
    assert np.array_equal(PrepareLabelFree([0], [1], denoise=True)(image)[0], expected)


def test_dark_glass_turns_white_and_dark_nuclei_stay():
    image = np.full((1, 40, 60), 0.6, np.float32)
    image[:, :, 40:] = image[:, 10:16, 10:16] = 0.02
    prepared = PrepareLabelFree([0], [1], glass=[0.2, 0.1])(image)[0]
    assert prepared[:, 41:].min() == 1
    assert np.allclose(prepared[:, :40], image[0, :, :40])


def test_grain_does_not_keep_dark_glass_from_turning_white():
    image = np.random.default_rng(0).normal(0.06, 0.09, (1, 64, 64)).astype(np.float32)
    assert PrepareLabelFree([0], [1], glass=[0.12, 0.1])(image).mean() > 0.98


def test_two_channels_gain_their_grey():
    assert with_channels(torch.tensor([0.25, 0.75]).view(2, 1, 1), 3).flatten().tolist() == [0.25, 0.75, 0.5]


def test_nuclei_as_dark_as_the_glass_are_not_taken_for_it():
    nuclei = discs((96, 192), [(48, 48)], 14) > 0
    image = np.where(nuclei | (np.arange(192) >= 128), 0.02, 0.6).astype(np.float32)[None]
    prepared = fit_preparation(image[None], GlassLevel(0.02, 0.1), False, ("background",))(image)[0].numpy()
    assert prepared[nuclei].max() < 0.1
    assert prepared[:, 130:].min() > 0.99
