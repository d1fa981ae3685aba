"""What normalising MoNuSeg's fields to one of them does to their colours and to their nuclei.

Usage: python benchmarks/normalisation.py DATA_DIR [N], which counts the nuclei of every Nth field
"""

import sys
from pathlib import Path

import numpy as np
from common import table
from skimage.color import rgb2lab

from monai_vstain import load_model
from monai_vstain.data import read_manifest
from monai_vstain.slides import open_slide
from monai_vstain.transforms import NormaliseMacenko, NormaliseReinhard


def median_colours(fields):
    return np.array([np.median(field[:, ::2, ::2], axis=(1, 2)) for field in fields])


def spread(colours):
    """The root mean square distance from their mean."""
    return float(np.sqrt(colours.var(axis=0).sum()))


def main(data_dir, every):
    rows = read_manifest(data_dir / "monuseg/manifest.csv", ("image",))
    fields, model = [open_slide(row.paths("image")).read() for row in rows], load_model("nuclei")
    colours = median_colours(fields)
    reference = fields[np.linalg.norm(colours - np.median(colours, axis=0), axis=1).argmin()]
    versions = {"none": fields}
    for kind in (NormaliseReinhard, NormaliseMacenko):
        versions[kind.method] = list(map(kind(reference), fields))
    lines, before = [], None
    for name, images in versions.items():
        colours = median_colours(images)
        lines.append([name, f"{spread(colours):.1f}", f"{spread(rgb2lab(colours / 255)):.1f}"])
        if every:
            counted = zip(images[::every], rows[::every], strict=True)
            counts = np.array([model.predict(image, row.mpp).max() for image, row in counted])
            before = counts if before is None else before
            change = counts / before - 1
            lines[-1] += [
                f"{counts.sum() / before.sum() - 1:+.1%}",
                f"{np.abs(change).mean():.1%}",
                f"{np.abs(change).max():.1%}",
            ]
    columns = ["Method", "Spread in RGB", "Spread in CIELAB", "All nuclei", "Mean change of a field", "Greatest"]
    table(columns[: len(lines[0])], lines)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1)
