"""What a field of the paper's size costs, and how fast training can read patches with and without cutting it first.

    python benchmarks/field_cutting.py FOLDER

It uses four fields of the made-up slides that large_registration.py has left in FOLDER.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import numpy as np
from large_registration import true_transform

from monai_vstain.data import Row
from monai_vstain.pairing import FieldOptions
from monai_vstain.pairing.cutting import PairCutter
from monai_vstain.pairing.jobs import list_jobs
from monai_vstain.pairing.records import field_files
from monai_vstain.registration import WarpedSlide
from monai_vstain.registration.affine import distance
from monai_vstain.registration.mutual_information import load_itk
from monai_vstain.slides import Slide, open_slide

SIDE, FIELD, PATCH = 40_000, 2048, 256


def patches_per_second(slides: list[Slide], corner: list[int]) -> float:
    started = time.perf_counter()
    for location in np.random.default_rng(0).integers(0, FIELD - PATCH, (100, 2)) + corner:
        for slide in slides:
            slide.read(location.tolist(), (PATCH, PATCH))
    return 100 / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    files = {"input": f"fixed_{SIDE}.tif", "target": f"moving_{SIDE}.ome.tif", "transform": "transform.json"}
    job = list_jobs([Row(files, "the made-up pair", folder)], FieldOptions(), folder / "cut")[0]
    cutter = PairCutter(job, fingerprint=str(time.time()))
    whole = [field.id for field in cutter.run(min_tissue=np.inf, insisted=()).fields if field.tissue == 1]
    load_itk()

    started = time.perf_counter()
    fields = [field for field in cutter.run(np.inf, whole[:: len(whole) // 4][:4]).fields if field.measures]
    seconds, back = (time.perf_counter() - started) / len(fields), np.linalg.inv(true_transform(SIDE))
    errors = [distance(np.array(field.moving_to_fixed) @ back, np.eye(3), field.area.points(4)) for field in fields]
    print(f"{seconds:.1f} s a field; worst error {max(errors):.2f} px; settled by {[field.method for field in fields]}")

    cut = field_files(job.folder, fields[0])
    through = [cutter.source, WarpedSlide(cutter.target, true_transform(SIDE), (SIDE, SIDE))]
    print(f"Patches a second through the transform: {patches_per_second(through, fields[0].box[1::-1]):.0f}")
    print(f"From cut fields: {patches_per_second([open_slide(path) for path in cut], [0, 0]):.0f}")
    print(f"One field on disk: {sum(path.stat().st_size for path in cut) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
