import json

import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_vstain import load_model
from monai_vstain.analysis.trust.critic import HarmCritic
from monai_vstain.analysis.trust.fit import HARMFUL
from monai_vstain.analysis.trust.random_faults import RandomFaults
from monai_vstain.analysis.trust.trials import Sample
from monai_vstain.engines import harm_training
from monai_vstain.transforms import ScaleChannels
from tests.helpers import QUICK, scan, texture, vstain, write_pairs


def sample(seed, blurred=None):
    pixels = np.stack([100 + 25 * texture((64, 128), 1.5, seed + n) for n in (0, 500)])
    if blurred is not None:
        pixels[blurred] = ndimage.gaussian_filter(pixels[blurred], 3)
    return Sample(pixels.clip(0, 255).astype(np.uint8), np.ones((1, 2), bool), ScaleChannels([100] * 2, [25] * 2))


@pytest.fixture(scope="module")
def critic():
    """Of a stain that looks at the first channel alone."""
    return harm_training.train_critic([sample(seed) for seed in range(20)], lambda x: 0.5 + 0.05 * x[:, :1], 500)


def test_the_critic_minds_a_fault_only_where_it_changes_the_stain(critic):
    sound, harmed, harmless = (critic.score([sample(n, blurred) for n in range(50, 54)]) for blurred in (None, 0, 1))
    assert max(sound, harmless) < critic.limit < harmed


def test_it_is_stored_as_plain_data_and_its_limit_allows_for_sound_slides(critic):
    data, odd = json.loads(json.dumps(critic.as_data())), [sample(60, 0)]
    stored = HarmCritic.from_data(data, 2)
    assert stored.score(odd) == pytest.approx(critic.score(odd), abs=0.05)
    stored.allow([odd] * 3)
    assert stored.limit == stored.score(odd)
    with pytest.raises(ValueError, match="damaged"):
        HarmCritic.from_data(data, 3)


@pytest.mark.parametrize("channels", [1, 2, 5])
def test_random_faults_keep_the_shape_and_stay_finite(channels):
    random = np.random.default_rng(0)
    faults, image = (
        RandomFaults(random, np.full((channels, 1, 1), 0.8), 1.0),
        random.normal(0.3, 0.2, (channels, 64, 64)),
    )
    changed = np.stack([faults(image.astype(np.float32)) for _ in range(200)])
    assert np.isfinite(changed).all()
    assert (np.abs(changed - image).max(axis=(1, 2, 3)) > 1e-3).mean() > 0.7


def test_a_trained_model_carries_a_critic_whose_word_decides(tmp_path, monkeypatch):
    monkeypatch.setattr(harm_training, "_LEAST_STEPS", 5)
    options = "--manifest", write_pairs(tmp_path), "--output_dir", tmp_path / "run", "--counter", "classical"
    vstain("train", "registain", *options, *QUICK, "--max_steps", 20)
    model = load_model(tmp_path / "run")
    assert model.assess(scan(), 0.5).input_fits
    torch.nn.init.constant_(model.input_fit.critic.head[-1].bias, 50)
    assert model.assess(scan(), 0.5).input_reason == HARMFUL
