"""The part of speed.py that trains."""

import io
import time
from contextlib import redirect_stdout

import numpy as np
import torch
from common import table
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from PIL import Image
from scipy import ndimage

from monai_vstain.bundle import bundle_folder, run_bundle
from monai_vstain.slides import write_png
from monai_vstain.utils import write_csv

OWN_OPTIONS = {
    "ecut": {"nuclei": "dark"},
    "stepff": {"counter": "none", "folds": 2, "field_size": 256, "pretrained": False},
    "msr": {"perceptual": "none"},
}


def write_set(folder, picture):
    """One manifest for every bundle: four turns of the picture, with made-up labels. Nothing can be learned from it."""
    rows = []
    for n in range(4):
        turned = np.ascontiguousarray(np.rot90(picture[:512, :512], n))
        write_png(folder / f"{n}.png", turned)
        grey = ndimage.gaussian_filter(turned.mean(axis=2), 3)
        Image.fromarray(ndimage.label(grey < np.percentile(grey, 15))[0].astype(np.uint16)).save(folder / f"n{n}.png")
        files = dict.fromkeys(("input", "target", "image"), f"{n}.png")
        rows.append(files | {"instances": f"n{n}.png", "label": n % 2, "group": n})
    write_csv(folder / "set.csv", rows)
    write_csv(folder / "images.csv", [row | {"input": ""} for row in rows])
    return folder / "set.csv"


def brief_run(manifest, folder, device):
    """A `compact` stain after one step, with its trust calibration."""
    options = {"max_steps": 1, "device": str(device), "registration": False, "adversary": False}
    with redirect_stdout(io.StringIO()):
        run_bundle("registain", "training", manifest=manifest, output_dir=folder, **options)
    return folder


def trainer_of(bundle, manifest, **options):
    """The bundle's trainer without validation, checkpoints and logs."""
    manifest = manifest.with_name("images.csv") if bundle in ("stepff", "msr") else manifest
    options |= OWN_OPTIONS.get(bundle, {}) | {"train::trainer::handlers": [], "train::trainer::max_epochs": 1}
    config, folder = bundle_folder(bundle) / "configs/train.yaml", manifest.with_name(bundle)
    workflow = ConfigWorkflow(str(config), workflow_type="train", manifest=manifest, output_dir=folder, **options)
    with redirect_stdout(io.StringIO()):
        return workflow.parser.get_parsed_content("train::trainer")


def plain_loop(trainer, tick):
    """The same step in float32, channels first, with plain Adam and patches from the host, reading its losses."""
    trainer.half = torch.backends.cudnn.benchmark = False
    for network in trainer.networks.values():
        network.to(memory_format=torch.contiguous_format).train()
    for optimizer in trainer.optimizers.values():
        for group in (optimizer.defaults, *optimizer.param_groups):
            group["fused"] = None
    for step, batch in zip(range(trainer.max_steps), trainer.loader, strict=False):
        trainer.state.step, trainer.state.progress = step, step / trainer.max_steps
        for loss in trainer.step({key: values.to(trainer.device) for key, values in batch.items()}).values():
            loss.item()
        tick(step + 1)


def our_loop(trainer, tick):
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: tick(trainer.state.step))
    trainer.run()


def steps_per_second(loop, trainer):
    first, last, times = max(trainer.max_steps * 2 // 3, 1), trainer.max_steps, []  # All losses are on by then.

    def tick(step):
        if step in (first, last):
            if trainer.device.type == "cuda":
                torch.cuda.synchronize(trainer.device)
            times.append(time.perf_counter())

    with redirect_stdout(io.StringIO()):
        loop(trainer, tick)
    return (last - first) / (times[1] - times[0])


def report(manifest, bundles, presets, steps, device):
    def row(bundle, preset):
        options = {"preset": preset, "max_steps": max(steps, 2), "device": str(device)}
        plain, ours = (steps_per_second(f, trainer_of(bundle, manifest, **options)) for f in (plain_loop, our_loop))
        return [f"`{bundle}`", f"`{preset}`", f"{plain:.3g}", f"{ours:.3g}", f"{ours / plain:.2f}"]

    print()
    rows = [row(bundle, preset) for bundle in bundles for preset in presets]
    table(["Training", "Preset", "Plain loop, steps/s", "Ours", "Ratio"], rows)
