"""What super-resolution models gain over bicubic at x8 when their input is not the ideal one, on the val rows.

python benchmarks/msr_inputs.py DATA/monuseg/manifest.csv MODEL ...
"""

import fire
import numpy as np
import torch
import torch.nn.functional as F
from common import fields_of, table
from PIL import Image

from monai_vstain import load_model
from monai_vstain.networks import halvings
from monai_vstain.reports import to_picture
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


def gain(model, low, field):
    low, real = low.transpose(2, 0, 1).copy(), field.transpose(2, 0, 1).astype(np.float32)
    bicubic = F.interpolate(torch.from_numpy(low)[None].float(), scale_factor=8, mode="bicubic")[0].numpy()
    ours, theirs = (np.square(x - real).mean() for x in (model.predict(low, model.facts.mpp), bicubic.clip(0, 255)))
    return 10 * np.log10(theirs / ours)


def main(manifest, *names):
    cases = [(inputs(field), field) for field in fields_of(manifest, "image", "val")]
    models = [load_model(name, "cpu") for name in names]
    rows = [
        (kind, *(f"{np.mean([gain(model, lows[kind], field) for lows, field in cases]):+.2f}" for model in models))
        for kind in cases[0][0]
    ]
    table(("Gain in dB, with an input of", *names), rows)


if __name__ == "__main__":
    fire.Fire(main)
