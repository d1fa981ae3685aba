import json
import os
import shutil
import subprocess
import sys

import monai.bundle
import numpy as np
import pytest
import torch

from monai_vstain import load_model
from monai_vstain.bundle import bundle_folder
from monai_vstain.models import load_counter
from monai_vstain.slides import open_slide
from tests.helpers import fails, vstain

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
CONFIGS = bundle_folder("registain") / "configs"


@pytest.fixture
def moved(run_folder, tmp_path, monkeypatch):
    """The run elsewhere, without what may be deleted, and another working directory."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(
        run_folder, tmp_path / "far away/lung", ignore=shutil.ignore_patterns("report", "checkpoints")
    )


def monai_run(*arguments):
    command = [sys.executable, "-m", "monai.bundle", "run", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)


def test_a_moved_folder_gives_the_same_pixels_in_every_way(moved, pairs, tmp_path):
    source = shutil.copy(pairs.parent / "af4.ome.tif", tmp_path / "slide#1.tif")
    vstain("infer", moved, "--input", source, "--output_dir", "ours", "--compression", "deflate")
    config = moved / "configs/inference.json"
    result = monai_run(
        "inference",
        "--config_file",
        config,
        "--input",
        "slide#1.tif",
        "--output_dir=2024_01",
        "--compression",
        "deflate",
    )
    assert result.returncode == 0, result.stderr
    expected = load_model(moved).predict(open_slide(source).read(), mpp=0.5)
    for folder in ("ours", "2024_01"):
        np.testing.assert_array_equal(open_slide(f"{folder}/slide#1.stained.ome.tif").read(), expected)


def test_monai_loads_and_verifies_it(moved):
    network = monai.bundle.load("lung", bundle_dir=moved.parent, workflow_type="inference")
    torch.testing.assert_close(network.state_dict(), load_model(moved).network.state_dict(), rtol=0, atol=0)
    assert not any(module.training for module in network.modules())
    files = {"meta_file": str(moved / "configs/metadata.json"), "config_file": str(moved / "configs/inference.json")}
    monai.bundle.verify_net_in_out("network_def", **files)


def test_a_folder_named_as_a_shipped_model_is_announced_and_never_taken_unasked(moved, caplog, monkeypatch):
    monkeypatch.chdir(moved.rename(moved.with_name("nuclei")).parent)
    assert load_counter("auto", [0.5]).facts.bundle == "nuclei"
    assert not caplog.text
    assert load_model("nuclei").facts.bundle == "registain"
    assert "not the shipped one" in caplog.text


def test_the_model_zoos_plain_run_evaluates(moved, pairs):
    monai.bundle.run(config_file=str(moved / "configs/evaluate.json"), manifest=str(pairs), output_dir="scores")
    assert json.loads((moved.parents[1] / "scores/metrics.json").read_text())["rows"] == "test"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_stpes": 1}, "--max_stpes: is not an option here; did you mean --max_steps?"),
        ({"registration": "flase"}, "--registration flase: must be true or false."),
        ({"max_steps": 0}, "--max_steps 0: must be a whole number from 1."),
        ({"manifest": None}, "--manifest is missing"),
        ({"losses::pixel::treshold": 1}, "unexpected keyword argument 'treshold'"),
        ({"weights::adverserial": 1}, "there is no loss 'adverserial'"),
        ({"device": "gpu"}, "--device gpu: there is no such device"),
    ],
)
def test_a_bad_override_is_one_line(pairs, tmp_path, options, message):
    with pytest.raises(SystemExit) as exit_:
        monai.bundle.run(
            "training",
            config_file=str(CONFIGS / "train.yaml"),
            **{"manifest": pairs, "output_dir": tmp_path / "run"} | options,
        )
    assert message in exit_.value.code
    assert "\n" not in exit_.value.code
    assert not (tmp_path / "run").exists()


def test_the_text_false_switches_registration_off(pairs, tmp_path):
    options = {"manifest": pairs, "output_dir": tmp_path, "max_steps": 1, "registration": "false"}
    monai.bundle.run("training", config_file=str(CONFIGS / "train.yaml"), **options)
    assert "registration" not in torch.load(tmp_path / "checkpoints/step_000000001.pt", weights_only=True)["trainer"]


def test_vstain_runs_nothing_from_the_folder_or_from_options(moved, pairs, tmp_path):
    code = "$open('ran', 'w')"
    for name in ("inference.json", "evaluate.json", "metadata.json"):
        (moved / "configs" / name).write_text(json.dumps({"initialize": code, "inference": code}))
    vstain(
        "infer", moved, "--input", shutil.copy(pairs.parent / "af4.ome.tif", code + ".tif"), "--output_dir", "@out#1"
    )
    assert f"--by {code}: the manifest has no such column" in fails(
        "evaluate", moved, "--manifest", pairs, "--by", code
    )
    assert {code + ".stained.ome.tif", code + ".trust.json"} <= set(os.listdir("@out#1"))
    assert not (tmp_path / "ran").exists()


class Pickled:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda weights, facts: weights.unlink(), "model.pt: is missing"),
        (lambda weights, facts: os.truncate(weights, 9000), "model.pt: is truncated"),
        (lambda weights, facts: torch.save({"x": Pickled()}, weights), "more than tensors"),
        (lambda weights, facts: torch.save({"x": torch.ones(1)}, weights), "does not fit"),
        (lambda weights, facts: facts.write_text("{"), "model.json: is damaged"),
        (lambda weights, facts: facts.write_text('{"format_version": 99}'), "upgrade"),
    ],
)
def test_a_damaged_model_is_one_line(moved, pairs, damage, cause):
    damage(moved / "models/model.pt", moved / "configs/model.json")
    message = fails("infer", moved, "--input", pairs)
    assert cause in message
    assert "\n" not in message
    assert os.listdir() == ["far away"]


def test_inference_without_weights_is_an_error(pairs):
    assert "ships no weights" in fails("infer", "registain", "--input", pairs)
    with pytest.raises(SystemExit, match="holds no trained model"):
        monai.bundle.run("inference", config_file=str(CONFIGS / "inference.yaml"), input=pairs)


def test_the_folder_names_no_path_of_the_machine_that_made_it(run_folder, pairs):
    for path in [*run_folder.glob("configs/*"), run_folder / "docs/README.md"]:
        assert str(pairs.parents[1]) not in path.read_text()
