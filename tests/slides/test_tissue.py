import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from monai_vstain.slides import ArraySlide, GlassPrior, find_tissue, open_slide
from tests.helpers import scan, stain, texture

SHAPE = (512, 768)


def disc(row, column, radius):
    return np.hypot(*(np.indices(SHAPE) - np.array([row, column])[:, None, None])) < radius


def alpha_of(slide, prior=None):
    return np.broadcast_to(find_tissue(slide, prior).alpha((0, 0), slide.shape), slide.shape)


def noisy(levels, spread, dtype):
    return ArraySlide(np.random.default_rng(0).normal(levels, spread).clip(0, None).astype(dtype))


@pytest.mark.parametrize(
    ("glass", "faint", "strong", "noise", "dtype"),
    [
        (100, 120, 30000, 5, np.uint16),
        (0, 3, 200, 0, np.uint8),
        (242, 234, 90, 1.5, np.uint8),
        (255, 248, 90, 0, np.uint8),
        (0.001, 0.003, 0.9, 0.0002, np.float32),
    ],
)
def test_faint_tissue_and_a_lone_cell_are_kept_beside_strong_tissue(glass, faint, strong, noise, dtype):
    parts = [disc(150, 150, 90), disc(350, 400, 90), disc(100, 650, 4)]
    alpha = alpha_of(noisy(np.select(parts, [faint, strong, strong], glass)[None], noise, dtype))
    assert (alpha[np.any(parts, axis=0)] == 1).all()
    assert (alpha[400:, 650:] == 0).all()


@pytest.mark.parametrize(
    "pixels",
    [
        scan(SHAPE),
        (stain(SHAPE) * 255).astype(np.uint8),
        np.random.default_rng(0).poisson(100 + 10 * texture(SHAPE, 30)).astype(np.uint16),
        np.random.default_rng(0).poisson(300 * np.exp(0.6 * texture(SHAPE, 25))).astype(np.uint16),
    ],
    ids=["fluorescence", "brightfield", "dim and noisy", "wide range"],
)
def test_a_field_that_is_all_tissue_loses_nothing(pixels):
    assert (alpha_of(ArraySlide(pixels)) == 1).all()


def test_only_the_disc_is_tissue_between_glass_and_unscanned_area(tmp_path):
    rgba = np.random.default_rng(0).normal(243, 1, (*SHAPE, 4)).astype(np.uint8)
    rgba[..., 3], rgba[:, :384], rgba[disc(256, 580, 60)] = 255, 0, (130, 50, 150, 255)
    Image.fromarray(rgba).save(tmp_path / "a.png")
    kept = find_tissue(open_slide(tmp_path / "a.png")).covers((0, 0), SHAPE)
    assert kept[disc(256, 580, 60)].all()
    assert not kept[~disc(256, 580, 85)].any()


def test_holes_are_filled_and_the_edge_fades_gently():
    alpha = alpha_of(noisy(np.where(disc(256, 300, 200) & ~disc(256, 300, 150), 3000, 100)[None], 5, np.uint16))
    assert alpha[256, 300] == 1
    assert alpha[256, 700] == 0
    assert np.abs(np.diff(alpha)).max() < 0.025


def test_a_model_knows_glass_where_a_slide_alone_cannot():
    blank = noisy(np.full((2, *SHAPE), 400), 20, np.uint16)
    assert (alpha_of(blank, GlassPrior("dark", (2000, 9000))) == 0).all()
    dim_and_flat = noisy(np.where(disc(256, 200, 100), 9000, 400)[None], 20, np.uint16)
    assert alpha_of(dim_and_flat).min() == 0
    assert alpha_of(dim_and_flat, GlassPrior("dark", (350, 9000))).min() == 1


def test_the_weight_of_a_region_is_that_of_the_whole():
    mask = find_tissue(noisy(np.where(disc(256, 300, 100), 3000, 100)[None], 5, np.uint16))
    np.testing.assert_array_equal(mask.alpha((101, 333), (200, 250)), mask.alpha((0, 0), SHAPE)[101:301, 333:583])
    assert mask.touches((101, 333), (200, 250))
    assert not mask.touches((0, 600), (512, 100))


def test_real_fields_keep_their_tissue_and_a_real_slide_sheds_its_glass(data_dir):
    for pattern in ("dsd_paired/fields/*.jpg", "dsd_paired/darkfield/*0.jpg", "noch_multiphoton_he/mp/2*.jpg"):
        assert all(alpha_of(open_slide(path)).mean() > 0.97 for path in data_dir.glob(pattern))
    slide = open_slide(data_dir / "slide_formats/svs/CMU-1-Small-Region.svs")
    alpha = alpha_of(slide)
    pieces = ndimage.label(slide.read().min(axis=0) < 200)[0]
    assert np.bincount(pieces.ravel())[np.unique(pieces[(pieces > 0) & (alpha < 1)])].max(initial=0) < 150  # Only dust.
    assert (alpha == 0).mean() > 0.3
