"""What release 0.1.0 stored keeps opening, with the same results. make_stored.py made the archive, from simulations."""

import json
import shutil
import tarfile
from pathlib import Path

import monai.bundle
import numpy as np
import pytest
import torch

from monai_vstain import load_model
from monai_vstain.engines import BudgetTrainer
from monai_vstain.registration import read_transform
from monai_vstain.slides import open_slide
from tests.helpers import fails, vstain
from tests.registration.sections import read_table

BUNDLES = ("registain", "ecut", "nuclei", "msr", "stepff")
NAMES = (b"Doe-", b"MRN47", b"Roe-", b"c1.png", b"train.png")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    with tarfile.open(Path(__file__).with_name("stored.tar.xz")) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("stored"), filter="data")
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(unpacked, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(unpacked, tmp_path / "stored"))


def options(command, bundle, **changes):
    return json.loads(Path("commands.json").read_text())[command][bundle] | changes


def words(*arguments, **changes):
    return [word for name, value in options(*arguments, **changes).items() for word in (f"--{name}", value)]


def names_in(folder):
    shared = [p for p in Path(folder).rglob("*.*") if p.is_file() and not {"report", "checkpoints"} & {*p.parts}]
    assert shared
    return [(path, name) for path in shared for name in NAMES if name in path.read_bytes()]


def assert_same_results(bundle, folder):
    then = Path("results", bundle)
    if bundle == "nuclei":
        found, wanted = (read_table(each / "he2.nuclei.csv") for each in (folder, then))
        centres = [sorted((round(float(row["x"])), round(float(row["y"]))) for row in rows) for rows in (found, wanted)]
        assert centres[0] == centres[1] != []
    elif bundle == "stepff":
        found, wanted = (json.loads((each / "c1.classes.json").read_text()) for each in (folder, then))
        assert found["probabilities"] == pytest.approx(wanted["probabilities"], abs=1e-4)
    else:
        (path,) = then.glob("*.ome.tif")
        found, wanted = (open_slide(each / path.name).read()[..., :48].astype(int) for each in (folder, then))
        assert wanted.std(axis=(1, 2)).min() > 3  # This part is tissue.
        assert np.abs(found - wanted).max() <= 1


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_run_gives_the_same_results_by_vstain_and_by_its_own_configs(bundle):
    model, then = load_model(f"runs/{bundle}", "cpu"), np.load(f"results/{bundle}.npz")
    assert model.id == then["id"]
    with torch.no_grad():
        np.testing.assert_allclose(model.network(torch.from_numpy(then["image"]))[-1], then["output"], atol=1e-4)
    vstain("infer", f"runs/{bundle}", *words("infer", bundle), "--output_dir", "by_vstain")
    config = f"runs/{bundle}/configs/inference.json"
    monai.bundle.run("inference", config_file=config, **options("infer", bundle), output_dir="by_monai")
    for folder in ("by_vstain", "by_monai"):
        assert_same_results(bundle, Path(folder))


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_run_scores_by_its_own_config(bundle):
    extra = {"features": "none", "target_mpp": 0.5} if bundle == "ecut" else {}
    manifest, config = options("train", bundle)["manifest"], f"runs/{bundle}/configs/evaluate.json"
    monai.bundle.run("evaluation", config_file=config, manifest=manifest, output_dir="scores", **extra)
    rows = json.loads(Path("scores/metrics.json").read_text())["rows"]
    assert rows == {"msr": "val", "stepff": "out-of-fold"}.get(bundle, "test")


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_folder_of_results_is_known_as_finished(bundle, capsys):
    main = [
        path for path in Path("results", bundle).iterdir() if path.name.endswith((".tif", "s.geojson", "i.geojson"))
    ]
    before = [path.stat().st_mtime_ns for path in main]
    vstain("infer", f"runs/{bundle}", *words("infer", bundle), "--output_dir", f"results/{bundle}")
    assert [path.stat().st_mtime_ns for path in main] == before != []
    assert "Already done" in capsys.readouterr().out


@pytest.mark.parametrize("bundle", BUNDLES)
def test_an_unfinished_run_goes_on_from_its_weights_whatever_the_recipe_is_now(bundle, monkeypatch, capsys):
    (checkpoint,) = Path("unfinished", bundle).glob("checkpoints/*.pt")
    then, started, run = torch.load(checkpoint, weights_only=True)["trainer"], {}, BudgetTrainer.run

    def watched(trainer):
        started.update({key: values.clone() for key, values in trainer.result.state_dict().items()})
        run(trainer)

    monkeypatch.setattr(BudgetTrainer, "run", watched)
    command = "train", bundle, *words("train", bundle), "--output_dir", f"unfinished/{bundle}"
    if bundle == "registain":
        assert "holds a run with --seed 0;" in fails(*command, "--seed", 1)
        assert "other data" in fails(*command, "--manifest", swapped(Path("pairs/pairs.csv")))
    vstain(*command)
    assert f"Resuming from step {then['step']}. An earlier release" in capsys.readouterr().out
    shared = [key for key in then["result"] if bundle != "stepff" or ".encoders." in key]
    assert all(torch.equal(started[key], then["result"][key]) for key in shared)
    assert load_model(f"unfinished/{bundle}").facts.training["steps"] == then["step"] + 2
    assert not names_in(f"unfinished/{bundle}")
    vstain(*command)
    assert "Already trained" in capsys.readouterr().out


def swapped(manifest):
    manifest.with_name("other.csv").write_text(manifest.read_text().replace("he0", "he3"))
    return manifest.with_name("other.csv")


def test_a_run_that_was_taken_over_can_stop_and_resume_again(monkeypatch, capsys):
    command, step = ("train", "msr", *words("train", "msr"), "--output_dir", "unfinished/msr"), BudgetTrainer.run

    def stopping(trainer):
        step(trainer)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(BudgetTrainer, "run", stopping)
        assert "Interrupted" in fails(*command)
    vstain(*command)
    assert "Resuming from step 6.\n" in capsys.readouterr().out
    assert load_model("unfinished/msr").facts.network == load_model("runs/msr").facts.network


def test_a_finished_run_is_not_trained_again(capsys):
    vstain("train", "registain", *words("train", "registain"), "--output_dir", "runs/registain")
    assert "Already trained, by an earlier release's recipe" in capsys.readouterr().out


@pytest.mark.parametrize("bundle", BUNDLES)
def test_init_takes_a_run_and_leaves_its_names_behind(bundle):
    changes = {"max_steps": 1, "learning_rate": 1e-6}
    if bundle == "stepff":
        assert "trained on Roe-0" in fails("train", bundle, *words("train", bundle), "--init", "runs/stepff")
        Path("classes/classes.csv").write_text(Path("classes/classes.csv").read_text().replace("Roe", "Poe"))
        for image in Path("classes").glob("*.png"):
            image.write_bytes(image.read_bytes() + b"\0")
    vstain("train", bundle, *words("train", bundle, **changes), "--init", f"runs/{bundle}", "--output_dir", "tuned")
    before, after = (load_model(folder) for folder in (f"runs/{bundle}", "tuned"))
    first = next(key for key, values in before.network.state_dict().items() if values.ndim == 4 and "weight" in key)
    torch.testing.assert_close(*(model.network.state_dict()[first] for model in (before, after)), atol=1e-3, rtol=0)
    assert after.facts.training["initial_model"] == before.id
    assert not names_in("tuned")


def test_a_transform_lays_its_slide_where_it_did():
    with open_slide("slides/fixed.ome.tif") as fixed, open_slide("slides/moving.png") as moving:
        matrix = read_transform(Path("registered/transform.json"), fixed, moving).matrix
    np.testing.assert_allclose(
        matrix[:2], json.loads(Path("registered/transform.json").read_text())["moving_to_fixed"][:2]
    )
    np.testing.assert_allclose(np.abs(matrix[:2, :2]), [[0, 1], [1, 0]], atol=0.01)


def test_a_study_gives_the_same_answers_and_statistics():
    vstain("study", "analyse", "study", "--output_dir", "again")
    for name in ("answers.csv", "statistics.csv"):
        now = read_table(Path("again", name))
        for row in read_table(Path("results/study", name)):
            cells = {column: cell for column, cell in row.items() if cell and column != "format_version"}
            if row.get("statistic", "").endswith("paired_t"):  # CHANGELOG.md: it has another interval and test now.
                cells = {
                    column: cell for column, cell in cells.items() if column not in ("low", "high", "p", "p_groups")
                }
            assert any(cells.items() <= other.items() for other in now), row
