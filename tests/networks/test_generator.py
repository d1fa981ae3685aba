import pytest
import torch
from monai.bundle import ConfigParser

from monai_vstain.bundle import bundle_folder
from monai_vstain.inferers import SlideInferer
from monai_vstain.networks import AttentionUNet, TransUNet, fold_norms
from tests.helpers import livened

CONFIG = ConfigParser.load_config_file(bundle_folder("registain") / "configs/train.yaml")
PRESETS = {
    "folded": {"channels": [24, 48, 96], "depth": 2, "fold": 2, "additive": True},
    "paper": {key: value for key, value in CONFIG["presets"]["paper"]["generator"].items() if key[0] != "_"},
}


@pytest.fixture(scope="module", params=PRESETS)
def generator(request):
    return livened(AttentionUNet(2, **PRESETS[request.param]))


def test_paper_preset_has_the_published_size():
    assert sum(p.numel() for p in AttentionUNet(2, **PRESETS["paper"]).parameters()) == 11_909_623


@pytest.mark.parametrize("shape", [(70, 70), (17, 33), (1, 300), (257, 255)])
def test_any_size_comes_back_the_same(generator, shape):
    with torch.no_grad():
        assert generator(torch.randn(1, 2, *shape)).shape == (1, 3, *shape)


def test_wrong_channels_are_named(generator):
    with pytest.raises(ValueError, match=r"\(B, 2, H, W\), got \(1, 3"):
        generator(torch.zeros(1, 3, 16, 16))


def test_folding_removes_the_norms_and_keeps_the_output(generator):
    image, folded = torch.randn(1, 2, 48, 48), fold_norms(generator)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in folded.modules())
    with torch.no_grad():
        torch.testing.assert_close(folded(image), generator(image), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "arguments",
    [
        *PRESETS.values(),
        {"channels": [4, 4], "depth": 1, "fold": 4},
        {"channels": [4, 4, 4], "depth": 3, "fold": 3},
    ],
)
def test_reach_is_the_true_extent_of_the_receptive_field(arguments):
    """NaN spreads to exactly the outputs that depend on it."""
    network = AttentionUNet(1, **arguments | {"channels": [2] * len(arguments["channels"])}).eval()
    centre = (network.reach // network.stride + 2) * network.stride
    images = torch.zeros(network.stride, 1, network.stride, 2 * centre + network.stride)
    columns = centre + torch.arange(network.stride)
    images[torch.arange(network.stride), :, :, columns] = torch.nan
    with torch.no_grad():
        which, reached = network(images).isnan().any(dim=1).any(dim=1).nonzero().T
    farthest = (reached - columns[which]).abs().max()
    assert network.reach - network.stride < farthest <= network.reach


def test_arguments_rebuild_the_network(generator):
    AttentionUNet(**generator.arguments).load_state_dict(generator.state_dict(), strict=True)


def test_folded_pixels_start_without_a_grid():
    with torch.no_grad():
        output = AttentionUNet(1, channels=[4, 8], depth=1, fold=2).eval()(torch.ones(1, 1, 64, 64))[0, 0, 24:40, 24:40]
    assert output.max() - output.min() < 1e-6


def test_the_transunet_does_not_depend_on_its_tile():
    torch.manual_seed(0)
    network, image = TransUNet(2, channels=[4, 8], heads=2, window=6).eval(), torch.randn(1, 2, 150, 333)
    with torch.no_grad():
        torch.testing.assert_close(SlideInferer(50)(image, network), network(image), atol=1e-4, rtol=0)
