"""How far the tissue area, nuclei count and QC share of real fields move under changes that must not matter.

Usage: python benchmarks/invariance.py DATA [SEED] [FIELDS_PER_SET]
"""

import io
import json
import sys
import tempfile
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import tifffile
from common import table

from monai_vstain import load_model
from monai_vstain.analysis import StainThresholds
from monai_vstain.pairing import grade_slides
from monai_vstain.slides import open_slide, survey_slide

SIDE_PX, MPP = 384, 0.5
STAINS = (
    "monuseg/images/*",
    "glas_cancer/images/*",
    "tnbc/images/*",
    "nuinsseg_binary/images/*",
    "slide_formats/svs/[Ct]*",
)
NUCLEAR = "hemit_if_he/if/*", "deepliif_if_ihc/*_dapi.jpg", "slide_formats/czi/DAPI_GFP.czi", "slide_formats/ndpi/*"
LABEL_FREE = "ozcan_af_inputs/af/*", "utom_af_he/*_af.png", "dsd_paired/darkfield/*", "loci_shg_he/shg/*"


def crops(data, pattern, count, random):
    for path in random.choice(sorted(data.glob(pattern)), count):
        with open_slide(path) as slide:
            size = np.minimum(slide.shape, SIDE_PX)
            pixels = slide.read(random.integers(0, slide.shape - size + 1), size)
        if pattern in NUCLEAR:
            pixels = pixels[:1] if pattern == NUCLEAR[0] or len(pixels) != 3 else pixels.max(axis=0, keepdims=True)
        yield pixels


def versions(pixels, stained, random):
    def in_margin(level, noise):
        before, after = random.integers(16, 120, (2, 2))
        whole = random.normal(np.reshape(level, (-1, 1, 1)), noise, (len(pixels), *before + pixels.shape[1:] + after))
        whole = np.rint(whole).clip(0, np.iinfo(pixels.dtype).max).astype(pixels.dtype)
        whole[:, before[0] : -after[0], before[1] : -after[1]] = pixels
        return whole

    glass = np.percentile(pixels, 99.5 if stained else 1, axis=(1, 2))
    glass = np.maximum(glass, 235) if stained else glass
    deep = np.rint(pixels * (4095 / np.iinfo(pixels.dtype).max)).astype(np.uint16) if pixels.itemsize == 1 else pixels
    specked, (y, x) = deep.copy(), random.integers(20, 200, 2)
    specked[:, y : y + 6, x : x + 6] = 65535
    return {
        "plain": pixels,
        "Margin of glass": in_margin(glass, 0),
        "Margin of noisy glass": in_margin(glass, 1.5 * max(1, pixels.max() / 1000)),
        "Margin of black": in_margin(0, 0),
        "12 bits": deep,
        "Floats": (pixels / np.iinfo(pixels.dtype).max).astype(np.float32),
        "A speck": specked,
    }


def measures(pixels, folder, model, stained):
    path, colour = folder / "field.tif", "rgb" if len(pixels) == 3 else "minisblack"
    tifffile.imwrite(path, pixels.transpose(1, 2, 0).squeeze(), photometric=colour)
    with open_slide(path, MPP) as slide:
        found = {"area": survey_slide(slide).clear_tissue.area((0, 0), slide.shape)}
        if model:
            found["count"] = model.predict(slide.read(), MPP).max()
    if stained:
        with redirect_stdout(io.StringIO()):
            grade_slides(path, folder / "qc", StainThresholds(), mpp=MPP, overwrite=True)
        found["share"] = json.loads((folder / "qc/qc.json").read_text())["poorly_stained_share"]["field"] or 0
    return found


def main(data, seed=0, count=3):
    random, model, moves = np.random.default_rng(seed), load_model("nuclei"), defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        for pattern in STAINS + NUCLEAR + LABEL_FREE:
            stained, counter = pattern in STAINS, None if pattern in LABEL_FREE else model
            for pixels in crops(data, pattern, count, random):
                each = versions(pixels, stained, random)
                found = {name: measures(version, Path(folder), counter, stained) for name, version in each.items()}
                plain = found.pop("plain")
                for name, values in found.items():
                    for key, value in values.items():
                        moves[name][key].append(move := abs(value - plain[key]) / max(plain[key], 1))
                        if move > 0.02:
                            print(f"{pattern}, {name}: {key} {plain[key]:g} became {value:g}", file=sys.stderr)
    cell = "{} of {}; {:.1%}".format
    rows = [
        [name, *(cell(sum(move > 0.02 for move in own), len(own), max(own)) for own in by_key.values())]
        for name, by_key in moves.items()
    ]
    table(["Fields that move over 2%; the most", "Tissue area", "Nuclei", "Poorly stained share"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
