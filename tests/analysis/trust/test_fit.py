import json

import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_vstain.analysis import InputFit
from monai_vstain.analysis.trust.fit import NO_TISSUE, check_nuclei
from monai_vstain.analysis.trust.gauges import cut_pieces, gauge, gauge_vectors, places
from monai_vstain.analysis.trust.trials import FaultTrials, Sample, stain_change
from monai_vstain.transforms import ScaleChannels
from tests.helpers import texture

SCALE = ScaleChannels([60, 90], [16, 20])


def field(seed):
    """Simulated: two channels that share their structures, of which the first also has bright blobs."""
    shape = (128, 128)
    shared, blobs = texture(shape, 1.5, seed), (texture(shape, 3, seed + 500) - 0.8).clip(0)
    return np.stack([55 + 10 * shared + 40 * blobs, 90 + 18 * shared + 6 * texture(shape, 0.7, seed + 900)])


def sample(pixels, group=""):
    return Sample(np.rint(pixels).clip(0, 255).astype(np.uint8), np.ones((2, 2), bool), SCALE, group)


def by_brightness(images):
    return (0.5 + 0.1 * images[:, :1]).expand(-1, 3, -1, -1)


def by_contrast(images):
    """A stain that no exposure or offset changes."""
    first = images[:, :1] - images[:, :1].mean(dim=(2, 3), keepdim=True)
    return by_brightness(first / first.std(dim=(2, 3), keepdim=True).add(1e-3))


@pytest.fixture(scope="module")
def fits():
    samples = [sample(field(seed), f"P{seed // 4}") for seed in range(32)]
    made = (InputFit.calibrate(samples, FaultTrials(samples, net).results) for net in (by_contrast, by_brightness))
    return [InputFit.from_data(json.loads(json.dumps(fit.as_data())), 2) for fit in made]


def gauges_of(pixels):
    return gauge(cut_pieces(pixels[None]))


def test_gain_and_offset_move_only_their_own_gauges():
    before, after = gauges_of(field(0)), gauges_of(3 * field(0) + 7)
    assert after.pop("floor") == pytest.approx(3 * before["floor"] + 7, rel=1e-5)
    for name, values in after.items():
        assert values == pytest.approx(before[name] + np.log(3) * (name in ("span", "grain")), abs=2e-3), name
    assert gauge_vectors(cut_pieces(field(0)[None]))[0, places(2, "span")] == pytest.approx(before["span"][0])


def test_a_shift_between_channels_shows_with_its_direction():
    plane = texture((128, 128), 2)
    moved = (gauges_of(np.stack([plane, np.roll(plane, px, 1)])) for px in (-1, 0, 1))
    (left, down), (none, _), (right, _) = ((g["shift 1 1"].item(), g["shift 1 0"].item()) for g in moved)
    assert (none, down, left + right) == pytest.approx((0, 0, 0), abs=0.05)
    assert abs(right) > 0.25


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_blank_or_broken_field_has_finite_gauges(value):
    assert np.isfinite(gauge_vectors(np.full((1, 3, 64, 64, 2), value, np.float32))).all()


def test_the_change_of_a_stain_counts_colour_and_detail():
    a, b = (torch.from_numpy(0.5 + 0.1 * texture((128, 128), 3, seed))[None, None] for seed in (0, 1))
    assert stain_change(a, a) == (0, 1)
    assert stain_change(a + 0.06, a) == pytest.approx((2, 1), abs=1e-3)
    assert stain_change(a, b)[1] < 0.15


def test_sound_new_fields_fit(fits):
    assert np.mean([fit.check([sample(field(seed))]).fits for fit in fits for seed in range(100, 120)]) >= 0.95


def test_an_exposure_is_flagged_only_for_the_model_that_it_harms(fits):
    robust, fragile = (fit.check([sample(0.55 * field(100))]) for fit in fits)
    assert robust.fits
    assert "exposure seems about 0.5 times" in fragile.cause


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda x: x * np.reshape([1, 0], (2, 1, 1)), "channel 1 seems blank"),
        (lambda x: x[::-1], "order 1,0"),
        (lambda x: x[[1, 1]], "grey image"),
        (lambda x: np.stack([np.roll(x[0], 6, 0), x[1]]), "out of register"),
        (lambda x: ndimage.zoom(x[:, :64, :64], (1, 2, 2)), "pixel size"),
        (lambda x: x * (1 + 0.3 * np.sin(np.arange(128))), "unlike the training slides"),
    ],
)
def test_faults_are_caught_and_named(fits, fault, words):
    assert words in fits[0].check([sample(fault(field(101)))]).cause


def test_a_slide_fails_by_a_third_of_its_fields_and_not_by_one(fits):
    sound, swapped = ([sample(field(seed)[::step]) for seed in range(100, 110)] for step in (1, -1))
    assert fits[0].check(sound[1:] + swapped[:1]).fits
    assert not fits[0].check(sound[4:] + swapped[:4]).fits
    assert fits[0].check([]).cause == NO_TISSUE


def test_one_field_can_calibrate():
    only = [sample(field(0))]
    assert InputFit.calibrate(only, FaultTrials(only).results).check(only).fits


@pytest.mark.parametrize(
    "change", [{"format_version": 2}, {"centre": "AAAA"}, {"limits": [0, 1]}, {"faults": []}, {"side_px": 0}]
)
def test_a_damaged_calibration_is_refused(fits, change):
    with pytest.raises(ValueError, match=r"version 2|range|size"):
        InputFit.from_data(fits[0].as_data() | change, 2)


def test_one_channel_must_show_nuclei_of_a_likely_size():
    assert check_nuclei(np.full(30, 120), 256**2, 0.5).fits
    assert "no nuclei" in check_nuclei(np.full(2, 120), 256**2, 0.5).cause
    assert "about 5 µm²" in check_nuclei(np.full(300, 20), 256**2, 0.5).cause
