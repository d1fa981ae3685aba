"""Checks every bundle on the first GPU, times it, and writes one table. See docs/cluster.md.

    make gpu-check

It needs no data and no network. Each check has a process and a time limit of its own, so that a failure costs only its
row. Without a GPU it runs small on the CPU.
"""

import argparse
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import skimage.data
import speed_slides
import speed_training
import torch
from common import table, tiled_slide
from ignite.engine import Events

from monai_vstain import load_model
from monai_vstain.bundle import run_bundle, run_model
from monai_vstain.inferers import SlideInferer, Window
from monai_vstain.models import select_device
from monai_vstain.utils import reuse_freed_memory, usable_cores

BUNDLES, PRESETS = ("registain", "ecut", "nuclei", "stepff", "msr"), ("compact", "paper")
TOLERANCES = {"float32": 1, "float16": 2}  # Of 255.
# For the CPU. On a GPU, `paper` keeps its widths.
SMALL = {
    ("ecut", "paper"): {"presets::paper::generator::width": 4, "presets::paper::discriminator::channels": [4] * 4},
    ("nuclei", "paper"): {"presets::paper::widths": [4] * 5},
    ("stepff", "paper"): {"presets::paper::encoder": "texture"},
    ("registain", "paper"): {"presets::paper::generator::channels": [4] * 5},
    ("msr", "paper"): {"presets::paper::arguments": {"width": 4, "growth": 2, "blocks": 1}}
    | {"discriminators::published::width": 2},
}
PICTURE = np.ascontiguousarray(skimage.data.immunohistochemistry())


class StopHalfWay:
    """A handler that does what a scheduler does to a job."""

    def attach(self, engine):
        half_way = Events.ITERATION_COMPLETED(once=engine.max_steps // 2)
        engine.add_event_handler(half_way, lambda: os.kill(os.getpid(), signal.SIGTERM))


def train_and_resume(bundle, preset, manifest, run, device):
    on_gpu = device != "cpu"
    options = speed_training.OWN_OPTIONS.get(bundle, {}) | ({} if on_gpu else SMALL.get((bundle, preset), {}))
    options |= {"preset": preset, "device": device, "max_steps": 24 if on_gpu else 2, "batch_size": 2}
    options |= {"patch_size": (128 if on_gpu else 48) // (3 if bundle == "msr" else 1), "num_workers": 2 * on_gpu}
    options |= {f"presets::{preset}::validations": 1, "train::handlers": [{"_target_": StopHalfWay}]}
    options |= {"folds": 2} if (bundle, preset) == ("nuclei", "paper") else {}
    manifest = manifest.with_name("images.csv") if bundle in ("stepff", "msr") else manifest
    train = partial(run_bundle, bundle, "training", manifest=manifest, output_dir=run, **options)
    try:
        train()
    except SystemExit as stop:
        if not str(stop).startswith("Interrupted"):
            raise
    if not list(run.glob("checkpoints/step_*.pt")) or (run / "models").exists():
        raise RuntimeError("SIGTERM left no checkpoint to go on from")
    try:
        train()
    except SystemExit:
        if not (run / "models/model.pt").exists():  # So short a run may well be called a poor model.
            raise
    return f"{load_model(run, 'cpu').facts.training['steps']} steps"


def infer(run, source, device):
    run_model(run, "inference", input=source, output_dir=run / "inferred", device=device)
    return f"{len(list((run / 'inferred').iterdir()))} files"


def output_of(run, device, half):
    """From 0 to 255: the pixels of an image, the maps of nuclei, or the probabilities of classes."""
    model, pixels = load_model(run, device, SlideInferer(64, half=half)), PICTURE.transpose(2, 0, 1)
    if model.facts.bundle == "nuclei":
        tile = torch.from_numpy(pixels[None, :, :96, :96] / 127.5 - 1).float().to(device)
        return model.inferer.runner(model.frozen)(tile, Window(0, 0, 96, 96))[0].cpu().numpy() * 255
    if model.facts.bundle == "stepff":
        return model.predict(pixels[:, :256, :256]) * 255
    return model.predict(pixels[:, :16, :16] if model.facts.bundle == "msr" else pixels[:, :96, :96]).astype(float)


def compare_with_cpu(run, device):
    wanted = output_of(run, "cpu", False)
    errors = {name: np.abs(output_of(run, device, name == "float16") - wanted).max() for name in TOLERANCES}
    said = ", ".join(f"{name} within {error:.2g}/255" for name, error in errors.items())
    if not all(error <= TOLERANCES[name] for name, error in errors.items()):
        raise RuntimeError(said)
    return said


def bundle_checks(bundle, preset, manifest, device):
    run = manifest.with_name(f"{bundle}_{preset}")
    yield partial(train_and_resume, bundle, preset, manifest, run, device)
    yield partial(infer, run, manifest.with_name("small.tif"), device)
    yield partial(compare_with_cpu, run, device)


def time_staining(run, side, device):
    model, slide = load_model(run, device), run / "slide.ome.tif"
    speed_slides.encode(slide, PICTURE, side)
    ways = speed_slides.ways_of(model, PICTURE, slide, side, torch.device(device))
    names = "Ours with the trust map", "Ours", "The stock way", "The network alone"
    mapped, ours, stock, alone = (
        side**2 / 1e6 / min(ways[name]()[0] for _ in range(1 + (device != "cpu" and name != "The stock way")))
        for name in names
    )
    others = f"stock MONAI {stock:.3g}, the network alone {alone:.4g}"
    return f"{mapped:.3g} Mpx/s on {side} px, or {ours:.3g} without the trust map; {others}"


def time_training(manifest, preset, steps, device):
    options = {"preset": preset, "max_steps": steps, "device": device}
    options |= SMALL.get(("registain", preset), {}) | {"patch_size": 48} if device == "cpu" else {}
    plain, ours = (
        speed_training.steps_per_second(loop, speed_training.trainer_of("registain", manifest, **options))
        for loop in (speed_training.plain_loop, speed_training.our_loop)
    )
    return f"{ours:.3g} steps/s; a plain loop {plain:.3g}"


def timings(manifest, preset, device):
    side, steps = ({"compact": 12288, "paper": 6144}[preset], 120) if device != "cpu" else (512, 4)
    if device != "cpu" and torch.cuda.get_device_properties(device).total_memory > 60e9:
        side *= 2  # Stock MONAI holds the whole slide on the GPU, several times.
    yield partial(time_staining, manifest.with_name(f"registain_{preset}"), side, device)
    yield partial(time_training, manifest, preset, steps, device)


def work(checks, results, log, threads):
    """In a process of its own: send each check's verdict, what it found, and its seconds."""
    torch.set_num_threads(threads)
    warnings.simplefilter("ignore")
    reuse_freed_memory()
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
        for check in checks:
            start = time.perf_counter()
            try:
                result = "ok", check()
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                result = "FAILED", f"{type(error).__name__}: {error}".splitlines()[0][:160].replace("|", "/")
            results.send((*result, f"{time.perf_counter() - start:.0f}"))


def rows_of(title, names, checks, log, deadline, threads):
    context = multiprocessing.get_context("forkserver")
    receiver, sender = context.Pipe(duplex=False)
    process, rows = context.Process(target=work, args=(list(checks), sender, log, threads)), []
    process.start()
    sender.close()
    for name in names:
        try:
            on_time = receiver.poll(max(deadline - time.monotonic(), 0))
            rows.append([title, name, *(receiver.recv() if on_time else ("FAILED", "out of time", ""))])
        except EOFError:
            rows.append([title, name, "FAILED", f"its process died; see {log}", ""])
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    process.kill()
    process.join()
    return rows


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output_dir", type=Path, default=Path("runs/gpu_check"), help="for the table and the logs")
    parser.add_argument("--minutes", type=float, default=7.5, help="what is not done by then counts as failed")
    parser.add_argument("--bundles", nargs="+", choices=BUNDLES, default=BUNDLES)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    given, start, device, cores = parser.parse_args(arguments), time.monotonic(), str(select_device()), usable_cores()
    given.output_dir.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    multiprocessing.set_forkserver_preload(["speed_slides", "speed_training"])
    if device == "cpu":
        machine, at_once = "No GPU was found, so this ran small on the CPU", cores
    else:
        gpu = torch.cuda.get_device_properties(device)
        machine, at_once = gpu.name, max(min(cores, gpu.total_memory // (6 << 30)), 1)

    with tempfile.TemporaryDirectory() as folder:
        manifest = speed_training.write_set(
            Path(folder), PICTURE[:512, :512] if device != "cpu" else PICTURE[:256, :256]
        )
        tiled_slide(manifest.with_name("small.tif"), [PICTURE], 256 if device != "cpu" else 64)

        def checked(job):
            names = "Trains, stops and resumes", "Infers", "Equals the CPU"
            checks, log = bundle_checks(*job, manifest, device), given.output_dir / "{}_{}.log".format(*job)
            return rows_of("`{}` `{}`".format(*job), names, checks, log, start + given.minutes * 40, 1)

        with ThreadPoolExecutor(at_once) as pool:
            jobs = [(bundle, preset) for preset in given.presets for bundle in given.bundles]
            rows = [row for part in pool.map(checked, jobs) for row in part]
        for preset in given.presets if "registain" in given.bundles else ():  # One at a time, on an idle machine.
            checks, log = timings(manifest, preset, device), given.output_dir / f"speed_{preset}.log"
            names = "Stains from file to file", "A training step"
            rows += rows_of(f"`registain` `{preset}`", names, checks, log, start + given.minutes * 60, cores)

    failed = sum(row[2] != "ok" for row in rows)
    with (given.output_dir / "table.md").open("w") as file, redirect_stdout(file):
        print(f"{machine}: {cores} cores, torch {torch.__version__}, {time.monotonic() - start:.0f} s.\n")
        table(["Model", "Check", "Result", "Found", "Seconds"], rows)
        print(f"\n{failed} of {len(rows)} checks failed.")
    print((given.output_dir / "table.md").read_text(), end="")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
