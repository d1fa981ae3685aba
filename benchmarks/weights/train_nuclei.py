"""Train a shipped nuclei model on one CPU thread.

python benchmarks/weights/train_nuclei.py DATA runs/weights nuclei_free MINUTES
python benchmarks/weights/train_nuclei.py DATA runs/weights nuclei MINUTES --teacher EARLIER/bundles/nuclei

Either goes on from its own model in the folder, or else from the free one. On MoNuSeg, whose labels are rough, the
second also learns the maps of a slower model.
"""

from pathlib import Path

import fire
import torch
import torch.nn.functional as F
from atlas import Atlas, labelled_field
from augment import Looks, chance, uniform
from fitting import fit
from sources import SHARES, labelled_rows

from monai_vstain import load_model
from monai_vstain.engines import Soap
from monai_vstain.networks import GroupedUNet
from monai_vstain.utils.memory import reuse_freed_memory


def _dice(found, true):
    return 1 - (2 * (found * true).sum() + 1) / (found.square().sum() + true.square().sum() + 1)


def maps_loss(logits, maps, known):
    """Cross-entropy of each map, and Dice of the nuclei and of the watershed's seeds."""
    entropy, found = F.binary_cross_entropy_with_logits(logits, maps, reduction="none"), logits.sigmoid()
    seeds = (((m[:, 1] - m[:, 2] - 0.3) * 12).sigmoid() * known for m in (found, maps))
    shape = ((2 * entropy[:, 1] + entropy[:, 2]) * known).mean()
    return entropy[:, 0].mean() + shape + _dice(found[:, 0], maps[:, 0]) + 0.7 * _dice(*seeds)


def main(data, output, name, minutes, teacher=None, rate=5e-3, grey=0.15):
    reuse_freed_memory()
    torch.manual_seed(0)
    rows = labelled_rows(data).query("split == 'train'")
    rows, output = rows[rows["source"].isin(SHARES[name])], Path(output)
    fields, slow = [labelled_field(row) for row in rows.itertuples()], teacher and load_model(teacher, "cpu").frozen
    for field, row in zip(fields, rows.itertuples(), strict=True):
        if slow and row.source == "monuseg" and row.mpp == 0.25:
            field[3:6].lerp_(slow((field[None, :3] * 2 - 1).contiguous(memory_format=torch.channels_last))[0], 0.4)
    atlas, looks, network, batch = Atlas(fields, rows["source"], SHARES[name]), Looks(), GroupedUNet(), torch.empty(8)

    def loss():
        zoom = uniform(batch, -0.55, 0.95).where(chance(batch, 0.2), uniform(batch, -0.2, 0.2)).exp()
        patches, dim = atlas.sample(zoom, 96, swollen=0.1)
        images = looks.for_nuclei(patches[:, :3], patches[:, 3:6], dim, grey)
        logits = network(images.contiguous(memory_format=torch.channels_last)).contiguous()
        return maps_loss(logits, patches[:, 3:6], patches[:, 6])

    steps = 0
    if stored := [path for path in (output / f"{name}.pt", output / "nuclei_free.pt") if path.exists()]:
        earlier = torch.load(stored[0])
        network.load_state_dict(earlier["state"])
        steps = earlier["steps"]
    torch.manual_seed(steps)
    output.mkdir(parents=True, exist_ok=True)
    steps += fit(network, Soap(network.parameters(), rate, weight_decay=0.03, max_side=450), loss, minutes)
    torch.save({"state": network.state_dict(), "steps": steps}, output / f"{name}.pt")


if __name__ == "__main__":
    fire.Fire(main)
