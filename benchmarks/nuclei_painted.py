"""Whether the stain report finds nuclei that were painted out of and into real H&E.

In each field, labelled nuclei that touch no other are covered with nucleus-free tissue from nearby, and as many
are copied onto nucleus-free tissue. The changed image stands in for a virtual stain.

    python benchmarks/nuclei_painted.py DATA/monuseg/manifest.csv
"""

import argparse
from pathlib import Path

import numpy as np
from common import table
from scipy import ndimage

from monai_vstain.data import read_labelled, read_manifest
from monai_vstain.engines import NucleiCheck
from monai_vstain.metrics import compare_stains
from monai_vstain.transforms import unit_range


def repaint(real, labels, count, random):
    """The changed image, and a mask of each nucleus painted out and of each painted in."""
    changed, taken, out, added = real.copy(), ndimage.maximum_filter(labels > 0, 7), [], []

    def free_place(shape, near):
        """The nearest corner where ``shape`` fits on tissue without nuclei."""
        side = max(shape.shape)
        clear = ~ndimage.maximum_filter(taken, side, mode="constant", cval=True)
        places = np.argwhere(clear & (ndimage.uniform_filter(real[1], side) < 0.8)) - np.array(shape.shape) // 2
        corner = places[np.hypot(*(places - near).T).argmin()] if len(places) else None
        return None if corner is None else tuple(slice(a, a + n) for a, n in zip(corner, shape.shape, strict=True))

    def paste(source, target, shape):
        weight = ndimage.gaussian_filter(ndimage.binary_dilation(shape, iterations=3).astype(np.float32), 1)
        changed[:, *target] += weight * (real[:, *source] - changed[:, *target])
        mask = np.zeros(labels.shape, bool)
        mask[target] = shape
        return mask

    boxes = ndimage.find_objects(labels)
    for index in random.permutation(len(boxes)):
        box = tuple(slice(side.start - 6, side.stop + 6) for side in boxes[index])
        if len(added) == count or any(s.start < 0 or s.stop > n for s, n in zip(box, labels.shape, strict=True)):
            continue
        shape = labels[box] == index + 1
        if len(np.unique(labels[box][ndimage.binary_dilation(shape, iterations=4)])) > 2:
            continue
        removing = len(out) <= len(added)
        place = free_place(shape, [box[0].start, box[1].start] if removing else random.integers(labels.shape))
        if place and removing:
            out.append(paste(place, box, shape))
        elif place:
            added.append(paste(box, place, shape))
            taken[place] = True
    return changed, out, added


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--count", type=int, default=20, help="nuclei painted out, and in, per field")
    parser.add_argument("--split", choices=("val", "test"), default="test")
    given = parser.parse_args()
    checks = {counter: NucleiCheck([], counter) for counter in ("nuclei", "classical")}
    totals, random = {counter: np.zeros(6, int) for counter in checks}, np.random.default_rng(0)
    for row in (row for row in read_manifest(given.manifest, ["image", "instances"]) if row.split == given.split):
        field = read_labelled(row)[0]
        real = unit_range(field.image.read())
        changed, out, added = repaint(real, field.labels, given.count, random)
        aligned, itself = (compare_stains(image, real, False)[1] for image in (changed, real))
        for counter, check in checks.items():
            found, same = check.compare(changed, aligned, row.mpp), check.compare(real, itself, row.mpp).scores()
            hits = [
                sum((marks[mask] > 0).mean() > 0.3 for mask in masks)
                for marks, masks in ((found.missing, out), (found.invented, added))
            ]
            flagged = found.scores()["nuclei_missing"] + found.scores()["nuclei_invented"]
            totals[counter] += [
                len(out),
                hits[0],
                len(added),
                hits[1],
                flagged,
                same["nuclei_missing"] + same["nuclei_invented"],
            ]
    header = ["Counter", "Painted out", "found", "Painted in", "found", "All flagged", "Flagged against itself"]
    table(header, [[counter, *values] for counter, values in totals.items()])
