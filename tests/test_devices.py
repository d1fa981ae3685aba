"""What a GPU's defaults bring with them, as far as a CPU can show it."""

import multiprocessing
import os
import pickle
import signal

import numpy as np
import pytest
import torch
from monai.bundle import ConfigWorkflow

from monai_vstain.bundle import bundle_folder, run_bundle
from monai_vstain.engines import RegiStainTrainer
from monai_vstain.inferers import SlideInferer, Window
from monai_vstain.models import select_device
from monai_vstain.utils import InputError, exit_on_failure
from tests.trainings import trainings

OPTIONS = {"max_steps": 40, "patch_size": 48, "batch_size": 2, "device": "cpu", "num_workers": 1}


def test_a_signal_to_the_workers_too_still_leaves_a_checkpoint(pairs, tmp_path, monkeypatch):
    step, others = RegiStainTrainer.step, set(multiprocessing.active_children())

    def signalling(self, batch):
        if self.state.step == 2:
            (worker,) = set(multiprocessing.active_children()) - others
            os.kill(worker.pid, signal.SIGTERM)
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, batch)

    monkeypatch.setattr(RegiStainTrainer, "step", signalling)
    with pytest.raises(SystemExit, match="Interrupted"):
        run_bundle("registain", "training", manifest=pairs, output_dir=tmp_path, **OPTIONS)
    assert (tmp_path / "checkpoints/step_000000003.pt").is_file()
    assert set(multiprocessing.active_children()) == others


def test_a_workers_refusal_is_one_line(pairs, tmp_path):
    wrong = {"augmentation": {"_target_": "RandFlipd", "keys": "img", "prob": 1}}
    with pytest.raises(SystemExit, match=r"^augmentation: fails [^\n]*$"):
        run_bundle("registain", "training", manifest=pairs, output_dir=tmp_path, **OPTIONS, **wrong)


def test_apples_gpu_is_refused():
    with pytest.raises(InputError, match="Apple"):
        select_device("mps")


def test_tiles_run_without_tf32():
    network, seen = torch.nn.Conv2d(1, 1, 1), []
    network.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.allow_tf32))
    SlideInferer(halo_px=0, half=False).runner(network)(torch.zeros(1, 1, 8, 8), Window(0, 0, 8, 8))
    assert seen == [False]
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("empty", [np.empty, torch.empty])
def test_too_little_memory_on_a_cpu_is_one_line(empty):
    with pytest.raises(SystemExit, match=r"^Out of memory; [^\n]*$"), exit_on_failure():
        empty(1 << 50)


@pytest.mark.parametrize("name", ["registain", "ecut", "nuclei", "stepff", "msr"])
def test_a_spawned_worker_cuts_the_same_patches(name, tmp_path):
    options = trainings(tmp_path)[name]
    config = bundle_folder(options.pop("bundle")) / "configs/train.yaml"
    dataset = ConfigWorkflow(str(config), workflow_type="train", **options).parser.get_parsed_content("train::dataset")
    torch.testing.assert_close(dataset[3], pickle.loads(pickle.dumps(dataset))[3], equal_nan=True)
