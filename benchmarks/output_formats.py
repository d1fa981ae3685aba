"""What DICOM and OME-Zarr output cost beside OME-TIFF.

    python benchmarks/output_formats.py runs/demo/model runs/demo/data/simulated.ome.tif --side 4096

It stains a square slide that repeats the middle of the scan. With --writer_only it writes that middle's stain over and
over, which is what remains if the network takes no time. Each format runs in a process of its own.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from common import table

from monai_vstain import load_model
from monai_vstain.slides import TILE_PX, PyramidWriter, open_slide, quadtree_order
from monai_vstain.utils.files import remove

FORMATS = [(".ome.tif", "jpeg"), (".dcm", "jpeg"), (".ome.zarr", "jpeg"), (".ome.tif", "deflate"), (".dcm", "deflate")]


def repeated(tile, side, mpp, path, compression, **options):
    with PyramidWriter(path, (side, side), mpp, compression, **options) as writer:
        for cell in quadtree_order(side // TILE_PX, side // TILE_PX):
            writer.write(*cell, tile)
        writer.finish()


def measured(write, path, compression):
    """CPU seconds, and the process's peak MB."""
    start = time.process_time()
    write(path, compression=compression)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def stain(run, slide, path, compression):
    load_model(run, "cpu").predict_slide(slide, path, compression=compression, trust=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("scan")
    parser.add_argument("--side", type=int, default=4096, help="a multiple of 512")
    parser.add_argument("--writer_only", action="store_true")
    options = parser.parse_args()
    scan, rows, first = open_slide(options.scan), [], None
    middle = scan.read((np.subtract(scan.shape, TILE_PX) // 2).tolist(), (TILE_PX, TILE_PX))
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        picture = load_model(options.run, "cpu").predict(middle, scan.mpp[0]).transpose(1, 2, 0).copy()
        if options.writer_only:
            write = partial(repeated, picture, options.side, scan.mpp)
        else:
            channels = {"channel_names": scan.channel_names, "dtype": scan.dtype}
            repeated(middle.transpose(1, 2, 0), options.side, scan.mpp, folder / "scan.tif", "deflate", **channels)
            write = partial(stain, options.run, folder / "scan.tif")
        for ending, compression in FORMATS:
            path = folder / f"result{ending}"
            with ProcessPoolExecutor(1, fork) as process:
                found = np.array(process.submit(measured, write, path, compression).result())
            first = found if first is None else first
            size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
            lossless = compression == "deflate" or ending == ".ome.zarr"
            ratios = (f"{ratio:.2f}" for ratio in found / first)
            rows.append([f"`{ending}`{', lossless' * lossless}", f"{found[0]:.1f}", *ratios, f"{size / 1e6:.0f}"])
            remove(path)
    table([f"{options.side**2 / 1e6:.0f} Mpx", "CPU s", "Times the TIFF's", "Peak memory, likewise", "MB"], rows)


if __name__ == "__main__":
    main()
