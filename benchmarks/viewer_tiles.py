"""How long `vstain view` takes to answer, over HTTP, on a gigapixel slide that is all tissue.

Each request is for a random place that was not asked for before, so no cache in the viewer helps. The files were just
written, so the system's does. The nuclei are simulated circles. The enlarger's input is an eighth as wide.

    python benchmarks/viewer_tiles.py DATA/dsd_paired/manifest.csv --stainer runs/compact --enlarger msr
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from common import fields_of, table, tiled_slide

from monai_vstain.slides import TILE_PX, PyramidWriter, quadtree_order

CIRCLE = 9 * np.stack([f(np.linspace(0, 2 * np.pi, 21)) for f in (np.cos, np.sin)], axis=1)


def write_slides(folder, manifest, side, nuclei):
    inputs, targets = (fields_of(manifest, column, "val") for column in ("input", "target"))
    tiled_slide(folder / "flat.tif", inputs, side, mpp=0.25)
    tiled_slide(folder / "low.tif", [field[::2, ::2].repeat(2, 1) for field in targets], side // 8, mpp=2.0)
    crops = itertools.cycle(field[:TILE_PX, :TILE_PX] for field in targets)
    with PyramidWriter(folder / "pyramid.ome.tif", (side, side), (0.25, 0.25), "jpeg") as writer:
        for row, column in quadtree_order(side // TILE_PX, side // TILE_PX):
            writer.write(row, column, next(crops))
        writer.finish()
    outline = ",".join(["[%.1f,%.1f]"] * len(CIRCLE))
    line = '\n{"type":"Feature","geometry":{"type":"Polygon","coordinates":[[' + outline + ']]},"properties":{}}'
    with (folder / "flat.nuclei.geojson").open("w") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for n, centre in enumerate(np.random.default_rng(0).uniform(10, side - 10, (nuclei, 2))):
            file.write("," * bool(n) + line % tuple((centre + CIRCLE).ravel().tolist()))
        file.write("\n]}\n")


@contextmanager
def viewer(*arguments):
    """Its link. Prints how long it took to start, and its peak memory."""
    start, words = time.perf_counter(), [sys.executable, "-m", "monai_vstain.cli", "view", *map(str, arguments)]
    process = subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
    try:
        link = next(line.split()[1] for line in process.stdout if line.startswith("Open"))
        urlopen(link).read()
        ready = time.perf_counter() - start
        yield link
    finally:
        process.terminate()
        peak = os.wait4(process.pid, 0)[2].ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"view {' '.join(Path(word).name for word in words[4:])}: ready in {ready:.1f} s, {peak:.0f} MB", flush=True)


def timed(title, link, path, zooms, count):
    """A row of the table, for up to ``count`` tiles at each zoom, no two of which share a generated block."""
    with urlopen(link + "scene") as response:
        width = json.load(response)["panes"][0]["box"][2]
    milliseconds = []
    for zoom in zooms:
        places = np.indices([int(width * 2.0**zoom / 256)] * 2)[:, int(zoom == -1) :: 8, ::8].reshape(2, -1).T
        for x, y in np.random.default_rng(zoom + 100).permutation(places)[:count]:
            start = time.perf_counter()
            with urlopen(f"{link}{path}/{zoom}/{x}/{y}") as response:
                assert response.read()
            milliseconds.append(1000 * (time.perf_counter() - start))
    return [title, len(milliseconds), *(f"{value:.0f}" for value in np.percentile(milliseconds, [50, 95, 100]))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="its val rows are tiled")
    parser.add_argument("--stainer", help="a stain model for its inputs")
    parser.add_argument("--enlarger", help="a super-resolution model")
    parser.add_argument("--side", type=int, default=32768)
    parser.add_argument("--nuclei", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, help="keep the slides here, for the next run")
    given, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name:
        folder, every_zoom = given.folder or Path(name), range(-int(np.log2(given.side / 256)), 1)
        if not (folder / "flat.nuclei.geojson").exists():
            write_slides(folder, given.manifest, given.side, given.nuclei)
        with viewer(folder / "pyramid.ome.tif", "--overlay", folder / "flat.nuclei.geojson") as link:
            rows.append(timed("Stored pyramid, every zoom", link, "pane/0", every_zoom, 30))
            rows.append(timed(f"Overlay of {given.nuclei:,} nuclei, every zoom", link, "overlay/0/0", every_zoom, 10))
        with viewer(folder / "flat.tif", *["--model", given.stainer] * bool(given.stainer)) as link:
            rows.append(timed("Stored without a pyramid, every zoom", link, "pane/0", every_zoom, 30))
            if given.stainer:
                rows.append(timed("Stained on demand, full and half size", link, "pane/1", (0, -1), 15))
        if given.enlarger:
            with viewer(folder / "low.tif", "--model", given.enlarger) as link:
                rows += [timed(f"Enlarged x{2**zoom} on demand", link, "pane/1", [zoom], 15) for zoom in (1, 2, 3)]
    table(["Tile of 256 px", "Requests", "Median, ms", "95th percentile, ms", "Slowest, ms"], rows)
