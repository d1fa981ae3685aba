import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_vstain.networks import (
    CorrelationFlowNet,
    FlowUNet,
    FlowWarp,
    GlobalDiscriminator,
    PatchCritic,
    SmoothFlow,
    sampled_inside,
)
from tests.helpers import stain, texture


@pytest.mark.parametrize(("network", "size"), [(GlobalDiscriminator, 4_095_745), (FlowUNet, 158_242)])
def test_published_sizes(network, size):
    assert sum(p.numel() for p in network().parameters()) == size


@pytest.mark.parametrize("shape", [(70, 70), (17, 33)])
@pytest.mark.parametrize("network", [FlowUNet, CorrelationFlowNet])
def test_flow_fits_any_image_and_is_at_rest_on_glass(network, shape):
    glass = torch.full((2, 3, *shape), 0.95)
    flow = network()(glass, glass)
    assert flow.shape == (2, 2, *shape)
    assert flow.abs().max() < 0.01


@pytest.mark.parametrize("shape", [(70, 70), (5, 33)])
@pytest.mark.parametrize("network", [GlobalDiscriminator, PatchCritic])
def test_discriminators_judge_each_image_alone(network, shape):
    critic, images = network(), torch.rand(3, 3, *shape)
    torch.testing.assert_close(critic(images)[-1][:1], critic(images[:1])[-1], atol=1e-5, rtol=0)


def test_correlation_finds_a_shift_untrained():
    torch.manual_seed(0)
    image = torch.from_numpy(stain((160, 160)))[None]
    flow = CorrelationFlowNet()(image[..., 23:119, 39:135], image[..., 30:126, 30:126])
    assert flow[0, :, 24:72, 24:72].mean(dim=(1, 2)).tolist() == pytest.approx([7, -9], abs=0.5)


def test_warp_agrees_with_scipy_even_under_bfloat16():
    image, flow = texture((64, 1024), 2), np.stack([texture((64, 1024), 20, seed) * 3 for seed in (1, 2)])
    flow = torch.from_numpy(flow).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        warped = FlowWarp()(torch.from_numpy(image)[None, None], flow[None])
    expected = ndimage.map_coordinates(image, np.indices(image.shape) + flow.float().numpy(), order=1, mode="nearest")
    np.testing.assert_allclose(warped[0, 0], expected, atol=1e-3)


def test_samples_from_outside_are_masked():
    flow = torch.tensor([2.0, -1.0]).view(1, 2, 1, 1).expand(1, 2, 4, 3)
    assert sampled_inside(flow)[0, 0].tolist() == [[0, 1, 1], [0, 1, 1], [0, 0, 0], [0, 0, 0]]


def test_smoothing_keeps_a_shift_to_the_corners_and_clips_at_the_limit():
    flow = torch.tensor([3.0, -50.0]).view(1, 2, 1, 1).expand(1, 2, 32, 32)
    torch.testing.assert_close(SmoothFlow()(flow), flow.clamp(-30, 30))


def test_smoothing_is_a_gaussian_after_outliers_are_clipped():
    flow = np.stack([texture((40, 40), 1, seed) for seed in (0, 1)])
    flow[0, 20, 20] = 25
    mean, spread = flow.mean(axis=(1, 2), keepdims=True), flow.std(axis=(1, 2), keepdims=True)
    expected = ndimage.gaussian_filter(flow.clip(mean - 3 * spread, mean + 3 * spread), (0, 2, 2), mode="nearest")
    np.testing.assert_allclose(SmoothFlow(2, 8)(torch.from_numpy(flow)[None])[0], expected, atol=1e-3)
