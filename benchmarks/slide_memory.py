"""Peak memory of `vstain infer` on slides of 0.1 and 1 gigapixel that are all tissue.

python benchmarks/slide_memory.py DATA/dsd_paired/manifest.csv runs/quality/model
"""

import argparse
import tempfile
from pathlib import Path

from common import fields_of, table, tiled_slide, vstain

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="its val inputs are tiled")
    parser.add_argument("model", type=Path)
    parser.add_argument("--gigapixels", type=float, nargs="+", default=[0.1, 1.0])
    given = parser.parse_args()
    fields, results = fields_of(given.manifest, "input", "val"), []
    for size in given.gigapixels:
        with tempfile.TemporaryDirectory() as folder:
            slide = tiled_slide(Path(folder, "slide.tif"), fields, round((size * 1e9) ** 0.5))
            results.append((size, *vstain("infer", given.model, "--input", slide, "--output_dir", folder)))
    rows = [[size, f"{s:.0f}", f"{peak:.0f}", f"{peak / results[0][2]:.2f}"] for size, s, peak in results]
    table(["Gigapixels", "Seconds", "Peak MB", "Over the smallest"], rows)
