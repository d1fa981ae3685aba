"""Simulated sections, and the ways in which their two scans differ. Warping is scikit-image's, not ours."""

import csv
from functools import cache

import numpy as np
from skimage.transform import warp

from monai_vstain.registration.affine import Box, distance, rotation, scaling, translation
from monai_vstain.transforms import simulate_label_free
from tests.helpers import GLASS, save_scan, save_stain, stain, texture

WHITE = np.array(GLASS)[:, None, None] / 255


@cache
def section(seed=0, side=256, rim=16):
    """A simulated H&E, (3, side, side) in [0, 1], with structure at several sizes and a rim of glass. Read only."""
    thickness = np.zeros((side, side))
    inner = np.s_[rim : side - rim, rim : side - rim]
    thickness[inner] = (1 + 0.13 * texture((side, side), 4, seed + 50))[inner].clip(0.7, 1.2)
    return (WHITE * (stain((side, side), seed) / WHITE) ** thickness).astype(np.float32)


def label_free(stained):
    padded = np.concatenate([stained, np.broadcast_to(WHITE, (3, stained.shape[1], 16))], axis=2)
    return simulate_label_free(padded, np.random.default_rng(0))[:, :, :-16].copy()


def disturbed(stained, degrees=37.0, scale=1.0, mirror=True):
    """The section as another scanner saw it, and the true map from there back to here."""
    change = rotation(degrees) @ scaling(scale) @ scaling(-1 if mirror else 1, 1)
    to_canvas, shape = Box(0, 0, stained.shape[2], stained.shape[1]).moved(change).grown(4).grid(1)
    truth = np.linalg.inv(change) @ to_canvas
    back = translation(-0.5, -0.5) @ truth @ translation(0.5, 0.5)
    planes = [
        warp(plane, back, output_shape=shape, order=3, cval=glass)
        for plane, glass in zip(stained, WHITE.ravel(), strict=True)
    ]
    return np.clip(planes, 0, 1), truth


def as_bytes(stained):
    return np.rint(stained * 255).astype(np.uint8)


def error_px(found, truth, box=(0, 0, 256, 256)):
    found = np.vstack([np.array(found)[:2], [0, 0, 1]])
    return distance(found @ np.linalg.inv(truth), np.eye(3), Box(*box).points(4))


def save_pair(folder, name, stained, before=None, **disturbance):
    """Write NAME.ome.tif and NAME.png, and return the true map. ``before`` is the section before it was spoilt."""
    moved, truth = disturbed(stained, **disturbance)
    save_scan(folder / f"{name}.ome.tif", label_free(stained if before is None else before))
    save_stain(folder / f"{name}.png", moved)
    return truth


def read_table(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_table(path, rows, delimiter=","):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path
