import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from monai_vstain.networks import AttentionUNet
from tests.helpers import livened
from tests.networks.test_generator import PRESETS


def operations(call):
    with FlopCounterMode(display=False) as counter:
        result = call()
    return result, counter.get_total_flops()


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
