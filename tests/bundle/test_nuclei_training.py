import json

import monai.bundle
import pytest
import torch

from monai_vstain import load_model
from monai_vstain.bundle import bundle_folder
from monai_vstain.losses import NucleiLoss
from monai_vstain.networks import NucleiEnsemble, PlainUNet
from tests.helpers import QUICK, fails, vstain, write_labelled

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
TRAIN = str(bundle_folder("nuclei") / "configs/train.yaml")


def test_the_paper_network_has_the_published_size_and_its_stated_reach():
    assert sum(p.numel() for p in PlainUNet().parameters()) == 31_043_521
    network, images = PlainUNet(channels=[2] * 5).eval(), torch.zeros(16, 3, 32, 320)
    images[torch.arange(16), :, :, 144 + torch.arange(16)] = torch.nan
    which, reached = network(images).isnan().any(dim=1).any(dim=1).nonzero().T
    assert (reached - 144 - which).abs().max() == network.reach


def test_for_one_map_the_loss_is_monais_dice_plus_bce():
    logits, target = torch.randn(2, 1, 16, 16), (torch.rand(2, 1, 16, 16) > 0.5).float()
    torch.testing.assert_close(
        NucleiLoss()(logits, target), monai.losses.DiceCELoss(sigmoid=True, batch=True)(logits, target)
    )


def test_flips_make_the_ensemble_symmetric():
    network, image = NucleiEnsemble(channels=[4, 4], folds=2, flips=True).eval(), torch.randn(1, 3, 16, 16)
    torch.testing.assert_close(network(image.flip(3)).flip(3), network(image))


def test_training_learns_to_find_nuclei(tmp_path):
    manifest = write_labelled(tmp_path)
    vstain("train", "nuclei", "--manifest", manifest, "--output_dir", tmp_path / "run", *QUICK, "--max_steps", 80)
    vstain("evaluate", tmp_path / "run", "--manifest", manifest, "--output_dir", tmp_path / "scores")
    report = json.loads((tmp_path / "scores/metrics.json").read_text())
    assert (report["rows"], report["baseline"].keys()) == ("test", {"dice", "aji", "pq", "f1"})
    assert report["metrics"]["aji"] > 0.7
    files = {
        "meta_file": str(tmp_path / "run/configs/metadata.json"),
        "config_file": str(tmp_path / "run/configs/inference.json"),
    }
    monai.bundle.verify_net_in_out("network_def", **files)


def test_the_paper_preset_keeps_each_folds_best_and_stops_early(tmp_path, monkeypatch):
    """Fold 0 peaks at the first validation, and the others at the second. Its late high comes after it has stopped."""
    rounds = iter([(5, 1), (1, 5), (1, 1), (9, 1), (0, 0)])

    def summarise(self):
        first, others = next(rounds)
        return dict.fromkeys(("dice", "aji", "pq", "f1", "score"), 0) | {
            f"score_{k}": others if k else first for k in range(5)
        }

    monkeypatch.setattr("monai_vstain.engines.NucleiEvaluator.summarise", summarise)
    small = {"presets::paper::widths": [4] * 5, "presets::paper::patience": 2, "patch_size": 32, "batch_size": 2}
    manifest = write_labelled(tmp_path, ["train"] * 5, (48, 48))
    monai.bundle.run(
        "training",
        config_file=TRAIN,
        manifest=manifest,
        output_dir=tmp_path / "run",
        preset="paper",
        max_steps=50,
        **small,
    )
    model = load_model(tmp_path / "run")
    assert model.facts.training["steps"] == 4
    assert [int(member.conv_0.conv_0.adn.N.num_batches_tracked) for member in model.network.members] == [1, 2, 2, 2, 2]


def test_a_model_built_on_the_shipped_weights_carries_their_licence(tmp_path, run_folder):
    arguments = "train", "nuclei", "--manifest", write_labelled(tmp_path), "--output_dir", tmp_path / "run", *QUICK
    assert "is a registain model" in fails(*arguments, "--init", run_folder)
    vstain(*arguments, "--init", "nuclei", "--max_steps", 1)
    assert all("CC BY 4.0" in (tmp_path / "run" / name).read_text() for name in ("docs/README.md", "LICENSE"))


def test_the_shipped_bundle_is_small_and_has_the_properties_that_monai_requires(tmp_path):
    folder, manifest = bundle_folder("nuclei"), write_labelled(tmp_path)
    assert (folder / "models/model.pt").stat().st_size < 4e6
    for name, kind, option in (
        ("train", "train", "manifest"),
        ("evaluate", "infer", "manifest"),
        ("inference", "infer", "input"),
    ):
        workflow = monai.bundle.ConfigWorkflow(
            str(folder / f"configs/{name}.yaml"), workflow_type=kind, **{option: manifest}
        )
        workflow.initialize()
        assert workflow.check_properties() == []
