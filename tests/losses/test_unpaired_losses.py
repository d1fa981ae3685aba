import math

import numpy as np
import pytest
import skimage.data
import torch
from monai.networks.nets import BasicUNet

from monai_vstain.losses import PatchNCELoss, SaliencyLoss, StructureFloorLoss, saliency_mask


def test_patch_nce_agrees_with_a_loop_over_places():
    torch.manual_seed(0)
    loss = PatchNCELoss([3, 5], width=8, places=100, temperature=0.2, reduction="none")
    ours, theirs = ([torch.randn(2, 3, 4, 5), torch.randn(2, 5, 2, 3)] for _ in range(2))

    def projected(head, features):
        (w1, b1), (w2, b2) = ([p.detach().double().numpy() for p in head[n].parameters()] for n in (0, 2))
        vectors = [w2 @ np.maximum(w1 @ place + b1, 0) + b2 for place in features.flatten(1).T.double().numpy()]
        return [vector / np.linalg.norm(vector) for vector in vectors]

    expected = np.zeros(2)
    for image in range(2):
        for head, a, b in zip(loss.heads, ours, theirs, strict=True):
            queries, keys = projected(head, a[image]), projected(head, b[image])
            for n, query in enumerate(queries):
                odds = [math.exp(query @ key / 0.2) for key in keys]
                expected[image] -= math.log(odds[n] / sum(odds)) / len(queries) / 2
    assert loss(ours, theirs).detach().numpy() == pytest.approx(expected, rel=1e-4)


def test_patch_nce_of_featureless_maps_is_the_log_of_the_places():
    flat = [torch.ones(1, 4, 9, 9)]
    assert PatchNCELoss([4], places=16)(flat, flat).item() == pytest.approx(math.log(16), rel=1e-5)


def test_patch_nce_teaches_a_strangers_encoder_and_leaves_the_source_alone():
    unet = BasicUNet(2, 1, 1, (4, 4, 8, 8, 8, 4))

    def encode(image):
        first = unet.conv_0(image)
        return [first, unet.down_1(first)]

    generated, source = (torch.rand(2, 1, 16, 16, requires_grad=True) for _ in range(2))
    loss = PatchNCELoss([4, 4], width=8)
    loss(encode(generated), encode(source)).backward()
    assert source.grad is None
    assert all(p.grad.abs().sum() > 0 for p in (generated, loss.heads[1][0].weight))
    with pytest.raises(ValueError, match="expected 2 maps"):
        loss(encode(generated)[:1], encode(source))


def test_the_saliency_mask_is_the_papers_on_the_scale_of_minus_one_to_one():
    image = torch.tensor([[80.0, 88, 90, 93], [60, 88, 90, 93], [100, 88, 90, 93]]).view(1, 3, 1, 4) / 255
    expected = [1 - 1 / (1 + math.exp(-100 * (grey - 90) / 127.5)) for grey in (80, 88, 90, 93)]
    assert saliency_mask(image, 90).flatten().tolist() == pytest.approx(expected, abs=1e-4)


def test_saliency_counts_the_share_on_which_the_masks_differ():
    source, stain = torch.ones(1, 1, 4, 4), torch.ones(1, 3, 4, 4)
    source[..., :2], stain[..., :1] = 0.1, 0.5  # Half lies below 90, and a quarter below 170.
    assert SaliencyLoss()(stain, source).item() == pytest.approx(0.25, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"slope": 8, "window": 13}])
def test_saliency_has_a_gradient_on_a_real_image(options):
    real = torch.from_numpy(skimage.data.immunohistochemistry()[::2, ::2] / 255).float().permute(2, 0, 1)[None]
    stain = real.flip(3).requires_grad_()
    SaliencyLoss(**options)(stain, real).backward()
    assert (stain.grad.abs() * stain.numel() > 0.1).float().mean() > 0.05


def test_the_structure_floor_is_what_numpys_correlation_lacks():
    torch.manual_seed(0)
    source, loss = torch.rand(2, 1, 8, 8), StructureFloorLoss(0.9, window=1)
    stain = source + torch.rand(2, 1, 8, 8)
    assert loss(stain, source).item() == pytest.approx(0.9 - np.corrcoef(stain.ravel(), source.ravel())[0, 1], abs=1e-4)
    assert loss(source / 2 + 0.3, source) == 0
    assert loss(stain, torch.ones_like(source)) == 0
