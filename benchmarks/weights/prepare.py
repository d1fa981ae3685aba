"""Gather what the shipped weights learn from into one folder, and write the manifests of what they never see.

python benchmarks/weights/prepare.py DATA runs/cmu_small_region.svs runs/weights
"""

import shutil
from pathlib import Path

import fire
import numpy as np
import pandas as pd
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file

from monai_vstain.slides import open_slide

DAPI_SLIDE = "slide_formats/ndpi/test3-DAPI-2-(387).ndpi"
ENCODER = "timm/resnet18.a1_in1k"


def labelled_rows(data):
    """The three labelled sets as one manifest. Of NuInsSeg's organs, every fifth is for testing and two validate."""
    tables = []
    for source in ("monuseg", "tnbc", "nuinsseg_binary"):
        table = pd.read_csv(Path(data) / source / "manifest.csv", dtype={"id": str})
        if source == "nuinsseg_binary":
            organ = pd.factorize(table["group"])[0]
            split = np.select([organ % 5 == 4, np.isin(organ, (5, 12))], ["test", "val"], "train")
            table = table.assign(instances=table["mask"], mpp=0.25, split=split)
        for column in ("image", "instances"):
            table[column] = [Path(data).resolve() / source / name for name in table[column]]
        tables.append(table[["id", "image", "instances", "group", "split", "mpp"]].assign(source=source))
    return pd.concat(tables, ignore_index=True)


def unlabelled_rows(source, pixels, mpp, is_tissue, folder):
    """Cut (H, W, 3) uint8 into tiles of 250 µm, and store those with tissue."""
    side = round(250 / mpp)
    for row, column in np.ndindex(pixels.shape[0] // side, pixels.shape[1] // side):
        tile, name = pixels[row * side :, column * side :][:side, :side], f"{source}_{row}_{column}"
        if is_tissue(tile).mean() > 0.05:
            Image.fromarray(tile).save(folder / f"{name}.jpg", quality=95, subsampling=0)
            yield {"id": name, "image": f"{name}.jpg", "group": source, "split": "train", "mpp": mpp, "source": source}


def main(data, slide, folder):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    rows = labelled_rows(data).query("split != 'test'")
    for column in ("image", "instances"):
        rows[column] = [
            shutil.copyfile(path, folder / f"{source}_{path.name}").name
            for source, path in zip(rows["source"], rows[column], strict=True)
        ]
    skin, blue = open_slide(slide).read().transpose(1, 2, 0), open_slide(Path(data) / DAPI_SLIDE).read()[2]
    dapi = np.dstack([(blue / np.percentile(blue, 99.9)).clip(0, 1) * 255] * 3).astype(np.uint8)
    unlabelled = [
        *unlabelled_rows("skin", skin, 0.5, lambda tile: tile[..., 1] < 200, folder),
        *unlabelled_rows("dapi", dapi, 0.25, lambda tile: tile > 60, folder),
    ]
    pd.concat([rows, pd.DataFrame(unlabelled)]).to_csv(folder / "tiles.csv", index=False)
    weights = load_file(hf_hub_download(ENCODER, "model.safetensors"))
    used = {name: tensor.half() for name, tensor in weights.items() if not name.startswith(("layer4", "fc"))}
    save_file(used, folder / "encoder.safetensors")


if __name__ == "__main__":
    fire.Fire(main)
