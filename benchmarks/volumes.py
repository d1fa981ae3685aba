"""CPU time and peak allocated memory of projecting a simulated photoacoustic volume, in each array format.

python benchmarks/volumes.py
"""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import h5py
import nibabel
import numpy as np
from common import table
from scipy.io import savemat

from monai_vstain.slides import open_slide


def save_v73(path, volume):
    with h5py.File(path, "w", userblock_size=512) as file:
        dataset = file.create_dataset("signal", data=volume.T, compression="gzip", compression_opts=1)
        dataset.attrs["MATLAB_class"] = np.bytes_("int16")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


WRITERS = {
    "volume.npy": np.save,
    "volume.nii": lambda path, volume: nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), path),
    "volume.nii.gz": lambda path, volume: nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), path),
    "version6.mat": lambda path, volume: savemat(path, {"signal": volume}),
    "version7.3.mat": save_v73,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=512, help="of the int16 cube")
    random, side = np.random.default_rng(0), parser.parse_args().side
    volume = random.integers(-9, 9, [side] * 3, np.int16) * random.integers(1, 4, (side, side, 1), np.int16)
    expected, rows = np.abs(volume).max(axis=2), []
    for name, write in WRITERS.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, name), volume)
            tracemalloc.start()
            start = time.process_time()
            projection = open_slide(f"{folder}/{name}::axes=yxz").read()[0]
            seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        rows.append([name, f"{seconds:.1f}", f"{peak / 1e6:.0f}", np.array_equal(projection, expected)])
    print(f"The volume holds {volume.nbytes / 1e6:.0f} MB.")
    table(["File", "CPU seconds", "Peak MB", "Exact"], rows)
