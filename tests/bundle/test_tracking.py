"""MONAI's ``--tracking mlflow``. MONAI imports MLflow wherever it finds it, so ``make test`` installs it apart."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest

APART = Path(sys.prefix) / "tracking"
SCRIPT = """
import pathlib, sys, monai.bundle
from monai_vstain.bundle import bundle_folder
from tests.trainings import trainings

for name, job in trainings(pathlib.Path(sys.argv[1])).items():
    config = bundle_folder(job.pop("bundle")) / "configs/train.yaml"
    job |= {"manifest": str(job["manifest"]), "output_dir": str(job["output_dir"]), "max_steps": 2}
    job |= {"tracking_uri": f"sqlite:///{sys.argv[1]}/all.db", "run_name": name} if name != "nuclei" else {}
    for _ in range({"cyclegan": 0, "nuclei": 2}.get(name, 1)):
        monai.bundle.run("training", config_file=str(config), tracking="mlflow", **job)
"""


def logged(store):
    with closing(sqlite3.connect(store)) as database:
        return set(database.execute("select runs.name, key, step from metrics join runs using (run_uuid)"))


@pytest.mark.skipif(not (APART.is_dir() or find_spec("mlflow")), reason="MLflow is not installed")
def test_every_training_logs_its_losses_and_scores_to_a_local_store(tmp_path):
    root = Path(__file__).parents[2]
    environment = os.environ | {"PYTHONPATH": f"{root}{os.pathsep}{APART}", "MLFLOW_DISABLE_TELEMETRY": "true"}
    environment.pop("MLFLOW_TRACKING_URI", None)
    done = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "Already trained" in done.stdout  # Tracking does not make it another run.
    for name in ("registain", "ecut", "stepff", "msr"):
        assert {(name, "train_loss", 2), (name, "score", 1)} <= logged(tmp_path / "all.db")
    assert {"train_loss", "dice"} <= {key for _, key, _ in logged(tmp_path / "runs/nuclei/mlruns.db")}
