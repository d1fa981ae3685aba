"""What the tutorials share: a folder to work in, simulated scans, the command, and pictures."""

from __future__ import annotations

import os
import random
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import tifffile
from scipy import ndimage

from monai_vstain.cli import main
from monai_vstain.registration import apply_flow
from monai_vstain.reports import false_colour
from monai_vstain.slides import open_slide
from monai_vstain.transforms import SIMULATED_CHANNELS, random_flow, simulate_label_free, unit_range

CHECKOUT = Path(__file__).resolve().parents[1]
SLIDE = CHECKOUT / "runs/cmu_small_region.svs"
MPP = 0.499
SECTION_PX = (600, 1280)
_LEFT = 600
_TOPS = {"a": 560, "b": 1160, "c": 1760, "d": 2360}


def start(folder: str) -> None:
    """Work in ``folder``, taken from the checkout, with four sections of the CC0 slide under ``sections/``.

    ``a.he.ome.tif`` is the real stain of section a, and ``a.scan.ome.tif`` a label-free scan simulated from it. The
    first call downloads the slide, through pip.
    """
    if not SLIDE.exists():
        subprocess.run([sys.executable, CHECKOUT / "benchmarks/demo_slide.py", SLIDE], check=True)
    (CHECKOUT / folder / "sections").mkdir(parents=True, exist_ok=True)
    os.chdir(CHECKOUT / folder)
    for name, top in _TOPS.items():
        if not (scan := Path(f"sections/{name}.scan.ome.tif")).exists():
            with open_slide(SLIDE) as slide:
                stain = slide.read((top, _LEFT), SECTION_PX)
            save(f"sections/{name}.he.ome.tif", stain, MPP)
            save(scan, simulate_label_free(unit_range(stain), np.random.default_rng(top)), MPP)
    print(f"Working in {Path.cwd()}")


def save(path: Path | str, pixels: np.ndarray, mpp: float) -> None:
    """Write a (3, H, W) stain or a (1 or 2, H, W) simulated scan as OME-TIFF, with ``mpp`` µm per pixel."""
    # A fixed UUID gives the same file each time, so that a notebook can be run again.
    metadata = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp, "UUID": "00000000-0000-4000-8000-000000000000"}
    Path(path).parent.mkdir(exist_ok=True)
    if len(pixels) == 3:
        tifffile.imwrite(path, pixels.transpose(1, 2, 0), photometric="rgb", metadata=metadata)
    else:
        names = SIMULATED_CHANNELS if len(pixels) == 2 else ["simulated absorption"]
        tifffile.imwrite(path, pixels, metadata=metadata | {"axes": "CYX", "Channel": {"Name": names}})


def simulate_photoacoustic(stain: np.ndarray) -> np.ndarray:
    """A (1, H, W) uint16 look-alike of an ultraviolet photoacoustic scan of a (3, H, W) uint8 stain: bright nuclei."""
    density = -np.log(stain.clip(8, 243) / 243)
    signal = ndimage.gaussian_filter(0.8 * density[0] + 0.2 * density[1], 0.7)
    return np.random.default_rng(0).normal(500 + 8000 * signal, 80).clip(0).astype(np.uint16)[None]


def remount(stain: np.ndarray, degrees: float, mirror: bool) -> np.ndarray:
    """A (3, H, W) uint8 stain as a second scanner might see it: stretched by about 2 px, turned, perhaps mirrored."""
    flow = random_flow(stain.shape[1:], 2.0, np.random.default_rng(0), spacing_px=256)
    moved = apply_flow(stain.astype(np.float32), flow)[:, :, :: -1 if mirror else 1]
    turned = [ndimage.rotate(channel, degrees, cval=np.percentile(channel, 95)) for channel in moved]
    return np.rint(turned).clip(0, 255).astype(np.uint8)


def vstain(command: str) -> None:
    """Run ``vstain COMMAND`` as a terminal would, but in this process, which saves loading MONAI each time."""
    main(shlex.split(command))


def show(**panels: np.ndarray | str) -> None:
    """Draw image files or (C, H, W) arrays side by side, under their names. All but 8-bit RGB gets false colours."""
    _, axes = plt.subplots(1, len(panels), figsize=(13, 6), squeeze=False, layout="constrained")
    for axis, (name, panel) in zip(axes[0], panels.items(), strict=True):
        pixels = open_slide(panel).read() if isinstance(panel, str) else panel
        rgb = len(pixels) == 3 and pixels.dtype == np.uint8
        axis.imshow(pixels.transpose(1, 2, 0) if rgb else false_colour(pixels))
        axis.set_title(name.replace("_", " "))
        axis.set_axis_off()
    plt.show()


def answer_at_random(study: str) -> None:
    """Stand in for the readers of a ``--simulated`` study, who answer by chance, without seeing an image."""
    from monai_vstain.viewer.study.answers import AnswerStore
    from monai_vstain.viewer.study.plan import read_plan

    plan, draw = read_plan(Path(study)), random.Random(0)
    if not plan.simulated:
        raise ValueError(f"{study}: is a real study; create one with --simulated.")
    store = AnswerStore(Path(study))
    for reader in plan.readers:
        for position, trial in enumerate(reader.trials):
            choices = [[draw.randrange(len(q.options)) for q in asked] for asked in plan.asked(trial).values()]
            store.save(reader.name, position, choices, comment="", seconds=draw.uniform(5, 20))
