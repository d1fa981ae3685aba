"""What the survey and ``beer_lambert`` cost beside a trained stain, on a pyramid tiled from the demo's scan.

Usage: python benchmarks/recolouring.py runs/demo [SIDE_PX]
"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import tifffile
from common import table

from monai_vstain import load_model
from monai_vstain.slides import open_slide, survey_slide


def write_pyramid(path, scan, side):
    pixels = np.pad(scan.read(), [(0, 0), *((0, max(side - length, 0)) for length in scan.shape)], "wrap")
    pixels, options = pixels[:, :side, :side], {"tile": (512, 512), "photometric": "minisblack", "compression": "zstd"}
    sizes = {"PhysicalSizeY": scan.mpp[0], "PhysicalSizeX": scan.mpp[1]}
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(pixels, subifds=3, metadata={"Channel": {"Name": list(scan.channel_names)}} | sizes, **options)
        for _ in range(3):
            pixels = pixels.reshape(len(pixels), pixels.shape[1] // 2, 2, -1, 2).mean((2, 4), "f4").astype(pixels.dtype)
            file.write(pixels, subfiletype=1, **options)


def main(demo, side):
    stain, recolouring = load_model(demo / "model"), load_model("beer_lambert").with_options(nuclear=0)
    with tempfile.TemporaryDirectory() as folder:
        write_pyramid(path := Path(folder, "scan.ome.tif"), open_slide(demo / "data/simulated.ome.tif"), side)
        jobs = {
            "survey": lambda: survey_slide(open_slide(path)),
            "beer_lambert": lambda: recolouring.predict_slide(path, path.with_name("a.ome.tif"), overwrite=True),
            "stain": lambda: stain.predict_slide(path, path.with_name("b.ome.tif"), trust=False),
        }
        seconds = {}
        for name, job in jobs.items():
            start = time.process_time()
            job()
            seconds[name] = time.process_time() - start
        tracemalloc.start()
        jobs["survey"]()
        print(f"The survey's arrays peak at {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB.")
    rows = [[name, f"{own:.2f}", f"{own / seconds['stain']:.1%}"] for name, own in seconds.items()]
    table(["Job", "CPU seconds", "Of the stain's"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 8192)
