"""Finding marker ink in a brightfield picture, and the tissue under it.

Ink is a filter over all that lies below it, wider than any cell. It shows as a hue that haematoxylin, eosin and DAB
cannot mix, or as a dark area without a tissue's detail, and either way it leaves no white gaps as a stain does.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from monai_vstain.slides.survey.grids import connected_to, evenly, grow, label, shrink
from monai_vstain.slides.survey.spots import Spots

_WIDTH_UM, _USUAL_MPP = 18.0, 0.4
_FRINGE_PX, _CHECKED_MARKS = 32, 32


def _foreign(density: np.ndarray, margin: float) -> np.ndarray:
    """Where (3, ...) optical densities have a hue outside those of the usual stains, by at least ``margin``."""
    red, green, blue = density
    cold = (red > 1.25 * green + margin) | ((red > green + margin) & (blue < 0.24 * red))
    dark = (red > 0.55 + 2 * margin) & (red > 0.93 * green)
    warm = (blue > 0.82 * green) & (blue > 0.35 + 3 * margin) & (red < 0.28 * blue)
    yellow = (blue > 2 * green + 3 * margin) & (red < 0.2 * blue)
    return cold | dark | warm | yellow | (np.minimum(red, blue) > green + margin / 2)


def _mean(values: np.ndarray, radius: int) -> np.ndarray:
    return ndimage.uniform_filter(values, 2 * radius + 1, mode="nearest", axes=(-2, -1))


def _details(density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far spots stand out from those around them: beyond the mottle of a stroke, and in hue alone."""
    smooth = _mean(density, 1)
    detail = density - smooth
    in_hue = detail - smooth * ((detail * smooth).sum(axis=0) / (np.square(smooth).sum(axis=0) + 1e-6))
    in_hue = np.abs(in_hue) * 10**-smooth  # Dark colours are mostly noise.
    return _mean(np.abs(detail) - 0.025 * smooth, 2).max(axis=0), _mean(in_hue.sum(axis=0), 2)


def _without_stains(spots: Spots, marks: np.ndarray, white: np.ndarray, corner: list[int]) -> np.ndarray:
    """Drop marks through which glass shows at full size, as it does between fibres that are stained blue or green."""
    (pieces, count), inner = label(marks), shrink(marks, spots.radius(24))
    kept = np.arange(count + 1) > 0
    for number in 1 + np.argsort(-np.bincount(pieces.ravel())[1:])[:_CHECKED_MARKS]:
        if (places := evenly(inner & (pieces == number), 16))[0].size:
            pixels = spots.pixels_at(places[0] + corner[0] + 0.5, places[1] + corner[1] + 0.5, 32)
            kept[number] = np.median((pixels > 0.8 * white[:, None, None]).all(axis=1).mean(axis=(1, 2))) < 0.005
    return kept[pieces]


def find_ink(spots: Spots, among: np.ndarray, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of the spots ``among`` are under ink, and which of those show tissue. ``white`` is the lamp's colour."""
    ink, covered = np.zeros_like(among), np.zeros_like(among)
    if not among.any():
        return ink, covered
    radius, fringe = spots.radius(_WIDTH_UM / 2 / max(spots.slide.mpp or (_USUAL_MPP,))), spots.radius(_FRINGE_PX)
    box = ndimage.find_objects(grow(among, 2).view(np.uint8))[0]
    among = among[box]
    density = -np.log10((spots.values[:, *box] / white[:, None, None]).clip(0, 1) * 0.98 + 0.02)
    red, green, blue = density
    seeds = shrink(_foreign(density, 0.04) & among, radius)
    # Violet and grey ink have the hue of haematoxylin, but an area that dark would be full of nuclei.
    dark = shrink((red > 0.2) & (red > 0.6 * green) & among, 2 * radius)
    if not (seeds | dark).any():
        return ink, covered
    detail, in_hue = _details(density)
    seeds |= dark & shrink(detail < 0, radius)
    if not seeds.any():
        return ink, covered
    marks = grow(seeds, radius)
    alike = (_foreign(density, 0.005) | ((detail < 0.002) & (red > 0.6 * green))) & (density.max(axis=0) > 0.06)
    alike |= grow(marks, 3 * fringe) & (red > 0.6 * green) & (blue > 0.85 * green)  # Black thins out to grey or brown.
    marks = connected_to(grow(shrink(alike & among, 1), 1) | marks, marks)
    marks = _without_stains(spots, shrink(grow(marks, 3), 3), white, [part.start for part in box])
    # A stroke fades out. What lies beside it and reaches nowhere else is its fringe.
    near = grow(marks, fringe)
    marks = near & among & ~connected_to(among & ~grow(marks, 1), ~near)
    ink[box], covered[box] = marks, marks & grow(shrink(marks, 3) & (detail > 0.002) & (in_hue > 0.002), 3)
    return ink, covered
