import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import find_contours, regionprops

from monai_vstain.analysis.morphometry import shapes_of
from monai_vstain.inferers.nuclei_sinks import _outlines

NOISE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(90, 110)), 2.5)
LABELS = ndimage.label(ndimage.binary_fill_holes(NOISE > 0.05))[0]


def area(line):
    return abs(np.sum(line[:-1, 0] * line[1:, 1] - line[1:, 0] * line[:-1, 1])) / 2


def test_outlines_are_those_of_marching_squares():
    lines = list(_outlines(LABELS))
    assert len(lines) == LABELS.max() > 10
    for number, line in enumerate(lines, 1):
        (expected,) = find_contours(np.pad(np.equal(LABELS, number), 1), 0.5, fully_connected="high")
        assert set(map(tuple, line)) <= set(map(tuple, expected[:, ::-1] - 0.5))
        assert area(line) == area(expected)


def test_shapes_are_scikit_images_on_oblong_pixels():
    for shape, region in zip(shapes_of(LABELS, (0.5, 2)), regionprops(LABELS, spacing=(0.5, 2)), strict=True):
        centre = np.add(region.centroid, (0.25, 1))
        assert shape == pytest.approx(
            [*centre, region.area, region.axis_major_length, region.axis_minor_length], abs=1e-6
        )
    assert shapes_of(LABELS * 0).shape == (0, 5)
