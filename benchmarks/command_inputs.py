"""The part of commands.py that makes its inputs, from one real H&E slide. Label-free scans are simulated."""

import math
from pathlib import Path

import cv2
import numpy as np
import tifffile

from monai_vstain.registration import WarpedSlide
from monai_vstain.registration.affine import Box, rotation, scaling
from monai_vstain.slides import ArraySlide, open_slide, thumbnail, write_png
from monai_vstain.transforms import simulate_label_free
from monai_vstain.utils import write_csv

MPP, FIELD_PX, TILE_PX = 0.5, 384, 256


def save(path: Path, pixels: np.ndarray, mpp: float = MPP) -> str:
    """A tiled TIFF without a pyramid: JPEG for colour, and otherwise Deflate."""
    colour = pixels.dtype == np.uint8
    tifffile.imwrite(
        path,
        pixels.transpose(1, 2, 0) if colour else pixels,
        tile=(256, 256),
        compression="jpeg" if colour else "deflate",
        compressionargs={"level": 95 if colour else 1},
        metadata={"axes": "YXS" if colour else "CYX", "PhysicalSizeX": mpp, "PhysicalSizeY": mpp},
    )
    return path.name


def mirrored_out(pixels: np.ndarray, megapixels: float) -> np.ndarray:
    side = round(1000 * math.sqrt(megapixels))
    return np.pad(pixels, [(0, 0), *((0, max(side - n, 0)) for n in pixels.shape[1:])], "symmetric")[:, :side, :side]


def make(slide: str, folder: str, sizes: dict[str, float]) -> None:
    """Write each job's input, with ``sizes`` in megapixels, fields or tiles."""
    stain, random, out = open_slide(slide).read(), np.random.default_rng(0), Path(folder)
    scan = simulate_label_free(stain / np.float32(255), random)
    dense = (scan[0] > 2000).cumsum(axis=0).cumsum(axis=1)
    dense = dense[512:, 512:] + dense[:-512, :-512] - dense[512:, :-512] - dense[:-512, 512:]
    top, left = np.unravel_index(dense.argmax(), dense.shape)
    he, dark = (pixels[:, top : top + 512, left : left + 512] for pixels in (stain, scan))  # All tissue.
    save(out / "stain.ome.tif", mirrored_out(dark, sizes["stain"]))
    save(out / "tile.ome.tif", dark[:, :TILE_PX, :TILE_PX])
    save(out / "nuclei.ome.tif", mirrored_out(he, sizes["nuclei"]))
    save(out / "qc.ome.tif", mirrored_out(he, sizes["qc"]))
    save(out / "msr.ome.tif", mirrored_out(thumbnail(ArraySlide(he), 128), sizes["msr"] / 64), 4 * MPP)

    corners = np.argwhere(dense > 0.8 * dense.max())
    (out / "tiles").mkdir(exist_ok=True)
    (out / "stains").mkdir(exist_ok=True)
    rows = []
    for index, (y, x) in enumerate(random.choice(corners, round(sizes["tiles"]), replace=False)):
        rows.append({"input": f"tiles/{index}.ome.tif", "target": f"stains/{index}.ome.tif", "group": index % 10})
        for path, pixels in zip(rows[-1].values(), (scan, stain), strict=False):
            save(out / path, pixels[:, y : y + TILE_PX, x : x + TILE_PX])
    write_csv(out / "tiles.csv", rows)
    rows = []
    for index, (y, x) in enumerate(random.choice(corners, 4 + round(sizes["evaluate"]), replace=False)):
        field = np.s_[:, y : y + FIELD_PX, x : x + FIELD_PX]
        write_png(out / f"field{index}.png", stain[field].transpose(1, 2, 0), (MPP, MPP))
        split = "train" if index < 3 else "val" if index == 3 else "test"
        files = {"input": save(out / f"field{index}.ome.tif", scan[field]), "target": f"field{index}.png"}
        rows.append(files | {"group": index, "split": split})
    write_csv(out / "fields.csv", rows)
    write_csv(
        out / "classes.csv", [{"input": r["input"], "label": r["group"] % 2, "group": r["group"]} for r in rows[4:]]
    )

    if sizes["pair"] != 1:  # Resized, since mirrored tissue could be aligned in several ways.
        zoom = math.sqrt(sizes["pair"])
        stain = np.stack([cv2.resize(plane, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC) for plane in stain])
        scan = simulate_label_free(stain / np.float32(255), random)
    turn = rotation(37) @ scaling(-1.03, 1.03)
    to_canvas, shape = Box(0, 0, *stain.shape[:0:-1]).moved(turn).grid(1)
    moved = WarpedSlide(ArraySlide(stain), np.linalg.inv(to_canvas) @ turn, shape).read()
    files = {"input": save(out / "fixed.ome.tif", scan), "target": save(out / "moving.ome.tif", moved)}
    write_csv(out / "pairs.csv", [files])
