"""What super-resolution models gain over bicubic at x8 when their input is not the ideal one, and what they invent.

python benchmarks/msr_inputs.py DATA/monuseg/manifest.csv MODEL ... [--split test] [--counter nuclei] [--slide SVS]

With --slide, they also enlarge the middle of that slide's stored half-size level by 2.
"""

import fire
import numpy as np
import torch
import torch.nn.functional as F
from common import fields_of, table
from PIL import Image

from monai_vstain import load_model
from monai_vstain.analysis import NucleiAgreement
from monai_vstain.networks import halvings
from monai_vstain.reports import to_picture
from monai_vstain.slides import open_slide
from monai_vstain.transforms import RandScanDegradation
from monai_vstain.transforms.degradation import as_jpeg


def inputs(field):
    levels = halvings(torch.from_numpy(field).permute(2, 0, 1)[None] / 255, 8)
    clean = to_picture(levels[0][0].numpy())
    scanner = RandScanDegradation((0.5, 0.5), (0.01, 0.01), (85, 85), 0).set_random_state(0)
    return {
        "Bicubic halvings": clean,
        "Mean of 8 x 8 px": np.array(Image.fromarray(field).reduce(8)),
        "Halvings, JPEG 90": np.array(Image.open(as_jpeg(clean, 90))),
        "Halvings, JPEG 75": np.array(Image.open(as_jpeg(clean, 75))),
        "Blur 0.5 px, noise 1%, JPEG 85": to_picture(scanner(levels[1][0]).numpy()),
    }


def enlarged(model, low, scale=8):
    """(H, W, 3) uint8 by a model, or without one by bicubic."""
    low = low.transpose(2, 0, 1).copy()
    if model:
        return model.predict(low, model.facts.mpp, scale=scale).transpose(1, 2, 0)
    return to_picture(F.interpolate(torch.from_numpy(low)[None] / 255, scale_factor=scale, mode="bicubic")[0].numpy())


def gain(model, low, field):
    scale = len(field) // len(low)
    ours, theirs = (np.square(enlarged(each, low, scale) - field.astype(np.float32)).mean() for each in (model, None))
    return 10 * np.log10(theirs / ours)


def nuclei_rows(counter, models, cases):
    def find(picture):
        return counter.predict(picture.transpose(2, 0, 1), 0.25)

    real = [find(field) for _, field in cases]
    for kind in ("Bicubic halvings", "Halvings, JPEG 90"):
        cells = []
        for model in (None, *models):
            found = (find(enlarged(model, lows[kind])) for lows, _ in cases)
            scores = [NucleiAgreement.of(*pair).scores() for pair in zip(found, real, strict=True)]
            cells.append(
                "; ".join(f"{np.mean([s[f'nuclei_{k}'] for s in scores]):.0f}" for k in ("invented", "missing"))
            )
        yield kind, *cells


def main(manifest, *names, split="val", counter=None, slide=None):
    cases = [(inputs(field), field) for field in fields_of(manifest, "image", split)]
    models = [load_model(name, "cpu") for name in names]
    rows = [
        (kind, *(f"{np.mean([gain(model, lows[kind], field) for lows, field in cases]):+.2f}" for model in models))
        for kind in cases[0][0]
    ]
    if slide:
        with open_slide(slide) as stored:
            corner = np.array(stored.levels[1]) // 2 - 256
            low, high = stored.read(corner, (512, 512), 1), stored.read(2 * corner, (1024, 1024))
        gains = (gain(model, low.transpose(1, 2, 0), high.transpose(1, 2, 0)) for model in models)
        rows.append(("The slide's own half-size level, at x2", *(f"{each:+.2f}" for each in gains)))
    table(("Gain in dB, with an input of", *names), rows)
    if counter:
        print()
        table(("Invented; missing nuclei a field", "Bicubic", *names), nuclei_rows(load_model(counter), models, cases))


if __name__ == "__main__":
    fire.Fire(main)
