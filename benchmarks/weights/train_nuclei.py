"""Train a shipped nuclei model: first a slow teacher on the labels, then the fast network on its maps. It needs a GPU.

    python benchmarks/weights/train_nuclei.py DATA runs/cmu_small_region.svs runs/weights nuclei MINUTES

The teacher sees each patch in its true colours, and the fast network sees it as another lab would show it. So that one
also learns from the unlabelled slide, and from the clumps in binary masks.
"""

import time
from pathlib import Path

import fire
import torch
import torch.nn.functional as F
from atlas import Atlas, labelled_field, tissue_tiles
from augment import Looks, chance, uniform
from fitting import DEVICE, fit, halved, store
from sources import SHARES, labelled_rows

from monai_vstain.networks import GroupedUNet

TEACHER = (48, 96, 192, 256)


def _dice(found, true):
    return 1 - (2 * (found * true).sum() + 1) / (found.square().sum() + true.square().sum() + 1)


def maps_loss(logits, maps, known):
    """Cross-entropy of each map, and Dice of the nuclei and of the watershed's seeds."""
    logits = logits.float().contiguous()
    entropy, found = F.binary_cross_entropy_with_logits(logits, maps, reduction="none"), logits.sigmoid()
    seeds = (((m[:, 1] - m[:, 2] - 0.3) * 12).sigmoid() * known for m in (found, maps))
    shape = ((2 * entropy[:, 1] + entropy[:, 2]) * known).mean()
    return entropy[:, 0].mean() + shape + _dice(found[:, 0], maps[:, 0]) + 0.7 * _dice(*seeds)


def main(data, slide, output, name, minutes, teaching=0.5, batch=32, side=128, graph=True):
    """The teacher gets the share ``teaching`` of the time."""
    start, output, each = time.time(), Path(output), range(batch)
    torch.manual_seed(0)
    rows = labelled_rows(data).query("split == 'train'")
    rows = rows[rows["source"].isin(SHARES[name])]
    fields, sources, looks = (
        [labelled_field(row) for row in rows.itertuples()],
        list(rows["source"]),
        Looks().to(DEVICE),
    )
    skin = [F.pad(tile, (0, 0, 0, 0, 0, 5)) for tile in tissue_tiles(slide)]
    labelled = Atlas(fields, sources, SHARES[name]).to(DEVICE)
    everything = Atlas(fields + skin, sources + ["skin"] * len(skin), SHARES[name]).to(DEVICE)
    teachers, student = torch.nn.ModuleList(GroupedUNet(channels=TEACHER) for _ in range(2)), GroupedUNet()

    def patches(atlas):
        zoom = uniform(each, -0.55, 0.95).where(chance(each, 0.2), uniform(each, -0.25, 0.2)).exp()
        planes, dim = atlas.sample(zoom, side, swollen=0.08, bent=1.5)
        return *planes.split([3, 3, 1, 1], dim=1), dim

    def teachers_loss():
        images, maps, shaped, _, dim = patches(labelled)
        images = looks.for_nuclei(images, maps, dim, 0)
        return sum(maps_loss(halved(teacher, images), maps, shaped[:, 0]) for teacher in teachers) / len(teachers)

    def students_loss():
        images, maps, shaped, known, dim = patches(everything)
        first, second = halved(teachers[0], images * 2 - 1), halved(teachers[1], images.flip(2, 3) * 2 - 1).flip(2, 3)
        taught = (first.float().sigmoid() + second.float().sigmoid()).contiguous() / 2
        maps = taught.lerp(maps, 0.3 * torch.cat([known, shaped, shaped], dim=1))
        return maps_loss(halved(student, looks.for_nuclei(images, maps, dim, 0.2)), maps, 1)

    steps = fit(teachers, teachers_loss, start + 60 * minutes * teaching, 4e-3, 0.1, graph)
    store(output / f"{name}_teachers.pt", teachers, steps)
    store(output / f"{name}.pt", student, fit(student, students_loss, start + 60 * minutes, 6e-3, 0.02, graph))


if __name__ == "__main__":
    fire.Fire(main)
