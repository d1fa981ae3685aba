import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from monai_vstain.slides import ArraySlide, find_tissue
from monai_vstain.transforms import Moments, ScaleChannels, ScaleChannelsd, pool_moments, tissue_moments
from tests.helpers import scan


def test_16_bit_values_do_not_wrap():
    pixels = np.array([0, 65535], np.uint16).reshape(2, 1, 1)
    assert ScaleChannels([100, 535], [50, 1000])(pixels).ravel().tolist() == [-2, 65]


def test_the_dictionary_form_keeps_metadata_and_its_input():
    image = MetaTensor(torch.full((1, 2, 2), 5.0), meta={"mpp": 0.25})
    scaled = ScaleChannelsd("image", [1], [2])({"image": image})["image"]
    assert (scaled.mean().item(), scaled.meta["mpp"], image.mean().item()) == (2, 0.25, 5)


def test_one_channel_is_not_broadcast_to_two():
    with pytest.raises(ValueError, match=r"\(2, H, W\)"):
        ScaleChannels([0, 0], [1, 1])(np.zeros((1, 4, 4)))


def test_pooled_moments_are_those_of_all_values():
    parts = [np.random.default_rng(n).normal(n * 5, n, (2, n * 10)) for n in (1, 2, 3)]
    pooled = pool_moments(Moments(part.shape[1], part.mean(axis=1), part.var(axis=1)) for part in parts)
    np.testing.assert_allclose([pooled.mean, pooled.variance], [np.hstack(parts).mean(1), np.hstack(parts).var(1)])


def test_glass_does_not_move_the_scaling():
    slide = ArraySlide(scan((512, 2048), glass_from=512))
    expected = slide.read((0, 0), (512, 512)).mean(axis=(1, 2))
    np.testing.assert_allclose(tissue_moments(slide, find_tissue(slide)).mean, expected, rtol=0.04)
