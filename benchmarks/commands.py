"""Time every command beside the first release, and print the table of docs/benchmarks.md.

    python benchmarks/commands.py runs/cmu_small_region.svs runs/speed [--size quick] [--jobs stain qc] [--python]

The release comes from this checkout's git history. Each job runs in a new process on one thread. Inputs and models
are made once, in FOLDER; the stains' models learn for a few steps only, unless --models names two runs of ``vstain
demo``, of today and of the release. --python times the Python interface in place of the command line, and --peers
adds MONAI's sliding window, InstanSeg's network (if it is installed) and ITK's alignment, on the same inputs.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from common import table

RELEASE, HERE = "c70801b", Path(__file__).resolve().parent
_QUICK = {"stain": 16, "tiles": 30, "nuclei": 0.5, "msr": 4, "qc": 16, "evaluate": 6, "pair": 0.5}
SIZES = {
    "quick": _QUICK,
    "tenfold": {name: 10 * size for name, size in _QUICK.items()} | {"pair": 1},
    "full": {"stain": 64, "tiles": 1000, "nuclei": 4, "msr": 16, "qc": 64, "evaluate": 40, "pair": 1},
}
_PREDICT = "import monai_vstain; monai_vstain.load_model({!r}).predict_slide({!r}, 'out/{}', overwrite=True)"


class Job(NamedTuple):
    title: str
    command: str
    python: str | None = None


JOBS = {
    "info": Job("`info`", "info tile.ome.tif"),
    "tile": Job("`infer`, one tile of 256 px", "infer {model} --input tile.ome.tif"),
    "stain": Job(
        "`infer` with its trust map, {stain} Mpx",
        "infer {model} --input stain.ome.tif",
        _PREDICT.format("{model}", "stain.ome.tif", "a.ome.tif"),
    ),
    "tiles": Job("`infer`, {tiles} tiles of 256 px", "infer {model} --input tiles"),
    "nuclei": Job(
        "`infer nuclei`, {nuclei} Mpx",
        "infer nuclei --input nuclei.ome.tif",
        _PREDICT.format("nuclei", "nuclei.ome.tif", "a.nuclei.geojson"),
    ),
    "msr": Job(
        "`infer msr` at ×8, {msr} Mpx made",
        "infer msr --input msr.ome.tif --scale 8",
        _PREDICT.format("msr", "msr.ome.tif", "a.ome.tif"),
    ),
    "qc": Job(
        "`qc`, {qc} Mpx",
        "qc qc.ome.tif",
        "from pathlib import Path; from monai_vstain import analysis, pairing; "
        "pairing.grade_slides(Path('qc.ome.tif'), Path('out'), analysis.StainThresholds())",
    ),
    "evaluate": Job(
        "`evaluate`, {evaluate} fields of 384 px",
        "evaluate {model} --manifest fields.csv",
        "from monai_vstain.bundle import run_model; "
        "run_model('{model}', 'evaluation', manifest='fields.csv', output_dir='out')",
    ),
    "pair": Job(
        "`pair`, fields of 512 px",
        "pair --manifest pairs.csv --field_size 512",
        "from monai_vstain.pairing import *; PairingRun('pairs.csv', 'out', FieldOptions(512)).run()",
    ),
    "register": Job(
        "`register`, affine in the release",
        "register fixed.ome.tif moving.ome.tif",
        "from monai_vstain.registration import register_slides; from monai_vstain.slides import open_slide; "
        "register_slides(open_slide('fixed.ome.tif'), open_slide('moving.ome.tif'))",
    ),
}
PEERS = {
    "MONAI's `SlidingWindowInferer` with our stain network, without a trust map": "sliding_window('{model}')",
    "InstanSeg's network alone, on the pixels of `infer nuclei`": "instanseg()",
    "ITK's mutual information from 36 starts, on the slides of `register`": "itk()",
}


class Timing(NamedTuple):
    wall: float
    work: float
    peak_mb: float
    stages: list[tuple[str, float]]


def run(tree: Path, folder: Path, code: str) -> Timing:
    """Run ``code`` in a new process in ``folder``, with the package of ``tree``."""
    subprocess.run(["rm", "-rf", folder / "out"], check=True)
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
    environment, started = os.environ | threads | {"PYTHONPATH": str(tree)}, time.perf_counter()
    command = [sys.executable, HERE / "timed.py", "timing.json", code]
    with (folder / "log.txt").open("w") as log:
        _, status, usage = os.wait4(
            subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log).pid, 0
        )
    if status:
        sys.exit(f"{code}\n{(folder / 'log.txt').read_text()[-2000:]}")
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Timing(time.perf_counter() - started, peak_mb=peak_mb, **json.loads((folder / "timing.json").read_text()))


def as_code(command: str) -> str:
    words = command.split() + ["--output_dir", "out"] * (command[:4] != "info" and "--output_dir" not in command)
    return f"import sys; from monai_vstain.cli import main; sys.argv[1:] = {words}; main()"


def prepare(options: argparse.Namespace, folder: Path) -> dict[str, Path]:
    """The two trees by the names of their models' folders, after making whatever is missing."""
    trees = {"today": HERE.parent, "release": options.folder.resolve() / RELEASE}
    if not trees["release"].is_dir():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=HERE.parent, check=True, stdout=subprocess.PIPE)
        trees["release"].mkdir(parents=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=trees["release"], check=True)
    folder.mkdir(exist_ok=True)
    if not (folder / "pairs.csv").exists():
        arguments = f"{str(options.slide.resolve())!r}, '.', {SIZES[options.size]}"
        run(trees["today"], folder, f"import command_inputs; command_inputs.make({arguments})")
    for index, (name, tree) in enumerate(trees.items()):
        if options.models:
            (folder / f"given_{name}").unlink(missing_ok=True)
            (folder / f"given_{name}").symlink_to(options.models[index].resolve())
        elif not (folder / name / "configs/model.json").exists():
            run(tree, folder, as_code(f"train registain --manifest fields.csv --max_steps 40 --output_dir {name}"))
    return {"given_" * bool(options.models) + name: tree for name, tree in trees.items()}


def row(job: Job, options: argparse.Namespace, trees: dict[str, Path], folder: Path) -> list[str]:
    code = job.python if options.python and job.python else as_code(job.command)
    now, then = (run(tree, folder, code.format(model=model)) for model, tree in trees.items())
    if options.stages:
        print(", ".join(f"{name} {seconds:.2f}" for name, seconds in now.stages), file=sys.stderr)
    both = [f"{now.work:.2f} ({then.work:.2f})", f"{now.wall:.1f} ({then.wall:.1f})"]
    slowest = f"`{now.stages[0][0]}`" if now.stages else ""
    memory = f"{now.peak_mb:.0f} ({then.peak_mb:.0f})"
    return [job.title.format(**SIZES[options.size]), both[0], f"{then.work / now.work:.1f}", both[1], memory, slowest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("slide", type=Path, help="an H&E slide at 20×, which fits in memory")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", choices=SIZES, default="quick")
    parser.add_argument("--jobs", nargs="*", choices=JOBS, default=list(JOBS))
    parser.add_argument("--models", nargs=2, type=Path, metavar=("TODAY", "RELEASE"))
    parser.add_argument("--python", action="store_true")
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--stages", action="store_true", help="also list the CPU seconds of the slowest modules")
    options = parser.parse_args()
    folder = options.folder.resolve() / options.size
    trees = prepare(options, folder)
    header = ["Job (the release in brackets)", "CPU s without imports", "Times as fast", "Wall s", "Peak MB", "Slowest"]
    table(header, (row(JOBS[name], options, trees, folder) for name in options.jobs))
    if options.peers:
        model, has_instanseg = next(iter(trees)), importlib.util.find_spec("instanseg")
        codes = {
            name: f"import command_peers; command_peers.{call.format(model=model)}" for name, call in PEERS.items()
        }
        found = ((n, run(trees[model], folder, code)) for n, code in codes.items() if has_instanseg or "Inst" not in n)
        print()
        table(
            ["Peer", *header[1:5:2], header[4]],
            ([n, f"{t.work:.2f}", f"{t.wall:.1f}", round(t.peak_mb)] for n, t in found),
        )


if __name__ == "__main__":
    main()
