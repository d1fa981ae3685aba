import numpy as np
import pytest
import skimage.data
import torch
import torch.nn.functional as F
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file, save_file

from monai_vstain.analysis import integrated_gradients
from monai_vstain.inferers import SlideInferer
from monai_vstain.losses import PatchNCELoss
from monai_vstain.models.ecut import Prepared
from monai_vstain.networks import (
    INCEPTION_V3,
    RESNET18,
    BlurPatchGAN,
    CompactGenerator,
    InceptionFeatures,
    PatchCritic,
    ResNet18Features,
    ResNetGenerator,
    ToneMap,
    pooling_statistics,
    resnet18_trunk,
)
from monai_vstain.transforms import PrepareLabelFree
from monai_vstain.utils import InputError
from tests.helpers import stain, texture


def weights(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_the_paper_preset_has_the_published_sizes():
    with torch.device("meta"):
        generator = ResNetGenerator()
        sizes = [weights(n) for n in (generator, BlurPatchGAN(), PatchNCELoss(generator.tap_channels))]
    assert sizes == [11_378_179, 2_764_737, 560_384]


def lively(kind):
    """A generator whose output spans much of [0, 1]."""
    torch.manual_seed(0)
    network = ResNetGenerator(width=4) if kind == "paper" else CompactGenerator()
    with torch.no_grad():
        (network.decoder[-1] if kind == "paper" else network.head).weight.mul_(50 if kind == "paper" else 10)
    with pooling_statistics(network):
        network(torch.from_numpy(stain((64, 64)))[None])
    return network.eval()


@torch.no_grad()
def test_the_rim_keeps_most_of_the_paddings_effect_out_of_the_image():
    network, glass = Prepared(PrepareLabelFree([-2], [2]), lively("compact")), torch.full((1, 1, 192, 192), 2.0)
    with_rim, without = ((x - x[..., 96:97, 96:97]).abs().max() for x in (network(glass), network.unpadded(glass)))
    assert with_rim < without / 3


@pytest.mark.parametrize("kind", ["paper", "compact"])
def test_tiled_equals_whole(kind):
    network = Prepared(PrepareLabelFree([-2], [2], True, True, [0.6, 0.7]), lively(kind))
    image = torch.from_numpy(texture((301, 263), 6) + 0.3 * texture((301, 263), 1))[None, None]
    with torch.no_grad():
        whole = network(image)
        assert whole.std() > 0.05
        assert (SlideInferer(100)(image, network) - whole).abs().max() < 0.1 / 255
        assert (SlideInferer(100, halo_px=4)(image, network) - whole).abs().max() > 1 / 255


@pytest.mark.parametrize("kind", ["paper", "compact"])
def test_nothing_beyond_the_reach_has_a_gradient(kind):
    network, image = lively(kind), torch.rand(8, 3, 16, 256, requires_grad=True)
    sum(output[:, 8, 128 + n].sum() for n, output in enumerate(network(image))).backward()
    reached = [(grad.abs().sum(dim=(0, 1)).nonzero() - 128 - n).abs().max() for n, grad in enumerate(image.grad)]
    assert 0.7 * network.reach < max(reached) <= network.reach


def test_statistics_pooled_over_one_image_give_what_instance_norm_does():
    network, image = lively("paper"), torch.from_numpy(stain((64, 64)))[None]
    with torch.no_grad():
        assert torch.allclose(network(image), network.train()(image), atol=1e-3)
        assert not torch.allclose(network(image / 2), network.eval()(image / 2), atol=0.05)


def test_the_tone_map_interpolates_its_table():
    colours = ToneMap([[0, 0, 0], [0.2, 0.4, 1], [1, 1, 1]])(torch.tensor([0.25, 1.0]).view(1, 1, 1, 2))
    assert colours[0, :, 0].T.flatten().tolist() == pytest.approx([0.1, 0.2, 0.5, 1, 1, 1])


@pytest.mark.parametrize("build", [PatchCritic, lambda: BlurPatchGAN(channels=(8, 16, 16, 16))])
def test_attributions_sum_to_the_score_difference(build):
    torch.manual_seed(0)
    critic, real = build(), torch.from_numpy(np.stack([stain((48, 48), n) for n in range(2)]))
    optimizer = torch.optim.Adam(critic.parameters(), 2e-3)
    for _ in range(20):
        optimizer.zero_grad()
        ((critic(real)[-1] - 1).square().mean() + critic(real.flip(1))[-1].square().mean()).backward()
        optimizer.step()
    found = integrated_gradients(critic, real[0].numpy())
    with torch.no_grad():
        difference = float(critic(real[:1])[-1].sum() - critic(torch.full((1, 3, 48, 48), 0.5))[-1].sum())
    assert found.difference == pytest.approx(difference, rel=1e-3)
    assert found.values.sum() == pytest.approx(difference, rel=0.05)
    assert integrated_gradients(critic, real[0].numpy(), steps=4).values.sum() == pytest.approx(difference, rel=0.05)


@pytest.mark.parametrize(("build", "source"), [(ResNet18Features, RESNET18), (InceptionFeatures, INCEPTION_V3)])
def test_the_feature_networks_know_a_cat_and_an_espresso(build, source):
    try:
        network = build()
    except InputError as error:
        pytest.skip(str(error))
    state = load_file(try_to_load_from_cache(source, "model.safetensors"))
    for picture, classes in ((skimage.data.chelsea(), (281, 282, 285)), (skimage.data.coffee(), (967,))):
        image = F.interpolate(torch.from_numpy(picture).permute(2, 0, 1)[None] / 255, 224, mode="area")
        logits = F.linear(network(image)[-1].mean(dim=(2, 3)), state["fc.weight"], state["fc.bias"])
        assert logits.softmax(dim=1)[0, list(classes)].sum() > 0.5


def test_weights_load_from_a_file_and_another_networks_are_refused(tmp_path):
    state = resnet18_trunk().state_dict()
    save_file(state, tmp_path / "w.safetensors")
    torch.save(state, tmp_path / "w.pth")
    for name in ("w.safetensors", "w.pth"):
        assert torch.equal(ResNet18Features(tmp_path / name).stem[0].weight, state["conv1.weight"])
    with pytest.raises(InputError, match="holds another network"):
        InceptionFeatures(tmp_path / "w.pth")
