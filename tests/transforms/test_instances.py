import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.segmentation import watershed

from monai_vstain.metrics import score_instances
from monai_vstain.transforms import RandStainJitter, SplitNuclei, instance_maps, renumber
from monai_vstain.transforms.watershed import flood
from tests.helpers import discs, stain

TOUCHING = discs((48, 64), [(20, 15), (20, 30), (30, 42), (8, 55)], radius=9)


@pytest.mark.parametrize("maps", [instance_maps(TOUCHING * 70), instance_maps(TOUCHING)[:1]], ids=["compact", "paper"])
def test_touching_nuclei_come_apart(maps):
    found = SplitNuclei()(maps)
    assert found.max() == 4
    assert score_instances(found, TOUCHING)["aji"] > 0.9


def test_a_patch_without_a_seed_counts_and_a_speck_does_not():
    maps = np.zeros((3, 20, 20), np.float32)
    maps[0, 2:8, 2:8] = maps[0, 15:17, 15:17] = 1
    assert np.bincount(SplitNuclei()(maps).ravel()).tolist() == [364, 36]
    assert not SplitNuclei()(maps * 0).any()


def test_jitter_follows_its_seed_and_vanishes_at_strength_zero():
    image = torch.from_numpy(stain((32, 32)))
    first, again, other = (RandStainJitter().set_random_state(seed)(image) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert (first - other).abs().mean() > 0.01
    torch.testing.assert_close(RandStainJitter(0)(image), image)
    grey = RandStainJitter(grey=1)(image)
    assert torch.equal(grey[0], grey[2])


@pytest.mark.parametrize("seed", range(4))
def test_flooding_only_the_clumps_gives_the_watershed_of_everything(seed, monkeypatch):
    monkeypatch.setattr("monai_vstain.transforms.watershed._BAND_PX", 4000 * 4**seed)
    noise = np.random.default_rng(seed).normal(size=(2, 150, 170))
    level, height = ndimage.gaussian_filter(noise, (0, 3, 3)).astype(np.float32)
    mask = level > 0
    seeds = mask & (height > 0.08)
    markers, count = ndimage.label(seeds, np.ones((3, 3)))
    expected = watershed(-height, markers, mask=mask)
    unseeded = ndimage.label(mask & (expected == 0))[0]
    expected = np.where(unseeded, unseeded + count, expected)
    assert unseeded.max() > 0 < count
    large = np.bincount(expected.ravel()) >= 9
    np.testing.assert_array_equal(flood(mask, seeds, height, 9), renumber(expected * large[expected]))


@pytest.mark.parametrize("values", [[0, 5, 2, 5], [0, 500, 2, 500], [0.0, 5.0, 2.0, 5.0]])
def test_renumbering_keeps_the_order(values):
    assert renumber(np.array([values] * 2)).tolist() == [[0, 2, 1, 2]] * 2
    assert renumber(np.array([values[1:]] * 2)).tolist() == [[2, 1, 2]] * 2
