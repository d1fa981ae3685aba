"""The time that the trust map adds to staining from file to file, and its memory as slides grow. They are all tissue.

python benchmarks/trust_cost.py DATA/dsd_paired/manifest.csv runs/quality/model
"""

import argparse
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from common import fields_of, table, tiled_slide

from monai_vstain import load_model
from monai_vstain.utils import reuse_freed_memory


def seconds(model, slide, trust):
    start = time.perf_counter()
    model.predict_slide(slide, slide.with_name("slide.stained.ome.tif"), overwrite=True, trust=trust)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="its val inputs are tiled")
    parser.add_argument("model", type=Path)
    parser.add_argument("--side", type=int, default=8192, help="of the slide that is timed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--memory_sides", type=int, nargs="*", default=[4096, 16384])
    given = parser.parse_args()
    reuse_freed_memory()  # As the commands do.
    model, fields, rows = load_model(given.model), fields_of(given.manifest, "input", "val"), []
    if model.calibration is None:
        sys.exit(f"{given.model} has no trust calibration.")
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "slide.tif"
        for side in sorted(given.memory_sides):
            model.assess(tiled_slide(path, fields, side, model.facts.mpp))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
            rows.append([side, f"{peak:.0f}"])
        if rows:
            table(["Slide side, px", "Peak memory of the map alone, with Python, MB"], rows)
        if given.rounds:
            seconds(model, tiled_slide(path, fields, given.side, model.facts.mpp), True)  # Takes its memory.
            pairs = [(seconds(model, path, False), seconds(model, path, True)) for _ in range(given.rounds)]
            table(["Without, s", "With, s", "Added"], [[f"{a:.2f}", f"{b:.2f}", f"{b / a - 1:.0%}"] for a, b in pairs])
            print(f"Median added: {statistics.median(b / a - 1 for a, b in pairs):.0%}.")
