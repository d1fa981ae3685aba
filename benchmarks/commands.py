"""Time every command beside the first release, and print the table of docs/benchmarks.md.

    python benchmarks/commands.py runs/cmu_small_region.svs runs/speed [--size full] [--jobs stain qc] [--tenfold]

The release comes from this checkout's git history. Each job runs in a new process on one thread: by the command line,
by the Python interface, and by the best other program that installs here. That is MONAI's sliding window with our
stain network and no trust map, InstanSeg's network alone (if instanseg-torch is installed), and ITK's mutual
information from 36 starts. Inputs and models are made once, in FOLDER; the stains' models learn for a few steps only,
unless --models names two runs of ``vstain demo``, of today and of the release.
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
SIZES = {
    "quick": {"stain": 16, "tiles": 30, "nuclei": 0.5, "msr": 4, "qc": 16, "evaluate": 6, "pair": 0.5},
    "full": {"stain": 64, "tiles": 1000, "nuclei": 4, "msr": 16, "qc": 64, "evaluate": 40, "pair": 1},
}
_PREDICT = "import monai_vstain; monai_vstain.load_model({!r}).predict_slide({!r}, 'out/{}', overwrite=True)"


class Job(NamedTuple):
    title: str
    command: str | None
    python: str | None = None
    peer: str | None = None


JOBS = {
    "info": Job("`info`", "info tile.ome.tif"),
    "tile": Job("`infer`, one tile of 256 px", "infer {model} --input tile.ome.tif"),
    "stain": Job(
        "`infer` with its trust map, {stain} Mpx",
        "infer {model} --input stain.ome.tif",
        _PREDICT.format("{model}", "stain.ome.tif", "a.ome.tif"),
        "sliding_window('{model}')",
    ),
    "tiles": Job(
        "`infer`, {tiles} tiles of 256 px",
        "infer {model} --input tiles",
        "from monai_vstain.bundle import run_model; run_model('{model}', 'inference', input='tiles', output_dir='out')",
    ),
    "nuclei": Job(
        "`infer nuclei`, {nuclei} Mpx",
        "infer nuclei --input nuclei.ome.tif",
        _PREDICT.format("nuclei", "nuclei.ome.tif", "a.nuclei.geojson"),
        "instanseg()" if importlib.util.find_spec("instanseg") else None,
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
        "itk()",
    ),
    "stepff": Job(
        "`train stepff` for one step, {evaluate} fields to stain and count",
        "train stepff --manifest classes.csv --stainer {model} --folds 2 --max_steps 1",
    ),
    "rows": Job(
        "Reading {tiles} pairs of 256 px for `train`",
        None,
        "from monai_vstain.data import PairedTrainingSet; PairedTrainingSet('tiles.csv')",
    ),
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


def prepare(options: argparse.Namespace, scale: int = 1) -> Path:
    """The folder of inputs at so many times the chosen size, with both trees' models. What is missing is made."""
    root = options.folder.resolve()
    folder, release = root / f"{options.size}_{scale}", root / RELEASE
    if not release.is_dir():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=HERE.parent, check=True, stdout=subprocess.PIPE)
        release.mkdir(parents=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=release, check=True)
    folder.mkdir(exist_ok=True)
    if not (folder / "pairs.csv").exists():
        sizes = {name: scale * size for name, size in SIZES[options.size].items()}
        run(HERE.parent, folder, f"import command_inputs as c; c.make({str(options.slide.resolve())!r}, '.', {sizes})")
    for index, (name, tree) in enumerate({"today": HERE.parent, "release": release}.items()):
        model = options.models[index].resolve() if options.models else root / name
        if not (model / "configs/model.json").exists():
            run(tree, folder, as_code(f"train registain --manifest fields.csv --max_steps 40 --output_dir ../{name}"))
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(model)
    return folder


def row(job: Job, options: argparse.Namespace, folder: Path, larger: Path | None) -> list[str]:
    def today(code: str | None, inputs: Path | None = folder) -> Timing | None:
        return run(HERE.parent, inputs, code.format(model="today")) if code and inputs else None

    code = as_code(job.command) if job.command else job.python
    earlier = folder.with_name(RELEASE), folder, code.format(model="release")
    rounds = [(today(code), run(*earlier)) for _ in range(options.rounds)]  # In turn, so that both share the noise.
    now, then = (sorted(each, key=lambda timing: timing.work)[len(each) // 2] for each in zip(*rounds, strict=True))
    if options.stages:
        print(", ".join(f"{name} {seconds:.2f}" for name, seconds in now.stages), file=sys.stderr)
    python, peer = today(job.command and job.python), today(job.peer and f"import command_peers as p; p.{job.peer}")
    tenfold = today(code, None if "tile.ome.tif" in code else larger)
    return [
        job.title.format(**SIZES[options.size]),
        f"{now.work:.2f} ({then.work:.2f})",
        f"{then.work / now.work:.1f}",
        f"{now.wall:.1f} ({then.wall:.1f})",
        f"{now.peak_mb:.0f} ({then.peak_mb:.0f})",
        *(f"{other.work:.2f}" if other else "" for other in (python, peer)),
        f"{tenfold.work / now.work:.1f}; {tenfold.peak_mb:.0f}" if tenfold else "",
        f"`{now.stages[0][0]}`" if now.stages else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("slide", type=Path, help="an H&E slide at 20×, which fits in memory")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", choices=SIZES, default="quick")
    parser.add_argument("--jobs", nargs="*", choices=JOBS, default=list(JOBS))
    parser.add_argument("--models", nargs=2, type=Path, metavar=("TODAY", "RELEASE"))
    parser.add_argument("--rounds", type=int, default=1, help="today's and the release's are the median of so many")
    parser.add_argument("--tenfold", action="store_true", help="also run today's on ten times the input")
    parser.add_argument("--stages", action="store_true", help="also list the CPU seconds of the slowest modules")
    options = parser.parse_args()
    folders = prepare(options), prepare(options, 10) if options.tenfold else None
    header = ["Job (the release in brackets)", "CPU s", "Times as fast", "Wall s", "Peak MB", "From Python, CPU s"]
    header += ["Peer, CPU s", "Tenfold input: times as long; MB", "Slowest"]
    table(header, (row(JOBS[name], options, *folders) for name in options.jobs))


if __name__ == "__main__":
    main()
