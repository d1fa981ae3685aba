import numpy as np
import pytest

from monai_vstain.registration import WarpedSlide, write_moved
from monai_vstain.registration.affine import angle_of, rotation, scaling, translation
from monai_vstain.slides import ArraySlide, open_slide
from tests.helpers import texture

PIXELS = (30000 + 5000 * np.stack([texture((600, 700), 2, seed) for seed in (0, 1)])).astype(np.uint16)


def test_a_quarter_turn_is_exact_and_what_is_missing_is_filled():
    turned = WarpedSlide(ArraySlide(PIXELS), translation(600, 0) @ rotation(90), (700, 610)).read()
    np.testing.assert_array_equal(turned[:, :, :600], np.rot90(PIXELS, -1, axes=(1, 2)))
    assert not turned[:, :, 600:].any()


@pytest.mark.parametrize("scale", [0.4, 1.1])
def test_a_region_does_not_depend_on_what_else_is_read(scale):
    moved = WarpedSlide(ArraySlide(PIXELS), translation(100, -50) @ rotation(25) @ scaling(scale), (600, 600))
    assert np.abs(moved.read((90, 100), (70, 50)) - moved.read()[:, 90:160, 100:150].astype(int)).max() <= 1


def test_reducing_does_not_alias():
    stripes = np.tile(np.array([0, 0, 255], np.uint8), (1, 300, 100))
    assert np.abs(WarpedSlide(ArraySlide(stripes), scaling(1 / 6), (50, 50)).read()[:, 2:-2, 2:-2] - 85.0).max() < 3


@pytest.mark.parametrize("mirror", [1, -1])
def test_the_angle_is_that_of_the_turn_after_the_mirror(mirror):
    assert angle_of(rotation(-120) @ scaling(2 * mirror, 2)) == pytest.approx(-120)


@pytest.mark.parametrize(("dtype", "count"), [(np.uint16, 2), (np.float32, 1)])
def test_a_moved_fluorescence_slide_keeps_its_values_and_names(tmp_path, dtype, count):
    moving = ArraySlide(PIXELS[:count].astype(dtype))
    moving.channel_names = ("DAPI", "µ <Tx>")[:count]
    write_moved(
        tmp_path / "moved.ome.tif", ArraySlide(PIXELS[0], (0.3, 0.4)), moving, translation(700, 0) @ scaling(-1, 1)
    )
    moved = open_slide(tmp_path / "moved.ome.tif")
    np.testing.assert_allclose(moved.read(), PIXELS[:count, :, ::-1], atol=0.01)
    assert (moved.dtype, moved.channel_names, moved.mpp) == (dtype, moving.channel_names, (0.3, 0.4))
    halved = PIXELS[:count, :, ::-1].reshape(count, 300, 2, 350, 2).mean(axis=(2, 4))
    assert np.corrcoef(moved.read(level=1).ravel(), halved.ravel())[0, 1] > 0.995


def test_a_moved_virtual_stain_still_says_that_it_is_synthetic(tmp_path):
    moving = ArraySlide(np.full((3, 40, 40), 200, np.uint8))
    moving.provenance = {"synthetic": "true", "fingerprint": "abc"}
    write_moved(tmp_path / "moved.ome.tif", moving, moving, np.eye(3))
    assert open_slide(tmp_path / "moved.ome.tif").provenance == {"synthetic": "true"}
