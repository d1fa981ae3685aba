"""`vstain infer nuclei` and `msr` from file to file, beside another checkout's, and InstanSeg's network.

    python benchmarks/nuclei_speed.py DATA/monuseg/manifest.csv --other ../monai-vstain-c70801b

Times are CPU seconds on one thread, without start-up. InstanSeg's row needs `pip install instanseg-torch`; its network
is untrained, which changes no time, and sees the same pixels at 0.5 µm.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fire
import torch
from common import fields_of, table, tiled_slide
from msr_speed import mosaic

from monai_vstain import load_model
from monai_vstain.networks import fold_norms
from monai_vstain.slides import at_pixel_size, open_slide
from monai_vstain.utils.memory import reuse_freed_memory

# Each model runs on a small slide first, which loads all that it needs.
TIMER = """
import contextlib, sys, time
from monai_vstain.cli import main
for job in sys.argv[1:]:
    model, slide, output = job.split("|")
    sys.argv, start = ["vstain", "infer", model, "--input", slide, "--output_dir", output], time.process_time()
    with contextlib.redirect_stdout(sys.stderr):
        if main():
            sys.exit(1)
    print(time.process_time() - start)
"""


def file_to_file(checkout, slides, folder):
    jobs = [f"{model}|{slide}|{folder}" for model, pair in slides.items() for slide in pair]
    environment = os.environ | {"PYTHONPATH": str(Path(checkout).resolve()), "OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-P", "-c", TIMER, *jobs], env=environment, text=True)
    return dict(zip(slides, map(float, printed.split()[1::2]), strict=True))


def instanseg_network():
    """As its makers' training script builds it by default."""
    from instanseg.utils.models.InstanSeg_UNet import InstanSeg_UNet

    return InstanSeg_UNet(3, [[2, 2, 1]], [256, 128, 64, 32])


@torch.inference_mode()
def network_rate(network, pixels):
    network, seconds = fold_norms(network).to(memory_format=torch.channels_last), []
    for _ in range(2):
        start = time.process_time()
        network(pixels.contiguous(memory_format=torch.channels_last))
        seconds.append(time.process_time() - start)
    return pixels[0, 0].numel() / 1e6 / min(seconds)


def main(manifest, other=None, side=6000, msr_side=1024):
    torch.set_num_threads(1)
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as name:
        folder, fields, low = Path(name), fields_of(manifest, "image", "test"), [mosaic(manifest)]
        slides = {
            "nuclei": [tiled_slide(folder / f"he{n}.tif", fields, n, 0.25) for n in (128, side)],
            "msr": [tiled_slide(folder / f"low{n}.tif", low, n, 2.0) for n in (32, msr_side)],
        }
        ours = file_to_file(Path(__file__).parents[1], slides, folder / "ours")
        theirs = file_to_file(other, slides, folder / "theirs") if other else dict.fromkeys(slides, float("nan"))
        rows = [
            (
                model,
                f"{n**2 / 1e6:.1f}",
                f"{ours[model]:.2f}",
                f"{theirs[model]:.2f}",
                f"{theirs[model] / ours[model]:.1f}",
            )
            for model, n in (("nuclei", side), ("msr", msr_side))
        ]
        table(("Model", "Megapixels in", "CPU s", "The other checkout's", "Times as fast"), rows)
        pixels = (
            torch.from_numpy(at_pixel_size(open_slide(slides["nuclei"][1]), 0.5).read((0, 0), (512, 512)))[None] / 255
        )
    rates = {"File to file": (side / 2) ** 2 / 1e6 / ours["nuclei"]}
    rates["Network alone"] = network_rate(load_model("nuclei", "cpu").network, pixels * 2 - 1)
    try:
        rates["InstanSeg's network alone"] = network_rate(instanseg_network(), pixels)
    except ModuleNotFoundError as error:
        print(f"\nInstanSeg is left out: {error}")
    print()
    table(("Nuclei", "Megapixels of 0.5 µm per CPU s"), [(name, f"{rate:.2f}") for name, rate in rates.items()])


if __name__ == "__main__":
    fire.Fire(main)
