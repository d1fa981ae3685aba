"""Nuclei models on fields that none of them saw: three labs as they are, then TNBC's under simulated changes.

    python benchmarks/nuclei_quality.py DATA runs/nuclei_quality nuclei classical

Each model's worst fields of each set are drawn into the folder: found outlines in yellow, labelled ones in green.
"""

from pathlib import Path

import cv2
import fire
import numpy as np
import pandas as pd
from common import table
from PIL import Image
from weights.sources import labelled_rows

from monai_vstain import load_model
from monai_vstain.analysis import ClassicalNuclei
from monai_vstain.metrics import score_instances
from monai_vstain.reports import outlined
from monai_vstain.transforms.degradation import as_jpeg


def resized(image, factor):
    return cv2.resize(
        image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    )


def dyed(image, amount):
    return np.rint((image / 255) ** amount * 255).astype(np.uint8)


CHANGES = {
    "JPEG 40": lambda image: (np.array(Image.open(as_jpeg(image, 40))), 0.25),
    "Half the dye": lambda image: (dyed(image, 0.5), 0.25),
    "Twice the dye": lambda image: (dyed(image, 2), 0.25),
    "20x, JPEG 70": lambda image: (np.array(Image.open(as_jpeg(resized(image, 0.5), 70))), 0.5),
    "Grey": lambda image: (image[..., 1:2], 0.25),
    "Grey, inverted": lambda image: (255 - image[..., 1:2], 0.25),
    "Nuclei 0.6 times as wide": lambda image: (image, 0.15),
    "Twice as wide": lambda image: (image, 0.5),
    "Three times as wide": lambda image: (resized(image, 1.5), 0.5),
}


def finder(name):
    """From (H, W, C) uint8 and its pixel size to labels."""
    if name == "classical":
        return lambda image, mpp: ClassicalNuclei(mpp)(np.resize(image.transpose(2, 0, 1), (3, *image.shape[:2])) / 255)
    model = load_model(name, "cpu")
    return lambda image, mpp: model.predict(image.transpose(2, 0, 1), mpp)


def scored(find, rows, change=None, sheet=None):
    scores, pictures = [], []
    for row in rows.itertuples():
        image, truth = np.array(Image.open(row.image).convert("RGB")), np.array(Image.open(row.instances))
        if row.source == "nuinsseg_binary":
            truth = np.atleast_3d(truth)[..., 0] // 128
        found = find(*(CHANGES[change](image) if change else (image, row.mpp)))
        found = cv2.resize(found, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        scores.append(score_instances(found, truth))
        pictures.append(outlined(outlined(image, truth, (0, 255, 0)), found, (255, 255, 0))[:512, :512])
    scores = pd.DataFrame(scores)
    if sheet:
        worst = scores["dice" if row.source == "nuinsseg_binary" else "pq"].argsort()[:3]
        Image.fromarray(np.hstack([pictures[n] for n in worst])).save(sheet)
    return scores.mean()


def main(data, folder, *names, split="test"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    sets, columns = dict(list(labelled_rows(data).query("split == @split").groupby("source"))), []
    for number, find in enumerate(map(finder, names)):
        column = {}
        for source, rows in sets.items():
            means = scored(find, rows, sheet=Path(folder) / f"{number}_{source}.png")
            shown = ["dice"] if source == "nuinsseg_binary" else ["dice", "aji", "pq"]
            column |= {f"{source}, {len(rows)} fields: {score}": means[score] for score in shown}
        columns.append(column | {f"tnbc, pq: {change}": scored(find, sets["tnbc"], change)["pq"] for change in CHANGES})
    table((split, *names), [(key, *(f"{column[key]:.3f}" for column in columns)) for key in columns[0]])


if __name__ == "__main__":
    fire.Fire(main)
