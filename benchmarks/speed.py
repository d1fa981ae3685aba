"""How fast this machine stains and trains, beside the stock ways. See docs/cluster.md.

    python benchmarks/speed.py

It needs no data: slides and training sets are made from one RGB picture of tissue. Speed does not depend on the
weights, so the models are all but untrained. Times are taken inside the process, after imports and a warm-up.
"""

import argparse
import logging
import platform
import tempfile
import warnings
from pathlib import Path

import numpy as np
import skimage.data
import speed_slides
import speed_training
import torch

from monai_vstain.models import select_device
from monai_vstain.slides import open_slide
from monai_vstain.utils import reuse_freed_memory, usable_cores

PARTS = ("slides", "training", "precision")
BUNDLES = ("registain", "ecut", "nuclei", "stepff", "msr")
DEFAULTS = {
    # On 3,072 px the stock way's overlap costs what it does on a whole slide: 1.78 pixels run for each one made.
    "cpu": {"side": 3072, "steps": 60, "presets": ["compact"]},
    "gpu": {"side": 12288, "steps": 200, "presets": ["compact", "paper"]},
}


def options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:2])
    parser.add_argument("--device")
    parser.add_argument("--image", type=Path, help="8-bit RGB, all tissue, of 512 px or more (default: scikit-image's)")
    parser.add_argument("--side", type=int, help="slides: in pixels")
    parser.add_argument("--rounds", type=int, default=3, help="slides: the median of so many timings counts")
    parser.add_argument("--steps", type=int, help="training: in each run; the first quarter is not timed")
    parser.add_argument("--presets", nargs="+", help="training: compact, paper or both")
    parser.add_argument("--bundles", nargs="+", choices=BUNDLES, default=BUNDLES, help="training: which")
    parser.add_argument("--model", help="precision: a trained model that takes --image")
    parser.add_argument("--mpp", type=float, help="precision: the pixel size of --image")
    given = parser.parse_args()
    if "precision" in given.parts and not given.model:
        parser.error("precision needs --model")
    given.device = select_device(given.device)
    for name, value in DEFAULTS["cpu" if given.device.type == "cpu" else "gpu"].items():
        setattr(given, name, getattr(given, name) or value)
    return given


if __name__ == "__main__":
    given = options()
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", message="parsing config_file")
    reuse_freed_memory()  # As the commands do, and here for the stock ways too.
    picture = open_slide(given.image).read().transpose(1, 2, 0) if given.image else skimage.data.immunohistochemistry()
    picture = np.ascontiguousarray(picture)
    chip = torch.cuda.get_device_name(given.device) if given.device.type == "cuda" else platform.machine()
    print(f"{chip}, {usable_cores()} cores, {torch.get_num_threads()} threads, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        manifest = speed_training.write_set(folder, picture)
        if "slides" in given.parts:
            run = speed_training.brief_run(manifest, folder / "run", given.device)
            speed_slides.report_speed(run, picture, folder, given.side, given.rounds, given.device)
        if "training" in given.parts:
            speed_training.report(manifest, given.bundles, given.presets, given.steps, given.device)
        if "precision" in given.parts:
            speed_slides.report_precision(given.model, picture, given.mpp, given.device)
