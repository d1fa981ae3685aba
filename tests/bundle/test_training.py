import json
import os
import shutil
import signal

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monai_vstain import load_model
from monai_vstain.engines import RegiStainTrainer
from monai_vstain.slides import open_slide
from tests.helpers import QUICK, disk_full_at, fails, save_scan, save_stain, scan, stain, vstain, write_pairs


def train(manifest, folder, *options, steps=12):
    return (
        "train",
        "registain",
        "--manifest",
        manifest,
        "--output_dir",
        folder,
        *QUICK,
        "--max_steps",
        steps,
        *options,
    )


def weights(folder):
    return torch.load(folder / "models/model.pt", weights_only=True)


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def interrupt_at(step, monkeypatch, arguments, number=signal.SIGINT):
    real = RegiStainTrainer.step

    def signalling(self, batch):
        if self.state.step + 1 == step:
            os.kill(os.getpid(), number)
        return real(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(RegiStainTrainer, "step", signalling)
        assert fails(*arguments).startswith("Interrupted")


@pytest.fixture(scope="module")
def straight(pairs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("straight")
    vstain(*train(pairs, folder))
    return folder


def test_training_learns_the_stain(pairs, tmp_path):
    options = "--patch_size", 64, "--batch_size", 2, "--device", "cpu", "--max_steps", 400
    vstain("train", "registain", "--manifest", pairs, "--output_dir", tmp_path, *options)
    report = json.loads((tmp_path / "report/metrics.json").read_text())
    assert report["metrics"]["psnr"] > report["baseline"]["psnr"] > 15
    assert report["metrics"]["ssim"] > 0.8


def test_tensorboard_has_curves_and_pictures(run_folder):
    tags = EventAccumulator(str(run_folder / "report/tensorboard")).Reload().Tags()
    assert {"train/pixel", "train/discriminator", "train/registration", "val/psnr"} <= set(tags["scalars"])
    assert tags["images"]


def test_the_best_validated_weights_are_kept(pairs, tmp_path, monkeypatch):
    scores = iter([1, 9, 2, 0])
    monkeypatch.setattr("monai_vstain.engines.registain.evaluator.selection_score", lambda _: next(scores))
    vstain(*train(pairs, tmp_path, steps=3))
    last = torch.load(tmp_path / "checkpoints/step_000000003.pt", weights_only=True)["trainer"]["result"]
    assert load_model(tmp_path).facts.training["chosen_step"] == 2
    assert not same(weights(tmp_path), last)


def test_resuming_is_exact_even_past_a_damaged_checkpoint(pairs, straight, tmp_path, monkeypatch, capsys):
    arguments = train(pairs, tmp_path)
    interrupt_at(5, monkeypatch, arguments)
    assert not (tmp_path / "models").exists()
    assert "has not finished" in fails("infer", tmp_path, "--input", pairs.parent / "af0.ome.tif")
    assert "holds a run with --seed 0;" in fails(*arguments, "--seed", 1)
    stated = ("--preset", "compact", "--scaling", "Fixed", "--registration", "yes", "--learning_rate", "3e-3")
    interrupt_at(9, monkeypatch, (*arguments, *stated), signal.SIGTERM)
    os.truncate(tmp_path / "checkpoints/step_000000009.pt", 5000)
    capsys.readouterr()
    vstain(*arguments)
    said = capsys.readouterr().out
    assert "step_000000009.pt: is damaged" in said
    assert "Resuming from step 5" in said
    assert same(weights(tmp_path), weights(straight))
    ends = (torch.load(f / "checkpoints/step_000000012.pt", weights_only=True) for f in (tmp_path, straight))
    assert same(*(end["trainer"]["network"] for end in ends))


def test_a_finished_run_is_kept_unless_told_otherwise(pairs, straight, tmp_path, capsys):
    folder = shutil.copytree(straight, tmp_path / "moved")
    vstain(*train(pairs, folder))
    assert "Already trained" in capsys.readouterr().out
    assert "--overwrite" in fails(*train(pairs, folder, steps=1))
    assert same(weights(folder), weights(straight))
    vstain(*train(pairs, folder, "--overwrite", steps=1))
    assert load_model(folder).facts.training["steps"] == 1


def test_a_users_own_files_are_not_replaced(pairs, tmp_path):
    (tmp_path / "LICENSE").write_text("mine")
    assert "holds LICENSE" in fails(*train(pairs, tmp_path))
    assert (tmp_path / "LICENSE").read_text() == "mine"


def test_a_full_disk_is_one_line_and_the_run_goes_on_later(pairs, straight, tmp_path, monkeypatch):
    interrupt_at(5, monkeypatch, train(pairs, tmp_path))
    with disk_full_at(300_000):
        message = fails(*train(pairs, tmp_path))
    assert "free some space" in message
    assert "\n" not in message
    assert not [*tmp_path.rglob("*.part"), *tmp_path.rglob("model.*")]
    vstain(*train(pairs, tmp_path))
    assert same(weights(tmp_path), weights(straight))


def test_the_ablations_leave_their_networks_out(pairs, tmp_path):
    vstain(*train(pairs, tmp_path, "--registration", "false", "--adversary", "false", steps=1))
    state = torch.load(tmp_path / "checkpoints/step_000000001.pt", weights_only=True)["trainer"]
    assert not {"registration", "discriminator"} & set(state)


def test_fine_tuning_starts_from_the_model_and_remembers_its_rows(run_folder, tmp_path):
    manifest = write_pairs(tmp_path, ["train", "val"], (96, 180))
    vstain(*train(manifest, tmp_path / "tuned", "--init", run_folder, steps=1))
    before, after = (load_model(folder) for folder in (run_folder, tmp_path / "tuned"))
    assert (weights(run_folder)["head.weight"] - weights(tmp_path / "tuned")["head.weight"]).abs().max() < 1e-3
    assert len(after.facts.trained_on) == len(before.facts.trained_on) + 2
    assert "starts from" in fails(*train(manifest, run_folder, "--init", run_folder, "--overwrite"))
    assert "is compact" in fails(*train(manifest, tmp_path / "other", "--init", run_folder, "--preset", "paper"))


@pytest.mark.parametrize(("count", "dtype", "preset"), [(1, np.uint8, "compact"), (5, np.float32, "paper")])
def test_any_channels_and_type_in_either_preset(tmp_path, count, dtype, preset):
    manifest = write_pairs(tmp_path, ["train", "val"])
    for n in (0, 1):
        save_scan(
            tmp_path / f"af{n}.ome.tif", (np.resize(scan((64, 64), n), (count, 64, 64)) / 64).astype(dtype), None, None
        )
        save_stain(tmp_path / f"he{n}.png", stain((64, 64), n))
    vstain(*train(manifest, tmp_path / "run", "--preset", preset, steps=12 if preset == "paper" else 1))
    vstain("infer", tmp_path / "run", "--input", tmp_path / "af1.ome.tif", "--output_dir", tmp_path)
    assert open_slide(tmp_path / "af1.stained.ome.tif").read().shape == (3, 64, 64)


def test_slide_scaling_makes_exposure_irrelevant(pairs, tmp_path):
    vstain(*train(pairs, tmp_path, "--scaling", "slide", steps=4))
    model, pixels = load_model(tmp_path), scan((96, 96), 7)
    assert np.abs(model.predict(pixels, 0.5).astype(int) - model.predict(pixels * 3, 0.5)).max() <= 1


def test_channels_picked_in_training_are_picked_again(pairs, tmp_path):
    vstain(*train(pairs, tmp_path, "--channels", "TRITC", steps=1))
    model, pixels = load_model(tmp_path), scan((64, 64))
    np.testing.assert_array_equal(model.predict(pixels, 0.5), model.predict(pixels[1], 0.5))
