import numpy as np
import pytest
from scipy import ndimage
from skimage.morphology import disk

from monai_vstain.utils.filters import box_blur, closed, dilated, gaussian_blur, opened

SHAPES = [(40, 31), (3, 5), (1, 1)]


@pytest.mark.parametrize("shape", SHAPES)
def test_blurs_equal_scipys(shape):
    planes = np.random.default_rng(0).random((*shape, 2)).transpose(2, 0, 1)
    np.testing.assert_allclose(gaussian_blur(planes, 1.5), ndimage.gaussian_filter(planes, (0, 1.5, 1.5)), atol=1e-5)
    for side in (4, 9):
        np.testing.assert_allclose(box_blur(planes, side), ndimage.uniform_filter(planes, (0, side, side)), atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_morphology_equals_scipys(shape):
    mask = (gaussian_blur(np.random.default_rng(0).random(shape), 2) > 0.5).T
    np.testing.assert_array_equal(dilated(mask, 5), ndimage.maximum_filter(mask, 5))
    np.testing.assert_array_equal(opened(mask, disk(2)), ndimage.grey_opening(mask, footprint=disk(2)))
    np.testing.assert_array_equal(closed(mask, 3), ndimage.grey_closing(mask, 3))
