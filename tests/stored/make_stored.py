"""Makes stored.tar.xz: tiny runs, checkpoints, results, a transform and a study, as release 0.1.0 stores them.

All images and answers are simulated. It needs that release's package and test helpers, so run it from there:

    git worktree add ../released c70801b && cd ../released && PYTHONPATH=. python PATH/TO/make_stored.py
"""

import json
import os
import shutil
import tarfile
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from monai_vstain import load_model
from monai_vstain.bundle import run_bundle
from monai_vstain.engines import BudgetTrainer
from monai_vstain.viewer.study.answers import AnswerStore
from monai_vstain.viewer.study.plan import read_plan
from tests.helpers import painted, save_scan, save_stain, scattered, stain, vstain, write_labelled, write_pairs
from tests.registration.sections import disturbed, label_free, section, write_table

ARCHIVE = Path(__file__).resolve().with_name("stored.tar.xz")
SHARED = {"patch_size": 48, "batch_size": 2, "device": "cpu"}
OPTIONS = {
    "registain": {"manifest": "pairs/pairs.csv", "max_steps": 40},
    "ecut": {"manifest": "pairs/pairs.csv", "max_steps": 6, "nuclei": "bright", "target_mpp": 0.5},
    "nuclei": {"manifest": "labelled/nuclei.csv", "max_steps": 80, "learning_rate": 0.02},
    "msr": {"manifest": "scans/scans.csv", "max_steps": 6, "patch_size": 16},
    "stepff": {"manifest": "classes/classes.csv", "max_steps": 6, "folds": 2, "field_size": 48, "counter": "none"},
}
SMALL = {
    "registain": {"generator::channels": [4, 8], "discriminator::channels": [4, 4]},
    "ecut": {"generator::channels": [4, 6, 8], "discriminator::channels": [4, 4], "nce::width": 4},
    "nuclei": {"widths": [4, 8], "choices": {}},
    "msr": {"arguments": {"width": 4, "blocks": 2}},
    "stepff": {"optimizer": "adam", "hidden": 4},
}
INPUTS = {
    "registain": {"input": "pairs/af3.ome.tif", "compression": "deflate"},
    "ecut": {"input": "pairs/af3.ome.tif", "compression": "deflate"},
    "nuclei": {"input": "labelled/he2.png", "mpp": 0.5},
    "msr": {"input": "scans/low.png", "mpp": 2.0, "compression": "deflate", "scale": 2},
    "stepff": {"input": "classes/c1.png", "mpp": 0.5},
}


def write_images():
    for name in ("labelled", "scans", "classes", "slides"):
        Path(name).mkdir()
    write_pairs(Path("pairs"), ["train", "train", "val", "test"], (64, 96))
    rows = [
        {"id": f"MRN47{n}", "input": f"af{n}.ome.tif", "target": f"he{n}.png", "patient": f"Doe-{patient}"}
        | {"split": split, "note": f"Simulated, for Doe-{patient}"}
        for n, (patient, split) in enumerate([(0, "train"), (1, "train"), (1, "val"), (3, "test")])
    ]
    write_table(Path("pairs/pairs.csv"), rows)
    write_labelled(Path("labelled"), ["train", "val", "test"], (72, 72))
    rows = [
        {"image": save_stain(Path(f"scans/{split}.png"), np.kron(stain((64, 64), n), np.ones((4, 4)))).name}
        | {"split": split, "mpp": 0.25}
        for n, split in enumerate(["train", "val"])
    ]
    write_table(Path("scans/scans.csv"), rows)
    save_stain(Path("scans/low.png"), stain((32, 32), 2))
    rows = [
        {"image": save_stain(Path(f"classes/c{n}.png"), painted(scattered((48, 48), n, 15 + n % 2 * 15))).name}
        | {"label": ["crowded", "sparse"][n % 2], "group": f"Roe-{n // 2}", "mpp": 0.5}
        for n in range(8)
    ]
    write_table(Path("classes/classes.csv"), rows)
    save_scan(Path("slides/fixed.ome.tif"), label_free(section(0, 160)))
    save_stain(Path("slides/moving.png"), disturbed(section(0, 160), 90.0)[0])


def mostly_zeros(layer, reset=torch.nn.Conv2d.reset_parameters):
    """StepFF's encoder has fixed widths. Channels that start at zero stay there, and take no room in the archive."""
    reset(layer)
    layer.weight.data[4:] = layer.weight.data[:, 4:] = 0


def train(bundle):
    """Stop a run two steps before its end, keep a copy of that, and finish it."""
    options = SHARED | OPTIONS[bundle] | {"output_dir": f"runs/{bundle}", "checkpoint_seconds": 0}
    options |= {f"presets::compact::{key}": value for key, value in ({"validations": 2} | SMALL[bundle]).items()}
    options |= {"ecut": {"presets::compact::optimizer::max_side": 8}, "msr": {"optimizers::soap::max_side": 8}}.get(
        bundle, {}
    )
    step = BudgetTrainer._iteration

    def stopping(trainer, *arguments):
        if trainer.state.step == options["max_steps"] - 2:
            raise KeyboardInterrupt
        return step(trainer, *arguments)

    with patch.object(torch.nn.Conv2d, "reset_parameters", mostly_zeros) if bundle == "stepff" else nullcontext():
        with patch.object(BudgetTrainer, "_iteration", stopping), suppress(SystemExit):
            run_bundle(bundle, "training", **options)
        Path(f"unfinished/{bundle}/checkpoints").mkdir(parents=True)
        shutil.copy(max(Path(f"runs/{bundle}/checkpoints").glob("*.pt")), f"unfinished/{bundle}/checkpoints")
        run_bundle(bundle, "training", **options)
    last = max(Path(f"runs/{bundle}/checkpoints").glob("*.pt"))
    kept = last.read_bytes()
    for name in ("report", "checkpoints"):
        shutil.rmtree(f"runs/{bundle}/{name}")
    if bundle == "registain":
        last.parent.mkdir()
        last.write_bytes(kept)


def infer(bundle):
    """Its results, and what its bare network makes of fixed numbers."""
    words = [word for name, value in INPUTS[bundle].items() for word in (f"--{name}", value)]
    vstain("infer", f"runs/{bundle}", *words, "--output_dir", f"results/{bundle}")
    model = load_model(f"runs/{bundle}")
    image = np.random.default_rng(0).random((1, 2 if bundle == "registain" else 3, 8, 8), np.float32)
    with torch.no_grad():
        output = model.network(torch.from_numpy(image))[-1]  # For msr, the largest scale.
    np.savez(f"results/{bundle}.npz", image=image, output=output, id=model.id)


def study():
    Path("form.yaml").write_text("questions: [{name: quality, scale: [poor, fair, good]}]\n")
    rows = [{"id": n, "real": f"classes/c{n}.png", "generated": f"classes/c{n + 2}.png"} for n in range(2)]
    write_table(Path("cases.csv"), rows)
    options = "--form", "form.yaml", "--readers", "A,B", "--simulated", "--output_dir", "study"
    vstain("study", "create", "--manifest", "cases.csv", *options)
    store = AnswerStore(Path("study"))
    for number, reader in enumerate(read_plan(Path("study")).readers):
        for position in range(len(reader.trials)):
            store.note_showing(reader.name, position)
            store.save(reader.name, position, [[(position * position + number) % 3]], "", 1.0 + position)
    vstain("study", "analyse", "study", "--output_dir", "results/study")
    Path("results/study/report.html").unlink()


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_images()
        vstain("register", "slides/fixed.ome.tif", "slides/moving.png", "--output_dir", "registered")
        Path("registered/overlay.png").unlink()
        study()
        for name in OPTIONS:
            train(name)
            infer(name)
        options = {name: SHARED | own for name, own in OPTIONS.items()}
        Path("commands.json").write_text(json.dumps({"train": options, "infer": INPUTS}, indent=2))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=without_owner)
