"""Images with their nuclei, from label images, binary masks or QuPath GeoJSON."""

from __future__ import annotations

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage import measure

from monai_vstain.data.geojson import Shape, read_shapes, usable_area
from monai_vstain.data.manifest import Row
from monai_vstain.slides import ArraySlide, Slide, find_tissue, open_slide
from monai_vstain.transforms import ToColourRange, renumber
from monai_vstain.utils import InputError

_FIELD_PX = 2048
_LEAST_JUDGED_PX, _SPECK_PX, _MOST_SPECKS = 32, 3, 50
_WIDEST_UM, _FINE_MPP = 60, 0.2


@dataclass(frozen=True)
class LabelledField:
    """A part of an image, at most 2048 px a side, at the file's own size.

    Attributes:
        row: where it comes from.
        location: (row, column) of its corner in the file.
        image: 8-bit RGB, as the nuclei networks take the file, with its pixel size.
        labels: (H, W): 0, or the nucleus's number from 1.
        usable: (H, W): where the labels are complete.
    """

    row: Row
    location: tuple[int, int]
    image: Slide
    labels: np.ndarray
    usable: np.ndarray


def _open_labels(path: Path, image: Slide) -> Slide:
    labels = open_slide(path)
    if labels.format == "JPEG":
        raise InputError(f"{path}: JPEG blurs labels; save them as PNG or TIFF.")
    if labels.shape != image.shape:
        raise InputError(
            f"{path}: is {labels.shape[1]} x {labels.shape[0]} px, but its image is "
            f"{image.shape[1]} x {image.shape[0]}; export the labels at full size."
        )
    return labels


def _check_patches(values: np.ndarray, name: str) -> None:
    """Refuse (H, W) labels whose background is not 0, or whose edges were smoothed."""
    if min(values.shape) < _LEAST_JUDGED_PX:  # A sliver at a slide's edge may lie within one nucleus.
        return
    patches = measure.label(values)
    sizes = np.bincount(patches.ravel())[1:]
    if sizes.sum() > 0.95 * values.size or sizes.max(initial=0) > 0.5 * values.size:
        raise InputError(
            f"{name}: has no background of 0 or black; invert a mask of dark nuclei, and fill a transparent "
            "background with black."
        )
    if (sizes <= _SPECK_PX).sum() > max(_MOST_SPECKS, 0.7 * len(sizes)):
        raise InputError(
            f"{name}: holds mostly specks of a pixel or two, as smoothed edges give; threshold it, or export it "
            "without interpolation."
        )


def _labels_of(pixels: np.ndarray, name: str) -> np.ndarray:
    """Each connected patch of one value or colour is a nucleus, so binary masks and reused numbers work too."""
    if pixels.min() < 0 or (pixels.dtype.kind == "f" and (pixels % 1).any()):
        raise InputError(f"{name}: holds negative or fractional values; give whole numbers, with 0 for background.")
    values = pixels[0].astype(np.int64)
    for plane in pixels[1:]:
        values = values << 16 | plane.astype(np.int64)
    _check_patches(values, name)
    labels = renumber(values)
    if labels.max() == 1:
        return ndimage.label(labels)[0]
    # Parts of one number that nearly touch are one nucleus, cut by a neighbour drawn over it.
    result, count = np.zeros_like(labels), 0
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        inside = labels[box] == number
        parts, found = ndimage.label(ndimage.maximum_filter(inside, 9))
        result[box][inside] = parts[inside] + count
        count += found
    return result


def _draw(nuclei: Sequence[Shape], location: Sequence[int], size: Sequence[int]) -> np.ndarray:
    labels = np.zeros(size, np.int32)
    for number, shape in enumerate(nuclei, 1):
        box, inside = shape.cells(location, size)
        labels[box][inside] = number
    return renumber(labels)


def _centres(shapes: Sequence[Shape]) -> np.ndarray:
    return np.array([shape.rings[0].mean(axis=0) for shape in shapes]).reshape(-1, 2)


def _box_area(shape: Shape) -> float:
    return float(np.ptp(np.concatenate(shape.rings), axis=0).prod())


def _nuclei_and_areas(path: Path, image: Slide) -> tuple[list[Shape], list[Shape]]:
    """An annotation is a nucleus drawn by hand, unless it is far larger than the nuclei: then it marks an area."""
    shapes = read_shapes(path)
    drawn = [shape for shape in shapes if not shape.excluding]
    areas = [shape for shape in shapes if shape.excluding and not shape.detection]
    if not drawn:
        if re.search(rb'"(Multi)?(Point|LineString)"', path.read_bytes()):
            raise InputError(f"{path}: holds points or lines, but no outlines; draw around each nucleus.")
        return [], areas
    detections, centres = [shape for shape in drawn if shape.detection], _centres(drawn)
    usual = statistics.median_low(map(_box_area, detections or drawn))
    if usual**0.5 * np.mean(image.mpp or _FINE_MPP) > _WIDEST_UM:
        raise InputError(
            f"{path}: its outlines are about {usual**0.5:.0f} px wide, too large for nuclei; export the detections "
            "too, or check the image's pixel size."
        )

    def is_area(shape: Shape) -> bool:
        if shape.detection or (size := _box_area(shape)) <= 10 * usual:
            return False
        if detections or size > 50 * usual:
            return True
        others = centres[[other is not shape for other in drawn]]  # A giant nucleus holds none.
        return bool(measure.points_in_poly(others, shape.rings[0]).any())

    nuclei: list[Shape] = []
    for shape in drawn:
        (areas if is_area(shape) else nuclei).append(shape)
    return nuclei, areas


def read_labelled(
    row: Row, mpp: float | None = None, channels: Sequence[int | str] | None = None
) -> list[LabelledField]:
    """The fields of a row with ``image`` and ``instances``. Of a large slide, only those with nuclei are kept."""
    with open_slide(row.paths("image"), row.mpp or mpp, channels) as image:
        colour, path = ToColourRange(image, find_tissue(image)), row.paths("instances")[0]
        raster = None if path.suffix.lower() in (".geojson", ".json") else _open_labels(path, image)
        nuclei, areas = ([], []) if raster else _nuclei_and_areas(path, image)
        areas += read_shapes(row.paths("regions")[0]) if row.get("regions") else []
        centres = _centres(nuclei)
        whole, fields = max(image.shape) <= _FIELD_PX, []
        for cell in np.ndindex(*(-(-side // _FIELD_PX) for side in image.shape)):
            location = cell[0] * _FIELD_PX, cell[1] * _FIELD_PX
            size = np.minimum(_FIELD_PX, np.subtract(image.shape, location)).tolist()
            if raster:
                labels = _labels_of(raster.read(location, size), raster.name)
            else:
                near = np.flatnonzero((np.abs(centres - location - _FIELD_PX / 2) < _FIELD_PX).all(axis=1))
                labels = _draw([nuclei[index] for index in near], location, size)
            if whole or labels.any():
                pixels = np.rint(colour.unit(image.read(location, size)) * 255).astype(np.uint8)
                usable = usable_area(areas, location, size)
                fields.append(LabelledField(row, location, ArraySlide(pixels, image.mpp, image.name), labels, usable))
    if nuclei and not any(field.labels.any() for field in fields):
        raise InputError(f"{path}: none of its nuclei lies inside {image.name}; check that it was drawn on that image.")
    return fields
