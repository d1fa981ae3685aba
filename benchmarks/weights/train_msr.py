"""Train a shipped super-resolution model on one CPU thread.

python benchmarks/weights/train_msr.py DATA SLIDE runs/weights msr MINUTES --init EARLIER/bundles/msr
python benchmarks/weights/train_msr.py DATA SLIDE runs/weights msr_free MINUTES

SLIDE is the CC0 slide of skin. With --init, the network is that model's, with a third of each block's channels.
A model that is already in the folder goes on instead. --clean is a further share of scans that are only halved.
"""

import random
from pathlib import Path

import fire
import torch
import torch.nn.functional as F
from atlas import Atlas, read_image
from augment import Looks, chance, uniform
from fitting import fit
from sources import SHARES, labelled_rows

from monai_vstain import load_model
from monai_vstain.engines import Soap
from monai_vstain.networks import CompactEnlarger, halvings
from monai_vstain.networks.enlarger import centred
from monai_vstain.slides import open_slide
from monai_vstain.transforms.degradation import to_8_bits
from monai_vstain.utils.memory import reuse_freed_memory

_KEPT_PATCHES = 128


def _rows(features):
    return features.permute(0, 2, 3, 1).flatten(0, 2).double()


@torch.no_grad()
def pruned(wide, scans, hidden):
    """``wide`` with the ``hidden`` channels a block that best stand in for all, by least squares on ``scans``."""
    narrow = CompactEnlarger(**wide.arguments | {"hidden": hidden})
    narrow.load_state_dict({k: v for k, v in wide.state_dict().items() if "blocks" not in k}, strict=False)
    true = found = wide.stem(centred(scans))
    for old, new in zip(wide.blocks, narrow.blocks, strict=True):
        true = true + old(true)
        given, wanted = F.pad(_rows(old[:2](found)), (0, 1), value=1), _rows(true - found)
        gram, products = given.T @ given + 1e-3 * torch.eye(given.shape[1]), given.T @ wanted
        kept = list(range(given.shape[1]))
        while True:
            inverse = gram[kept][:, kept].inverse()
            weights = inverse @ products[kept]
            if len(kept) == hidden + 1:
                break
            del kept[(weights.square().sum(1) / inverse.diag())[:-1].argmin()]
        new[0].load_state_dict({name: values[kept[:-1]] for name, values in old[0].state_dict().items()})
        new[2].load_state_dict({"weight": weights[:-1].T[..., None, None], "bias": weights[-1]})
        found = found + new(found)
    return narrow


def main(data, slide, output, name, minutes, init=None, clean=0.0):
    reuse_freed_memory()
    torch.manual_seed(0)
    random.seed(0)
    rows = labelled_rows(data).query("split == 'train' and mpp == 0.25")
    rows = rows[rows["source"].isin(SHARES[name])]
    fields, sources = [read_image(row) for row in rows.itertuples()], list(rows["source"])
    if "skin" in SHARES[name]:
        tiles = (torch.from_numpy(open_slide(slide).read()) / 255).unfold(1, 400, 400).unfold(2, 400, 400)
        tissue = [tile for tile in tiles.flatten(1, 2).unbind(1) if (tile[1] < 0.8).float().mean() > 0.4]
        fields += [F.interpolate(tile[None], scale_factor=2, mode="bicubic")[0] for tile in tissue]
        sources += ["skin"] * len(tissue)
    atlas, looks = Atlas(fields, sources, SHARES[name]), Looks()

    def patch():
        zoom = uniform([0], -0.2 if name == "msr" else -0.55, 0.1).exp()  # The free sources are softer.
        return halvings(looks.restained(*atlas.sample(zoom, 256, mode="bicubic"), 0.5), 8)

    patches = [patch() for _ in range(_KEPT_PATCHES)]

    def batch(count):
        """Cutting a patch takes as long as learning from it, so each serves several times, in another scan."""
        patches[random.randrange(len(patches))], turns = patch(), random.randrange(4)
        levels = [torch.cat(level).rot90(turns, (2, 3)) for level in zip(*random.sample(patches, count), strict=True)]
        scans = to_8_bits(levels[0]).where(chance(levels[0], clean), looks.scanned(levels))
        return scans.contiguous(memory_format=torch.channels_last), levels[1:]

    def loss():
        scans, targets = batch(4)
        errors = [(a - b).square().mean((1, 2, 3)).sqrt().mean() for a, b in zip(network(scans), targets, strict=True)]
        return 0.4 * errors[0] + 0.6 * errors[1] + errors[2]

    network, steps, stored = CompactEnlarger(48, 6, 32), 0, Path(output) / f"{name}.pt"
    if stored.exists():
        earlier = torch.load(stored)
        network.load_state_dict(earlier["state"])
        steps = earlier["steps"]
    elif init:
        network = pruned(load_model(init, "cpu").network, batch(32)[0], 32)
    torch.manual_seed(steps)
    steps += fit(network, Soap(network.parameters(), 2e-3 if init else 6e-3, weight_decay=0.03), loss, minutes)
    stored.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"state": network.state_dict(), "arguments": network.arguments, "steps": steps}, stored)


if __name__ == "__main__":
    fire.Fire(main)
