import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from monai_vstain.networks import AttentionUNet
from monai_vstain.networks.folding import freeze
from monai_vstain.networks.winograd import WinogradConv2d
from tests.helpers import livened
from tests.networks.test_generator import PRESETS


def operations(call):
    with FlopCounterMode(display=False) as counter:
        result = call()
    return result, counter.get_total_flops()


@pytest.mark.parametrize(
    ("shape", "options"), [((64, 64), {}), ((67, 150), {"bias": False}), ((70, 61), {"padding_mode": "reflect"})]
)
@torch.no_grad()
def test_winograd_gives_the_convolution(shape, options):
    conv, image = torch.nn.Conv2d(5, 7, 3, padding=1, **options), torch.randn(2, 5, *shape)
    expected, fast = conv(image), WinogradConv2d(conv)
    conv.forward = None
    torch.testing.assert_close(fast(image), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_frozen_wide_network_does_less_for_the_same_output():
    network, image = livened(AttentionUNet(2, channels=[8, 128], depth=3)), torch.randn(1, 2, 128, 128)
    frozen = freeze(network)
    (expected, direct), (found, fast) = operations(lambda: network(image)), operations(lambda: frozen(image))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert fast < 0.6 * direct


@pytest.mark.parametrize("preset", PRESETS)
@torch.no_grad()
def test_the_decoder_makes_only_what_is_kept(preset):
    network = livened(AttentionUNet(2, **PRESETS[preset] | {"channels": [4] * len(PRESETS[preset]["channels"])}))
    image = torch.randn(1, 2, 203, 260)
    expected, every = operations(lambda: network(image))
    for top, left, bottom, right in ((0, 0, 203, 260), (0, 259, 1, 260), (131, 7, 203, 90), (96, 112, 128, 144)):
        found, some = operations(lambda keep=(slice(top, bottom), slice(left, right)): network(image, keep))
        torch.testing.assert_close(found, expected[..., top:bottom, left:right], atol=1e-5, rtol=0)
    assert some < 0.6 * every
