import json

import monai.bundle
import pytest
import torch
import torch.nn.functional as F
from skimage.metrics import peak_signal_noise_ratio

from monai_vstain import load_model
from monai_vstain.bundle import run_bundle
from monai_vstain.engines import HalvingSchedule, MsrTrainer
from monai_vstain.slides import open_slide
from tests.helpers import fails, vstain
from tests.networks.test_enlargers import made_up_vgg19
from tests.scans import reduced, to_bytes, write_scans

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
SMALL = {
    "presets::compact::arguments": {"width": 8, "blocks": 1},
    "presets::compact::validations": 1,
    "presets::paper::arguments": {"width": 4, "growth": 2, "blocks": 1},
    "presets::paper::validations": 1,
    "discriminators::published::width": 2,
    "patch_size": 16,
    "batch_size": 2,
    "device": "cpu",
}


def train(manifest, folder, **options):
    run_bundle("msr", "training", manifest=manifest, output_dir=folder, **SMALL | options)
    return load_model(folder, "cpu")


def evaluate(model, manifest, folder, *options):
    vstain("evaluate", model, "--manifest", manifest, "--output_dir", folder, *options)
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture
def steps(monkeypatch):
    """The losses and learning rates of each training step."""
    seen, step = [], MsrTrainer.step

    def watched(self, batch):
        losses = {name: loss.detach() for name, loss in step(self, batch).items()}
        seen.append(losses | {f"{name} rate": o.param_groups[0]["lr"] for name, o in self.optimizers.items()})
        return losses

    monkeypatch.setattr(MsrTrainer, "step", watched)
    return seen


def test_training_beats_bicubic_and_the_report_says_by_how_much(tmp_path):
    manifest = write_scans(tmp_path, ("train", "train", "val", "test", "test"), (0.25, 0.5, 0.25, 0.25, 0.5))
    model = train(manifest, tmp_path / "run", max_steps=120, learning_rate=0.02, degradation="bicubic")
    report = evaluate(tmp_path / "run", manifest, tmp_path / "scores", "--counter", "classical")
    assert (report["rows"], model.facts.mpp) == ("test", 2.0)
    assert "Too coarse to score at x8: 1 of the fields." in report["notes"]
    tests = {(test["score"], test["against"]): test for test in report["tests"]}
    assert tests["psnr_x2", "bilinear"]["difference"] > tests["psnr_x2", "bicubic"]["difference"] > 0.2
    assert (tests["ssim_x4", "bicubic"]["pairs"], tests["psnr_x8", "bicubic"]["pairs"]) == (2, 1)
    assert report["metrics"]["tint"] < 0.2
    assert 0.5 < report["bytes"]["saved"] < 1
    assert 0 < tests["nuclei_f1", "bicubic"]["model"] < 1
    invented = sum(field["scores"]["nuclei_invented"] for field in report["per_field"])
    assert f"it invents {invented}; the bicubic zoom" in " ".join(report["conclusion"]["findings"])

    high, scores = open_slide(tmp_path / "high3.ome.tif").read(), report["per_field"][0]["scores"]
    bicubic = F.interpolate(torch.from_numpy(reduced(high))[None] / 255, scale_factor=8, mode="bicubic")[0].numpy()
    assert scores["psnr_x8"] == pytest.approx(peak_signal_noise_ratio(high, model.predict(reduced(high), 2)), abs=1e-3)
    assert scores["baseline_psnr_x8"] == pytest.approx(peak_signal_noise_ratio(high, to_bytes(bicubic)), abs=1e-3)
    network = monai.bundle.load("run", bundle_dir=tmp_path, workflow_type="inference", device="cpu")
    image = torch.rand(1, 3, 8, 8)
    torch.testing.assert_close(network(image), model.network(image))


def test_the_paper_preset_uses_all_three_losses_after_its_warm_up(tmp_path, steps):
    made_up_vgg19(tmp_path / "vgg.safetensors")
    options = {"preset": "paper", "weights_file": tmp_path / "vgg.safetensors", "max_steps": 2, "batch_size": 1}
    model = train(write_scans(tmp_path), tmp_path / "run", **options)
    assert model.facts.losses == ["pixel", "vgg19", "adversarial"]
    assert steps[0]["generator"] == steps[0]["pixel"]
    terms = [steps[1][name] for name in ("pixel", "perceptual", "adversarial")]
    assert min(terms) > 0
    assert steps[1]["generator"] == pytest.approx(sum(terms))
    assert [(step["network rate"], step["discriminator rate"]) for step in steps] == [(4e-4, 2e-4), (1e-4, 2e-4)]
    assert [HalvingSchedule()(epoch / 120) for epoch in (29, 30, 60, 120)] == [1, 0.5, 0.25, 0.125]


def test_fine_tuning_on_20x_images_drops_x8_and_its_adversary_sees_nothing(tmp_path, steps):
    manifest = write_scans(tmp_path, sizes=(0.5,) * 4)
    options = {"init": "msr", "adversary": True, "max_steps": 1}
    facts = train(manifest, tmp_path / "run", **options).facts
    assert (facts.mpp, facts.scales, facts.degradation) == (2.0, [2, 4], "realistic")
    assert "CC BY-NC-SA" in facts.license
    assert steps[0]["adversarial"] == steps[0]["discriminator"] == 0 < steps[0]["pixel"]
    assert "learned 2 and 4" in fails("infer", tmp_path / "run", "--input", tmp_path, "--scale", 8)


def test_real_pairs_train_a_baseline_and_are_scored_as_scanned(tmp_path):
    manifest = write_scans(tmp_path, real=True)
    model = train(manifest, tmp_path / "run", preset="espcn", max_steps=1)
    assert (model.facts.network["name"], model.facts.degradation) == ("ESPCN", "real")
    report = json.loads((tmp_path / "run/report/metrics.json").read_text())
    assert not any("simulated" in note for note in report["notes"])
    high, low = (open_slide(tmp_path / f"{name}2.ome.tif").read() for name in ("high", "low"))
    assert report["metrics"]["psnr_x8"] == pytest.approx(peak_signal_noise_ratio(high, model.predict(low, 2)), abs=1e-3)
