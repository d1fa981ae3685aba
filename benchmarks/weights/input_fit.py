"""Teach the shipped models what inputs fit, from the rows that they may learn from. It needs no weights.

python benchmarks/weights/input_fit.py DATA runs/cmu_small_region.svs
"""

from pathlib import Path

import fire
from sources import SHARES, labelled_rows

from monai_vstain.models.facts import read_facts, shipped_models, store_measured
from monai_vstain.models.input_check import calibrate_input, colour_input, spread_over
from monai_vstain.slides import ArraySlide, at_pixel_size, open_slide, survey_slide
from monai_vstain.slides.window import Window

FIELDS = {"monuseg": 27, "tnbc": 16, "nuinsseg_binary": 40}


def images(data, slide, left_out):
    """Each with its patient. The slide is cut into parts, so that it counts as several fields."""
    for source, rows in labelled_rows(data).query("split != 'test'").groupby("source"):
        for row in spread_over(list(rows.itertuples()), 0 if source in left_out else FIELDS[source]):
            yield open_slide(row.image, row.mpp), row.group
    skin = open_slide(slide)
    for part in Window(0, 0, *skin.shape).split(512):
        if min(part.size) == 512 and (pixels := skin.read(part.location, part.size)).mean() < 200:
            yield ArraySlide(pixels, skin.mpp), f"skin {part.top}"


def calibrated(sources, mpp):
    inputs = []
    for image, patient in sources:
        on_grid = at_pixel_size(image, mpp)
        mask = survey_slide(image).tissue.resized(image.shape, on_grid.shape)
        inputs.append(colour_input(ArraySlide(on_grid.read()), mask, patient))
    return calibrate_input(inputs)


def main(data, slide, *names):
    for name in names or SHARES:
        folder, left_out = shipped_models()[name], ["monuseg"] * ("monuseg" not in SHARES[name])
        fit = calibrated(images(Path(data), slide, left_out), mpp := read_facts(folder).mpp)
        if name.startswith("msr"):  # NuInsSeg states no pixel size, and at 2 µm/px it hides a wrong magnification.
            fit["fineness"] = calibrated(images(Path(data), slide, [*left_out, "nuinsseg_binary"]), mpp)["fineness"]
        else:  # Its softest fields need no margin of their own. Sound val fields of six sets stay above this.
            fit["fineness"][0] = round(fit["fineness"][0] + 0.15, 3)
        store_measured(folder, input_fit=fit)
        print(f"Wrote {folder}")


if __name__ == "__main__":
    fire.Fire(main)
