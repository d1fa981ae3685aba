"""Aligning the lumens of two serial sections. Their cells differ, and an oblique vessel moves against its tissue."""

from __future__ import annotations

import cv2
import numpy as np

from monai_vstain.registration.deformation import Deformation
from monai_vstain.registration.matching import finest_step
from monai_vstain.registration.scan import Scan
from monai_vstain.utils.filters import gaussian_blur

_SIDE_PX = 448
_PATCH_PX = 24
"""Smaller patches follow single alveoli, and visibly smear the tissue."""
_PERIOD_PX, _HOLE_PX = 24, 10
"""A trial leaves out a square of this side in every period."""
_MIN_FLOW_PX = 0.4
"""Less is noise, which on a large slide would be many of its own pixels."""
_MIN_GAIN, _MAX_LOSS = 1.0, 2.5
"""In standard errors, of the silhouettes' agreement and of the fine structure's, which scans of one section share."""


def _silhouette(planes: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Tissue against its lumens and gaps, at even contrast. Pale and dense tissue are alike, so stains agree in it."""
    grey, mask = planes[0], covered.astype(np.float32)
    empty, densest = np.quantile(grey[covered], [0.05, 0.99])
    pale = np.quantile(grey[covered & (grey >= empty + 0.1 * (densest - empty))], 0.25)
    filled = gaussian_blur(((grey - empty) / (pale - empty + 1e-9)).clip(0, 1).astype(np.float32), 0.8)
    detail = (filled - gaussian_blur(filled * mask, 8) / (gaussian_blur(mask, 8) + 1e-3)) * mask
    energy = gaussian_blur(detail * detail, 8)
    return detail / np.sqrt(energy + energy.mean() + 1e-9)


def _flow(here: np.ndarray, there: np.ndarray) -> np.ndarray:
    """(2, H, W) shifts between silhouettes, by dense inverse search."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setPatchSize(_PATCH_PX)
    search.setPatchStride(4)
    search.setVariationalRefinementAlpha(8)
    search.setVariationalRefinementIterations(20)
    first, second = ((128 + 50 * picture).clip(0, 255).astype(np.uint8) for picture in (here, there))
    return gaussian_blur(search.calc(first, second, np.zeros((*here.shape, 2), np.float32)).transpose(2, 0, 1), 2)


def _gain(products: np.ndarray) -> float:
    """The sum of (H, W) changes in agreement within the holes, in standard errors."""
    rows, columns = (side // _PERIOD_PX for side in products.shape)
    periods = products[: rows * _PERIOD_PX, : columns * _PERIOD_PX].reshape(rows, _PERIOD_PX, columns, _PERIOD_PX)
    holes = periods[:, 1 : _HOLE_PX - 1, :, 1 : _HOLE_PX - 1].sum(axis=(1, 3))
    return float(holes.sum() / (np.linalg.norm(holes) + 1e-9))


def follow_lumens(fixed: Scan, moving: Scan, matrix: np.ndarray, field: Deformation) -> Deformation:
    """``field`` refined by the optical flow of the silhouettes, if a trial improves the places that it left out.

    Only brightfield stains are refined: other scans may show nuclei alone, and so have another silhouette.
    """
    step = max(fixed.content.side / _SIDE_PX, finest_step(matrix))
    to_fixed, shape = fixed.content.grid(step)
    if not (fixed.bright and moving.bright) or min(shape) < 6 * _PATCH_PX:
        return field
    to_moving, shifts = np.linalg.inv(matrix) @ to_fixed, field.on_grid(to_fixed, shape)
    here, there = _silhouette(*fixed.planes(to_fixed, shape)), _silhouette(*moving.planes(to_moving, shape, shifts))

    def after(flow: np.ndarray) -> Deformation:
        return field.after(Deformation(np.float32(step) * flow, to_fixed)).unfolded()

    flow = _flow(here, there)
    if np.average(np.linalg.norm(flow, axis=0), weights=here**2 + 1e-9) < _MIN_FLOW_PX:
        return field
    used = (np.indices(shape) % _PERIOD_PX >= _HOLE_PX).any(axis=0)
    trial = after(_flow(used * here, used * there)).on_grid(to_fixed, shape)
    silhouettes = here * (_silhouette(*moving.planes(to_moving, shape, trial)) - there)
    change = moving.features(to_moving, shape, trial) - moving.features(to_moving, shape, shifts)
    structure = (fixed.features(to_fixed, shape)[:3] * change[:3]).sum(axis=0)
    return after(flow) if _gain(silhouettes) > _MIN_GAIN and _gain(structure) > -_MAX_LOSS else field
