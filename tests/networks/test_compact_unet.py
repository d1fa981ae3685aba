import pytest
import torch

from monai_vstain.inferers import SlideInferer
from monai_vstain.networks import CompactUNet
from monai_vstain.networks.probing import measure_geometry

SHAPES = [{}, {"channels": [4, 6], "depths": [2, 1]}, {"channels": [4, 4, 4, 4], "depths": [1, 0, 1, 1]}]


def lively(**arguments):
    torch.manual_seed(0)
    network = CompactUNet(2, **arguments).eval().requires_grad_(False)
    network.head.weight *= 50
    return network


@pytest.mark.parametrize("shape", [(70, 70), (17, 33), (1, 300)])
def test_any_size_comes_back_the_same(shape):
    assert CompactUNet(2, out_channels=5)(torch.randn(1, 2, *shape)).shape == (1, 5, *shape)


@pytest.mark.parametrize("arguments", SHAPES)
def test_reach_is_the_true_extent_of_the_receptive_field(arguments):
    network = lively(**arguments)
    centre = (network.reach // network.stride + 2) * network.stride
    images = torch.zeros(network.stride, 2, network.stride, 2 * centre + network.stride)
    columns = centre + torch.arange(network.stride)
    images[torch.arange(network.stride), :, :, columns] = torch.nan
    which, reached = network(images).isnan().any(dim=1).any(dim=1).nonzero().T
    assert (reached - columns[which]).abs().max() == network.reach
    assert measure_geometry(network, network, 2).stride == network.stride


@pytest.mark.parametrize("arguments", SHAPES)
@pytest.mark.parametrize("tile", [50, 128])
def test_tiling_is_invisible(arguments, tile):
    network, image = lively(**arguments), torch.randn(1, 2, 150, 397)
    torch.testing.assert_close(SlideInferer(tile)(image, network), network(image), atol=1e-4, rtol=0)


def test_arguments_rebuild_the_network():
    network = lively(**SHAPES[1])
    CompactUNet(**network.arguments).load_state_dict(network.state_dict(), strict=True)


def test_the_pixel_groups_leave_no_peak_in_the_spectrum():
    grey = lively()(torch.randn(1, 2, 256, 256))[0].mean(dim=0)
    window = torch.hann_window(256)
    power = torch.fft.fft2((grey - grey.mean()) * window * window[:, None]).abs() ** 2
    for y, x in ((0, 64), (64, 0), (64, 64), (128, 0), (0, 128), (128, 64), (128, 128)):
        assert power[y, x] < 5 * power.roll((8 - y, 8 - x), (0, 1))[:17, :17].mean()


@pytest.mark.parametrize("depths", [(0, 1, 2), (0,), (2,), (1, 0), (2, 2), (0, 0, 0), (2, 1, 0), (1, 1, 1, 1)])
def test_the_halo_holds_all_that_a_tile_depends_on(depths):
    network = CompactUNet(1, 1, [2] * len(depths), depths, 2).double()
    for weight in network.parameters():
        weight.data.abs_().add_(0.01)
    start, side = 12 * network.stride, network.stride
    image = torch.rand(1, 1, 2 * start + side, side, dtype=torch.double, requires_grad=True)
    network(image)[..., start : start + side, :].sum().backward()
    rows = image.grad.abs().sum(dim=(0, 1, 3)).nonzero()
    assert network.halo - side < max(start - rows.min(), rows.max() + 1 - start - side) <= network.halo
