"""Each notebook's cells, in this process, on smaller sections and with fewer steps than its ``parameters`` cell has."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch

TUTORIALS = Path(__file__).parents[1] / "tutorials"
SHORT = {
    "1_paired_staining": {"STEPS": 20},
    "2_unpaired_staining": {"STEPS": 20},
    "3_nuclei_and_classes": {"STEPS": 10, "FOLDS": 2},
    "4_super_resolution": {"STEPS": 1},
    "5_reader_study": {},
    "6_your_own_project": {"STEPS": 15},
    "7_recolouring": {},
    "8_fluorescence": {"STEPS": 20},
}


def code_cells(name):
    cells = json.loads((TUTORIALS / f"{name}.ipynb").read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def run(name, folder):
    """The notebook's variables after its last cell."""
    variables, short = {}, SHORT[name] | {"FOLDER": str(folder)}
    with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng():
        patch.chdir(TUTORIALS)
        patch.syspath_prepend(TUTORIALS)
        patch.setattr("toolbox.SECTION_PX", (384, 704))
        patch.setattr(plt, "show", plt.close)
        for number, cell in enumerate(code_cells(name), 1):
            exec(compile("".join(cell["source"]), f"{name}, code cell {number}", "exec"), variables)
            if "parameters" in cell["metadata"].get("tags", ()):
                assert short.keys() <= variables.keys()
                variables |= short
    return variables


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not (TUTORIALS.parent / "runs/cmu_small_region.svs").exists():
        pytest.skip("the demo's slide is absent; 'make test' fetches it")
    plt.switch_backend("agg")
    return tmp_path_factory.mktemp("tutorials")


@pytest.fixture(scope="module")
def paired(folder):
    return run("1_paired_staining", folder)


def test_every_notebook_is_run_here_and_stored_without_outputs():
    assert sorted(path.stem for path in TUTORIALS.glob("*.ipynb")) == list(SHORT)
    for name in SHORT:
        assert "parameters" in code_cells(name)[0]["metadata"]["tags"]
        assert not any(cell["outputs"] or cell["execution_count"] for cell in code_cells(name))


def test_paired_staining(paired, folder):
    for name, mirrored in ("a", False), ("c", True):
        assert json.loads((folder / f"paired/aligned/{name}/transform.json").read_text())["mirrored"] == mirrored
    assert set(paired["scores"].group) == {"c"}
    assert json.loads((folder / "stained/bright.trust.json").read_text())["verdict"] == "review"


def test_unpaired_staining(folder):
    assert np.isfinite(run("2_unpaired_staining", folder)["scores"].psnr).all()
    assert json.loads((folder / "unpaired_scores/metrics.json").read_text())["rows"] == "test"


@pytest.mark.usefixtures("paired")
def test_nuclei_and_classes(folder):
    assert run("3_nuclei_and_classes", folder)["measures"]["real"]["count"] > 30
    (row,) = pd.read_csv(folder / "classified/predictions.csv").itertuples()
    assert row.p_epithelium + row.p_stroma == pytest.approx(1, abs=1e-3)


def test_super_resolution(folder):
    found = run("4_super_resolution", folder)
    errors = {name: np.square(pixels - found["real"].astype(int)).mean() for name, pixels in found["versions"].items()}
    assert errors["generated"] < errors["bicubic"]


@pytest.mark.usefixtures("paired")
def test_reader_study(folder):
    found = run("5_reader_study", folder)
    assert len(found["answers"]) == 3 * 2 * len(found["images"])
    assert set(found["overall"].statistic) == {"paired_t", "fleiss_kappa"}


def test_your_own_project(folder):
    sharpness = run("6_your_own_project", folder)["scores"].sharpness
    assert sharpness["mean_colour"] == 0 < sharpness["berhu"]
    report = json.loads((folder / "refocus_run/report/metrics.json").read_text())
    assert report["metrics"]["psnr"] > report["baseline"]["psnr"]
    assert pd.read_csv(folder / "refocused/blurred.sharp.csv").name.tolist() == ["b"]


def test_recolouring(folder):
    run("7_recolouring", folder)
    assert len(list(folder.glob("recoloured/*.stained.ome.tif"))) == 2


def test_fluorescence(folder):
    assert list(run("8_fluorescence", folder)["channels"]) == ["simulated absorption"]
    assert len(list(folder.glob("two_stains/*.stained.ome.tif"))) == 2
