import pytest
import torch

from monai_vstain.networks import GroupedUNet


@pytest.mark.parametrize("channels", [(4, 4), (4, 4, 4, 4)])
def test_no_pixel_sees_beyond_the_reach(channels):
    network = GroupedUNet(1, 1, channels).double().eval()
    for weight in network.parameters():
        torch.nn.init.constant_(weight, 0.1)  # Every path counts.
    farthest = 0
    for column in range(96, 96 + network.stride):
        image = torch.ones(1, 1, 16, 208, dtype=torch.double, requires_grad=True)
        network(image)[..., column].sum().backward()
        farthest = max(farthest, int((image.grad.nonzero()[:, 3] - column).abs().max()))
    assert farthest == network.reach
