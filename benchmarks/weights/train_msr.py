"""Train a shipped super-resolution model. It needs a GPU.

python benchmarks/weights/train_msr.py DATA runs/cmu_small_region.svs runs/weights msr MINUTES
"""

import time
from pathlib import Path

import fire
import torch
import torch.nn.functional as F
from atlas import Atlas, read_image, tissue_tiles
from augment import Looks, blur, chance, sometimes, uniform
from fitting import DEVICE, fit, halved, store
from sources import SHARES, labelled_rows

from monai_vstain.networks import CompactEnlarger, halvings


def main(data, slide, output, name, minutes, batch=32, side=384, graph=True):
    end = time.time() + 60 * minutes
    torch.manual_seed(0)
    rows = labelled_rows(data).query("split == 'train' and mpp == 0.25")
    rows = rows[rows["source"].isin(SHARES[name])]
    skin = [F.interpolate(tile[None], scale_factor=2, mode="bicubic")[0] for tile in tissue_tiles(slide)]
    fields, sources = [read_image(row) for row in rows.itertuples()] + skin, [*rows["source"], *["skin"] * len(skin)]
    atlas, looks, network = (
        Atlas(fields, sources, SHARES[name]).to(DEVICE),
        Looks().to(DEVICE),
        CompactEnlarger(48, 6, 32),
    )

    def loss():
        each = range(batch)
        usual = uniform(each, -0.3 if name == "msr" else -0.55, 0.15)  # The free sources are softer.
        patches, dim = atlas.sample(uniform(each, -1, -0.3).where(chance(each, 0.2), usual).exp(), side, mode="bicubic")
        # If all truth were sharp, the network would sharpen whatever scan is soft, and overshoot.
        patches = sometimes(patches, chance(each, 0.3), lambda x: blur(x, uniform(x, 0.8, 4), 10))
        levels = halvings(looks.restained(patches, dim, 0.6), 8)
        pairs = zip(halved(network, looks.scanned(levels)), levels[1:], strict=True)
        errors = [(found - true).square().mean((1, 2, 3)).sqrt().mean() for found, true in pairs]
        return 0.4 * errors[0] + 0.6 * errors[1] + errors[2]

    store(Path(output) / f"{name}.pt", network, fit(network, loss, end, 5e-3, 0.03, graph))


if __name__ == "__main__":
    fire.Fire(main)
