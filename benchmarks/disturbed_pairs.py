"""Real pairs with a known transform, and a random turn, mirror and scale on top of it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.transform import warp

from monai_vstain.data import read_manifest
from monai_vstain.registration.affine import Box, distance, fit_affine, rotation, scaling, translation
from monai_vstain.slides import open_slide

WRONG_REFERENCES = ("panc_10", "panc_15")


class Case(NamedTuple):
    """Two (C, H, W) images, the true map from moving to fixed, and any landmarks as (2, N, 2): fixed, then moving."""

    name: str
    fixed: np.ndarray
    moving: np.ndarray
    truth: np.ndarray
    landmarks: np.ndarray | None = None

    def error(self, matrix: np.ndarray) -> float:
        """The mean distance from the truth in fixed pixels, on a 16 x 16 grid over the whole fixed image."""
        grid = Box(0, 0, self.fixed.shape[2], self.fixed.shape[1]).points(16)
        return distance(matrix @ np.linalg.inv(self.truth), np.eye(3), grid)


def _glass(stain: np.ndarray) -> np.ndarray:
    grey = stain.mean(axis=0)
    return np.median(stain[:, grey >= np.percentile(grey, 90)], axis=1)


def disturb(case: Case, random: np.random.Generator) -> Case:
    """Mirror the moving image or not, turn it by any angle, and scale it within 10%, on a canvas of its glass."""
    change = rotation(random.uniform(0, 360)) @ scaling(random.uniform(0.9, 1.1)) @ scaling(random.choice([-1, 1]), 1)
    to_canvas, shape = Box(0, 0, case.moving.shape[2], case.moving.shape[1]).moved(change).grid(1)
    change = np.linalg.inv(to_canvas) @ change
    back = translation(-0.5, -0.5) @ np.linalg.inv(change) @ translation(0.5, 0.5)
    planes = [
        warp(plane.astype(float), back, output_shape=shape, order=3, cval=glass)
        for plane, glass in zip(case.moving, _glass(case.moving), strict=True)
    ]
    marks = case.landmarks
    if marks is not None:
        marks = np.stack([marks[0], marks[1] @ change[:2, :2].T + change[:2, 2]])
    moving = np.rint(planes).clip(0, 255).astype(np.uint8)
    return Case(case.name, case.fixed, moving, case.truth @ np.linalg.inv(change), marks)


def loci(data: Path) -> Iterator[Case]:
    """Second-harmonic against H&E. Black corners are filled, since they would give the answer away."""
    for row in read_manifest(data / "loci_shg_he/manifest.csv", ("fixed", "moving")):
        if row.id not in WRONG_REFERENCES:
            fixed, moving = (open_slide(row.paths(column)).read() for column in ("fixed", "moving"))
            dark, _ = ndimage.label(moving.max(axis=0) < 40)
            rim = np.concatenate([dark[0], dark[-1], dark[:, 0], dark[:, -1]])
            corners = ndimage.binary_dilation(np.isin(dark, rim[rim > 0]), iterations=4)
            beside = ndimage.binary_dilation(corners, iterations=4) & ~corners
            if corners.any():
                moving[:, corners] = np.median(moving[:, beside], axis=1)[:, None]
            reference = np.array([*(float(row.get(name)) for name in ("a", "b", "tx", "c", "d", "ty")), 0, 0, 1])
            yield Case(row.id, fixed, moving, translation(0.5, 0.5) @ reference.reshape(3, 3) @ translation(-0.5, -0.5))


def aligned(data: Path, name: str, split: str | None = None) -> Iterator[Case]:
    """The pairs of a set that its authors aligned."""
    for row in read_manifest(data / name / "manifest.csv", ("input", "target")):
        if split in (None, row.split):
            yield Case(row.id, *(open_slide(row.paths(column)).read() for column in ("input", "target")), np.eye(3))


def birl(data: Path) -> Iterator[Case]:
    """Serial sections. The truth is the least-squares affine through the landmarks."""
    for row in read_manifest(data / "birl_landmarks/manifest.csv", ("fixed", "moving")):
        marks = [
            np.loadtxt(row.paths(f"{side}_landmarks")[0], delimiter=",", skiprows=1)[:, 1:]
            for side in ("fixed", "moving")
        ]
        both = np.stack([points[: min(map(len, marks))] for points in marks])
        images = (open_slide(row.paths(column)).read() for column in ("fixed", "moving"))
        yield Case(row.id, *images, fit_affine(both[1], both[0]), both)
