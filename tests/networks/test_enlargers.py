import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file

from monai_vstain.losses import PerceptualFeatureLoss, RootMeanSquareLoss
from monai_vstain.networks import (
    DBPN,
    EDSR,
    ESPCN,
    MDSR,
    RDN,
    AtScale,
    ChainedRRDB,
    CompactEnlarger,
    MapDiscriminator,
    VGG19Features,
    halvings,
    match_colours,
)
from monai_vstain.networks.enlarger import Zoom
from monai_vstain.utils import InputError
from tests.helpers import stain

SMALL = {
    "compact": lambda: CompactEnlarger(4, 2),
    "espcn": lambda: ESPCN(4),
    "edsr": lambda: EDSR(2, 1),
    "mdsr": lambda: MDSR(2, 1),
    "rdn": lambda: RDN(2, 2, 2),
    "dbpn": lambda: DBPN(2, 2),
}


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


def made_up_vgg19(path):
    """Random weights with the names and shapes of torchvision's first 17 layers, and a classifier."""
    widths = {0: (64, 3), 2: (64, 64), 5: (128, 64), 7: (128, 128), 10: (256, 128)}
    state = {"head.fc.bias": torch.zeros(1000)}
    for index, (after, before) in (widths | dict.fromkeys((12, 14, 16), (256, 256))).items():
        state[f"features.{index}.weight"] = torch.randn(after, before, 3, 3) * (2 / 9 / before) ** 0.5
        state[f"features.{index}.bias"] = torch.randn(after) / 10
    save_file(state, path)
    return state


def test_the_paper_networks_have_the_published_sizes():
    with torch.device("meta"):
        assert count(ChainedRRDB(bicubic_skip=False)) == 49_932_384
        assert count(MapDiscriminator()) == 5_215_425
    assert MapDiscriminator(2)(torch.rand(2, 3, 32, 48))[-1].shape == (2, 1, 8, 12)


def test_a_halving_is_pillows():
    image = stain((40, 56))
    expected = [Image.fromarray(plane).resize((28, 20), Image.Resampling.BICUBIC) for plane in image]
    np.testing.assert_allclose(halvings(torch.from_numpy(image)[None], 2)[0][0], np.array(expected), atol=1e-6)
    assert [level.shape[2] for level in halvings(torch.zeros(1, 3, 40, 56), 8)] == [5, 10, 20, 40]
    with pytest.raises(ValueError, match="divides"):
        halvings(torch.zeros(1, 3, 41, 56), 8)


@pytest.mark.parametrize("scale", [2, 4, 8])
def test_the_zoom_is_torchs(scale):
    image = torch.rand(2, 3, 7, 1)
    expected = F.interpolate(image, scale_factor=scale, mode="bicubic")
    torch.testing.assert_close(Zoom(scale)(image), expected)


@pytest.mark.parametrize("build", [*SMALL.values(), lambda: ChainedRRDB(2, 2, 1)])
def test_each_scale_is_the_same_alone_and_the_arguments_build_it_again(build):
    network, image = build(), torch.rand(2, 3, 5, 7)
    again = type(network)(**network.arguments)
    again.load_state_dict(network.state_dict())
    for scale, output in zip((2, 4, 8), network(image), strict=True):
        assert output.shape == (2, 3, 5 * scale, 7 * scale)
        torch.testing.assert_close(again(image, [scale])[0], output)
    with pytest.raises(ValueError, match="among"):
        network(image, [3])


@pytest.mark.parametrize("scale", [2, 8])
@pytest.mark.parametrize("name", SMALL)
def test_nothing_reaches_further_than_stated(name, scale):
    network, image = AtScale(SMALL[name](), scale), torch.rand(1, 3, 2, 61)
    image[..., 30] = torch.nan
    reached = network(image).isnan().flatten(0, 2).any(0).nonzero() // scale
    assert network.reach - 5 <= (reached - 30).abs().max() <= network.reach


def test_x2_leaves_the_later_stages_alone():
    network, called = ChainedRRDB(2, 2, 1), []
    for index, stage in enumerate(network.stages):
        stage.register_forward_hook(lambda *_, index=index: called.append(index))
    network(torch.rand(1, 3, 4, 4), [2])
    assert called == [0]


def test_matching_colours_takes_off_a_tint_and_leaves_a_faithful_image_alone():
    high = torch.from_numpy(stain((256, 256)))[None]
    low = halvings(high, 8)[0]
    tint = torch.tensor([0.1, -0.05, 0.02]).view(1, 3, 1, 1) * torch.linspace(0.5, 1, 256)
    assert (match_colours(high + tint, low) - high).abs().mean() < 0.5 / 255
    assert (match_colours(high, low) - high).abs().mean() < 0.5 / 255


def test_vgg19_gives_relu2_2_and_relu3_3_of_a_local_file(tmp_path):
    state, image = made_up_vgg19(tmp_path / "vgg.safetensors"), torch.rand(1, 3, 16, 16)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    maps = {-1: (image - mean) / std}
    for before, index in zip((-1, 0, 2, 5, 7, 10, 12), (0, 2, 5, 7, 10, 12, 14), strict=True):
        given = F.max_pool2d(maps[before], 2) if index in (5, 10) else maps[before]
        maps[index] = F.conv2d(given, state[f"features.{index}.weight"], state[f"features.{index}.bias"], 1, 1).relu()
    torch.testing.assert_close(VGG19Features(tmp_path / "vgg.safetensors")(image), [maps[7], maps[14]])
    save_file({"conv1.weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="holds another network"):
        VGG19Features(tmp_path / "other.safetensors")


def test_the_perceptual_loss_by_hand():
    class Twice(torch.nn.Module):
        def forward(self, image):
            return [image, 10 * image]

    found, wanted = torch.full((1, 3, 4, 4), 0.25), torch.full((1, 3, 4, 4), 0.5)
    assert PerceptualFeatureLoss(Twice(), relative=False)(found, wanted) == pytest.approx(101 / 16)
    assert PerceptualFeatureLoss(Twice())(found, wanted) == pytest.approx(2 / 4)


def test_the_root_mean_square_by_hand_and_at_zero():
    found = torch.tensor([[1.0, 7.0], [0.0, 0.0]]).view(2, 1, 1, 2).requires_grad_()
    loss = RootMeanSquareLoss(reduction="none")(found, torch.zeros(2, 1, 1, 2))
    assert loss.tolist() == pytest.approx([5, 0])
    loss.sum().backward()
    assert found.grad.flatten().tolist() == pytest.approx([0.1, 0.7, 0, 0])
