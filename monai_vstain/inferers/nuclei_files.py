"""The files of a slide's nuclei, written as they are found."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import orjson
import pandas as pd

from monai_vstain.analysis.morphometry import SHAPE_COLUMNS, neighbour_distances, summary_of
from monai_vstain.analysis.trust.real_nuclei import RealNuclei
from monai_vstain.slides import TissueMask
from monai_vstain.slides.window import Window
from monai_vstain.utils import Unfinished, all_or_nothing, blamed_on, staged_file, write_csv, write_json

FORMAT_VERSION = 1
_HEAD, _TAIL = b'{"type":"FeatureCollection","features":[', b"\n]}\n"


def nuclei_paths(geojson: Path) -> dict[str, Path]:
    """The four results for ``NAME.nuclei.geojson``. The summary is written last, and marks the slide as finished."""
    tables = {"nuclei": ".csv", "tiles": ".tiles.csv", "summary": ".json"}
    return {"outlines": geojson} | {name: geojson.with_name(geojson.stem + end) for name, end in tables.items()}


class NucleiWriter:
    """Appends outlines and measurements to unfinished files, which :meth:`finish` turns into the four results.

    Args:
        path: the GeoJSON to make; see :func:`nuclei_paths`.
        shape: (rows, columns) of the input file.
        mpp: its pixel size along (rows, columns); without one, measurements are in pixels.
        fingerprint: identifies the job and its blocks. A writer with the same one goes on from :meth:`checkpoint`.
        real: what a virtual stain says of its nuclei. Each then has a ``p_real``, and their count is corrected.
        frame: the part of the input in which nuclei are looked for; by default all.

    Attributes:
        unit: a pixel's size in the measurements' unit.
        done: the blocks that were added.
    """

    def __init__(
        self,
        path: Path,
        shape: tuple[int, int],
        mpp: tuple[float, float] | None,
        fingerprint: str | None,
        real: RealNuclei | None = None,
        frame: Window | None = None,
    ) -> None:
        self.frame = frame or Window(0, 0, *shape)
        self.real, self._columns = real, len(SHAPE_COLUMNS) + bool(real)
        self.paths, self.shape, self.in_um = nuclei_paths(path), shape, bool(mpp)
        self.unit, self._length = np.array(mpp or (1.0, 1.0)), "um" if mpp else "px"
        self._unfinished = Unfinished(path, fingerprint, spools=1)
        self.done: set[tuple[int, int]] = set()
        self._files: list[BinaryIO] = []

    def __enter__(self) -> Self:
        self._files = self._unfinished.__enter__().files
        self.done = {(int(row), int(column)) for row, column in self._unfinished.state.get("done", ())}
        return self

    def __exit__(self, *error: Any) -> None:
        self._unfinished.__exit__(*error)

    def add(self, block: tuple[int, int], shapes: np.ndarray, outlines: Iterable[np.ndarray]) -> None:
        """Store a block's nuclei: ``SHAPE_COLUMNS`` in ``unit``, then any ``p_real``, and closed (x, y) outlines."""
        text, spool = self._files
        first, areas = spool.tell() // (8 * self._columns) + 1, shapes[:, 2].round(3).tolist()
        with blamed_on(self.paths["outlines"]):
            for number, (outline, area) in enumerate(zip(outlines, areas, strict=True), first):
                measurements = {"id": number, f"area_{self._length}2": area}
                if self.real:
                    measurements["p_real"] = round(float(shapes[number - first, -1]), 3)
                feature = {
                    "type": "Feature",
                    "geometry": {"type": "Polygon", "coordinates": [np.ascontiguousarray(outline).round(2)]},
                    "properties": {"objectType": "detection", "measurements": measurements},
                }
                text.write(b",\n" if number > 1 else _HEAD + b"\n")
                text.write(orjson.dumps(feature, option=orjson.OPT_SERIALIZE_NUMPY))
            spool.write(shapes.tobytes())
        self.done.add(block)

    def checkpoint(self) -> None:
        """Make all blocks so far survive a kill, if the writer has a fingerprint."""
        self._unfinished.checkpoint(done=sorted(self.done))

    def finish(self, mask: TissueMask, frame: Window, field_px: int, about: Mapping[str, Any]) -> None:
        """Write the tables and the summary, and give every file its name.

        Args:
            mask: the tissue, in the input's pixels, whose area densities are taken over.
            frame: the part of the input that ``mask`` covers.
            field_px: the side of the tiles in the table of tiles, in the input's pixels.
            about: goes into the summary.
        """
        with blamed_on(self.paths["outlines"]):
            self._files[0].write(_TAIL if self._files[0].tell() else _HEAD + _TAIL)
        self._unfinished.sync()
        shapes = np.fromfile(self._files[1].name).reshape(-1, self._columns)
        distances, centres, length = neighbour_distances(shapes[:, :2]), shapes[:, :2] / self.unit, self._length
        table = pd.DataFrame(
            {
                "id": np.arange(1, len(shapes) + 1),
                "x": centres[:, 1],
                "y": centres[:, 0],
                f"area_{length}2": shapes[:, 2],
                f"major_axis_{length}": shapes[:, 3],
                f"minor_axis_{length}": shapes[:, 4],
                f"neighbour_{length}": distances,
            }
        )
        members = table.groupby([centres[:, 0] // field_px, centres[:, 1] // field_px]).indices
        tiles, tissue = [], 0.0
        for cell in np.ndindex(*(-(-side // field_px) for side in self.shape)):
            y, x = cell[0] * field_px, cell[1] * field_px
            height, width = min(field_px, self.shape[0] - y), min(field_px, self.shape[1] - x)
            part = Window(y, x, y + height, x + width).overlap(frame).inside(frame)
            share = mask.area(part.location, part.size) / (height * width) if min(part.size) else 0.0
            inside = members.get(cell, np.zeros(0, int))
            area = share * height * width * self.unit.prod()
            tissue += area
            if share or len(inside):
                box = {"x": x, "y": y, "width": width, "height": height, "tissue": share}
                tiles.append(box | summary_of(shapes[inside, 2], distances[inside], area, self.in_um))
        whole = summary_of(shapes[:, 2], distances, tissue, self.in_um)
        if self.real:
            table["p_real"] = shapes[:, -1]
            whole |= self.real.corrected_count(shapes[:, -1])
        with all_or_nothing():
            with staged_file(self.paths["nuclei"]) as file:
                table.to_csv(file, index=False, float_format="%.3f", chunksize=50_000)
            write_csv(self.paths["tiles"], tiles)
            write_json(
                self.paths["summary"],
                {"format_version": FORMAT_VERSION, **about, "tiles": len(tiles), "morphometry": whole},
            )
            self._unfinished.finish()
