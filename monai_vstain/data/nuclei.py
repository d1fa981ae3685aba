"""The nuclei model's data: images with label images, binary masks or QuPath GeoJSON, and their patches.

- In a label image, 0 or black is background, and each number or colour is a nucleus.
- In a binary mask, each connected patch on black is a nucleus, so touching ones need a gap.
- Of QuPath GeoJSON, detections, cells' nuclei and annotations of a nucleus's size count, inside the larger annotations
  if there are any. An annotation marks an area if its box is over 10 times the median nucleus's; in a file without
  detections, it must also hold another outline or be over 50 times.

Inverted masks, masks with smoothed edges, points alone, and outlines of a median width above 60 µm are refused.
Labelled fields are held in memory, at 15 bytes a pixel.
"""

from __future__ import annotations

import math
import re
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage import measure
from torch.utils.data import Dataset

from monai_vstain.data.augmenting import Augmentation, augment, draw_seed
from monai_vstain.data.geojson import Shape, read_shapes, usable_area
from monai_vstain.data.manifest import Row, check_each, notes_of, read_manifest
from monai_vstain.data.records import checked_splits, pixels_digest, record_of, shared_group_notes
from monai_vstain.data.splits import assign_folds
from monai_vstain.slides import ArraySlide, Slide, at_pixel_size, open_labels, open_slide, survey_slide
from monai_vstain.transforms import RandSourceJitterd, ToColourRange, instance_maps, renumber
from monai_vstain.utils import InputError, digest_files, digest_values

_FIELD_PX = 2048
_LEAST_CHECKED_PX, _SPECK_PX, _MOST_SPECKS = 32, 3, 50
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
    labels = open_labels(path)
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
    if min(values.shape) < _LEAST_CHECKED_PX:  # A sliver at a slide's edge may lie within one nucleus.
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
    with open_slide(row.paths("image"), row.mpp_or(mpp), channels) as image:
        colour, path = ToColourRange(image, survey_slide(image)), row.paths("instances")[0]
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
                pixels = np.rint(colour.unit(colour.slide.read(location, size)) * 255).astype(np.uint8)
                usable = usable_area(areas, location, size)
                fields.append(LabelledField(row, location, ArraySlide(pixels, image.mpp, image.name), labels, usable))
    if nuclei and not any(field.labels.any() for field in fields):
        raise InputError(f"{path}: none of its nuclei lies inside {image.name}; check that it was drawn on that image.")
    return fields


class NucleiPatches(Dataset):
    """An endless dataset with one patch per fold: at any angle, mirrored and rescaled, on the model's pixel grid.

    An item has ``image`` (folds, 3, P, P) in [-1, 1], ``label`` (folds, 3, P, P) from ``instance_maps``, and
    ``mask`` (folds, 1, P, P), which is 1 where the labels are complete.

    Args:
        folds: for each, the fields to cut from.
        mpp: the model's pixel size; None for the images' own pixels.
        patch_size: P.
        jitter: a random array transform of the image, as a short form of ``augmentation``.
        zoom: sizes vary by up to this factor, either way.
        seed: with the index, fixes a patch.
        augmentation: of each fold's ``image``, in [0, 1], and ``label``, whose fourth channel is then the mask.
    """

    def __init__(
        self,
        folds: Sequence[Sequence[LabelledField]],
        mpp: float | None,
        patch_size: int = 224,
        jitter: Any = None,
        zoom: float = 1.3,
        seed: int = 0,
        augmentation: Augmentation = None,
    ) -> None:
        self.folds, self.mpp, self.patch_size, self.zoom, self.seed = folds, mpp, patch_size, zoom, seed
        self.augmentation = augmentation or (jitter and RandSourceJitterd("image", jitter))
        distinct = {id(field): field for fields in folds for field in fields}
        stacks = {key: self._stack(field) for key, field in distinct.items()}
        self._choices = [[(field, stacks[id(field)]) for field in fields] for fields in folds]
        areas = [np.array([field.usable.sum() / self._step(field) for field in fields]) for fields in folds]
        self._chances = [area / area.sum() for area in areas]

    def _step(self, field: LabelledField) -> float:
        """File pixels per model pixel."""
        return self.mpp / field.image.mean_mpp if self.mpp and field.image.mean_mpp else 1.0

    @staticmethod
    def _stack(field: LabelledField) -> np.ndarray:
        maps = np.concatenate([instance_maps(field.labels), field.usable[None]])
        return np.concatenate([field.image.read(), np.rint(maps * 255).astype(np.uint8)])

    def __len__(self) -> int:
        return sys.maxsize

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        random = np.random.default_rng([self.seed, index])
        chosen = [each[random.choice(len(each), p=p)] for each, p in zip(self._choices, self._chances, strict=True)]
        cuts = [self._cut(field, stack, random) for field, stack in chosen]
        patches = [augment(self.augmentation, draw_seed(random), image=cut[:3], label=cut[3:]) for cut in cuts]
        image, label = (torch.stack([patch[key] for patch in patches]) for key in ("image", "label"))
        return {"image": image * 2 - 1, "label": label[:, :3], "mask": label[:, 3:]}

    def _cut(self, field: LabelledField, stack: np.ndarray, random: np.random.Generator) -> torch.Tensor:
        shape = np.array(field.labels.shape)
        side = self.patch_size * self._step(field) * self.zoom ** random.uniform(-1, 1)
        for _ in range(100):
            centre = np.minimum(shape / 2, side / 4)
            centre = random.uniform(centre, shape - centre)
            if field.usable[tuple(centre.astype(int))]:
                break
        start, stop = (np.clip(centre + sign * side, 0, shape).astype(int) for sign in (-0.85, 0.85))
        crop = torch.from_numpy(stack[:, start[0] : stop[0], start[1] : stop[1]]).float()[None] / 255

        angle, squash = random.uniform(0, 2 * math.pi), 1.12 ** random.uniform(-1, 1)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        axes = turn * (squash * random.choice([-1, 1]), 1 / squash) * side
        matrix = (np.c_[axes, 2 * centre - start - stop] / (stop - start)[:, None])[::-1]
        fine = max(1, round(self._step(field)))  # Sampling finer and averaging is what keeps a reduction from aliasing.
        size = [1, 1, self.patch_size * fine, self.patch_size * fine]
        grid = F.affine_grid(torch.tensor(matrix.copy(), dtype=torch.float32)[None], size, align_corners=False)
        return F.avg_pool2d(F.grid_sample(crop, grid, padding_mode="reflection", align_corners=False), fine)[0]


class NucleiTrainingSet:
    """Reads every ``train`` and ``val`` row into memory, and lists all bad rows at once.

    Args:
        manifest: a CSV with ``image`` and ``instances`` columns.
        dataset_dir: what its paths are relative to; by default its own folder.
        channels: picks the one channel to use, where images have several that are not RGB.
        mpp: the images' pixel size in µm, for rows without one in an ``mpp`` column.
        folds: with one, ``val`` rows validate. With more, ``train`` and ``val`` rows are divided by group, or by a
            ``fold`` column, and each fold validates the network that learns from the others.
        group_by: the column that keeps rows together in a split that we make, or ``row``.
        seed: of that split.
        finest_mpp: the model works at the images' median pixel size, but no finer than this.
        model_mpp: the pixel size of a model to go on from, in place of that rule.

    Attributes:
        train: for each fold, the fields to learn from.
        val: for each fold, the fields to validate on.
        mpp: the model's pixel size; None if the images have none.
        oversample: 2 where the labels are much finer than the model, whose maps then earn enlarging; else 1.
    """

    def __init__(
        self,
        manifest: Path | str,
        dataset_dir: Path | str | None = None,
        channels: Sequence[int | str] | None = None,
        mpp: float | None = None,
        folds: int = 1,
        group_by: str | None = None,
        seed: int = 0,
        finest_mpp: float = 0.0,
        model_mpp: float | None = None,
    ) -> None:
        rows = read_manifest(manifest, ("image", "instances"), dataset_dir)

        def read(row: Row) -> list[LabelledField]:
            return [] if row.split == "test" else read_labelled(row, mpp, channels)

        splits, parts = checked_splits(rows, read, group_by, seed)
        if folds > 1:
            splits = [split if split == "test" else "train" for split in splits]
        self.record = record_of(rows, splits)
        self.notes = notes_of(rows) + (shared_group_notes(rows, splits) if folds == 1 else [])
        used = [(row, part) for row, part, split in zip(rows, parts, splits, strict=True) if split != "test"]
        if folds > 1:
            held = assign_folds([row for row, _ in used], folds, group_by, seed)
        else:
            held = [0 if split == "val" else -1 for split in splits if split != "test"]
        fields = [(field, fold) for (_, part), fold in zip(used, held, strict=True) for field in part]
        self.train = [[field for field, fold in fields if fold != k] for k in range(folds)]
        self.val = [[field for field, fold in fields if fold == k] or self.train[k] for k in range(folds)]
        if not all(any(field.labels.any() for field in part) for part in (*self.train, *self.val)):
            raise InputError(f"{manifest}: its training or validation rows hold no nuclei; check the instances column.")

        sizes = [size for field, _ in fields if (size := field.image.mean_mpp)]
        self.mpp = model_mpp or (max(float(np.median(sizes)), finest_mpp) if sizes else None)
        self.oversample = 2 if sizes and self.mpp and self.mpp > 1.5 * np.median(sizes) else 1
        check_each([field for field, _ in fields], lambda field: at_pixel_size(field.image, self.mpp))
        contents = [(pixels_digest(row), digest_files(row.paths("instances")), row.mpp) for row, _ in used]
        self.digest = digest_values(contents, held)
