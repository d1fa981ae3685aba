"""Draw the manual's pictures from the demo's CC0 slide, with the shipped models and that of ``make demo``.

python benchmarks/manual_pictures.py runs/cmu_small_region.svs runs/demo docs/pictures
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage.segmentation import find_boundaries

from monai_vstain import load_model
from monai_vstain.networks import halvings
from monai_vstain.reports import false_colour, to_picture
from monai_vstain.slides import open_slide
from monai_vstain.transforms import simulate_label_free, unit_range

CORNER, SIDE_PX, GAP_PX, TITLE_PX = (960, 960), 384, 8, 28


def save_panels(path, panels):
    """(rows, columns, 3) uint8 pictures side by side, each under its title."""
    sheet = Image.new("RGB", (len(panels) * (SIDE_PX + GAP_PX) - GAP_PX, SIDE_PX + TITLE_PX), "white")
    for place, (title, pixels) in enumerate(panels.items()):
        left = place * (SIDE_PX + GAP_PX)
        sheet.paste(Image.fromarray(pixels).resize((SIDE_PX, SIDE_PX), Image.Resampling.BICUBIC), (left, TITLE_PX))
        ImageDraw.Draw(sheet).text((left + 2, 4), title, fill="black", font=ImageFont.load_default(16))
    sheet.save(path, quality=85)


def nuclei(stain, mpp):
    real = stain.transpose(1, 2, 0)
    outlined = real.copy()
    outlined[find_boundaries(load_model("nuclei").predict(stain, mpp), mode="inner")] = (0, 255, 0)
    return {"H&E": real, "Nuclei found": outlined}


def enlargement(stain, mpp):
    """The slide is 20x, so two halvings simulate 5x."""
    low = to_picture(halvings(torch.from_numpy(unit_range(stain))[None], 4)[0][0].numpy())
    enlarged = load_model("msr").predict(low.transpose(2, 0, 1), 4 * mpp, scale=4)
    return {
        "Simulated 5x, bicubic zoom": low,
        "Enlarged by 4 (synthetic)": enlarged.transpose(1, 2, 0),
        "Real 20x": stain.transpose(1, 2, 0),
    }


def recolouring(stain, mpp):
    scan = simulate_label_free(unit_range(stain), np.random.default_rng(0))
    recoloured = load_model("beer_lambert").with_options(nuclear=0, nuclei="dark").predict(scan, mpp)
    return {
        "Simulated autofluorescence": false_colour(scan),
        "Recoloured (synthetic)": recoloured.transpose(1, 2, 0),
        "Real H&E": stain.transpose(1, 2, 0),
    }


def held_out(demo):
    """The demo's model, and the middle of a scan that it never saw, with its real stain."""
    images = [open_slide(demo / "data" / name).read() for name in ("test.ome.tif", "test.png")]
    tissue = ndimage.uniform_filter((images[1].mean(axis=0) < 200) * 1.0, SIDE_PX, mode="constant")
    top, left = np.subtract(np.unravel_index(tissue.argmax(), tissue.shape), SIDE_PX // 2).clip(0)
    return load_model(demo / "model"), *(image[:, top : top + SIDE_PX, left : left + SIDE_PX] for image in images)


def virtual_stain(model, scan, stain):
    return {
        "Simulated autofluorescence": false_colour(scan),
        "Virtual H&E (synthetic)": model.predict(scan, model.facts.mpp).transpose(1, 2, 0),
        "Real H&E": stain.transpose(1, 2, 0),
    }


def verdicts(model, scan, _):
    scans = {"As scanned": scan, "Out of focus": ndimage.gaussian_filter(scan, (0, 3, 3)), "Swapped": scan[::-1].copy()}
    return {
        f"{name}: {model.assess(x, model.facts.mpp).verdict}": model.predict(x, model.facts.mpp).transpose(1, 2, 0)
        for name, x in scans.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("demo", type=Path)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    with open_slide(given.slide) as slide:
        field, mpp = slide.read(CORNER, (SIDE_PX, SIDE_PX)), slide.mpp[0]
    given.folder.mkdir(parents=True, exist_ok=True)
    save_panels(given.folder / "nuclei.jpg", nuclei(field, mpp))
    save_panels(given.folder / "msr.jpg", enlargement(field, mpp))
    save_panels(given.folder / "recolouring.jpg", recolouring(field, mpp))
    unseen = held_out(given.demo)
    save_panels(given.folder / "stain.jpg", virtual_stain(*unseen))
    save_panels(given.folder / "verdicts.jpg", verdicts(*unseen))
