import torch

from monai_vstain.networks import StepFF, StepFFEnsemble


def test_the_paper_network_has_the_published_size():
    with torch.device("meta"):
        assert sum(p.numel() for p in StepFF({"label_free": 1, "virtual": 3}).parameters()) == 22_355_170


def test_the_ensemble_averages_its_folds_and_imputes_missing_features():
    arms = {
        "full": {"sources": {"label_free": 2, "real": 3}, "features": 6},
        "real": {"sources": {"real": 3}, "features": 0},
    }
    network, image = StepFFEnsemble(arms, 3, folds=2, encoder="texture", hidden=8).eval(), torch.rand(2, 5, 33, 17)
    network.members[0].feature_mean += 7
    batch = {"label_free": image[:, :2], "real": image[:, 2:]}
    each = [
        member(batch | {"features": member.feature_mean.expand(2, -1)}).softmax(1) for member in network.members[:2]
    ]
    torch.testing.assert_close(network(image), sum(each) / 2)
    assert not torch.allclose(network(image, torch.full((2, 6), 3.0)), network(image))


def test_flat_images_give_finite_gradients():
    network = StepFF({"real": 3}, 0, encoder="texture")
    network({"real": torch.ones(2, 3, 32, 32)}).sum().backward()
    assert all(p.grad.isfinite().all() for p in network.parameters())
