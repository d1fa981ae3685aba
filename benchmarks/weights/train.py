"""Train one of the four shipped models on a GPU, from the folder that prepare.py made.

python benchmarks/weights/train.py nuclei runs/weights runs/weights 300

The names are nuclei, nuclei_free, msr and msr_free. An msr model ends by learning not to draw nuclei that the nuclei
model of the same terms does not find in the real image, so start that one no later than itself.
"""

import argparse
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from atlas import Atlas
from augment import Looks, chance, uniform
from fitting import fit
from safetensors.torch import load_file
from teacher import Teacher

from monai_vstain.networks.compact_enlarger import CompactEnlarger
from monai_vstain.networks.enlarger import halvings
from monai_vstain.networks.grouped_unet import GroupedUNet

SHARES = {
    "nuclei": {"monuseg": 0.44, "monuseg_20x": 0.05, "tnbc": 0.25, "nuinsseg_binary": 0.17, "skin": 0.05, "dapi": 0.04},
    "nuclei_free": {"tnbc": 0.43, "nuinsseg_binary": 0.4, "skin": 0.12, "dapi": 0.05},
    "msr": {"monuseg": 0.82, "tnbc": 0.12, "nuinsseg_binary": 0.06},
    "msr_free": {"tnbc": 0.45, "nuinsseg_binary": 0.2, "skin": 0.35},
}
UNLABELLED = ("skin", "dapi")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def on_device(network):
    return network.to(DEVICE, memory_format=torch.channels_last)


def saver(network, path, **more):
    def save(steps):
        state = {name: value.half() if value.ndim == 4 else value for name, value in network.state_dict().items()}
        if all(value.isfinite().all() for value in state.values()):
            part = path.with_suffix(".part")
            torch.save({"state": {name: value.cpu() for name, value in state.items()}, "steps": steps, **more}, part)
            part.replace(path)

    return save


def _dice(found, true):
    return 1 - (2 * (found * true).sum() + 1) / (found.square().sum() + true.square().sum() + 1)


def maps_loss(logits, maps, known):
    """Cross-entropy of each map, and Dice of the nuclei and of the watershed's seeds."""
    entropy, found = F.binary_cross_entropy_with_logits(logits, maps, reduction="none"), logits.sigmoid()
    seeds = (((m[:, 1] - m[:, 2] - 0.3) * 12).sigmoid() * known for m in (found, maps))
    shape = ((2 * entropy[:, 1] + entropy[:, 2]) * known).mean()
    return entropy[:, 0].mean() + shape + _dice(found[:, 0], maps[:, 0]) + 0.7 * _dice(*seeds)


def nuclei_batches(network, atlas, count, side, px):
    """The loss of ``count`` patches of ``side`` pixels, with ``px`` pixels to 0.5 µm."""
    looks, batch = Looks().to(DEVICE), torch.empty(count, device=DEVICE)

    def loss():
        zoom = uniform(batch, -0.6, 1.0).where(chance(batch, 0.25), uniform(batch, -0.25, 0.25)).exp()
        patches, dim, dapi = atlas.sample(zoom, side * 2 // px, swollen=0.15)
        if px == 1:  # A 40x scan as it is resampled, or a 20x scan, which is sharper.
            smooth = F.interpolate(patches[:, :3], scale_factor=0.5, mode="bilinear", antialias=True)
            patches = F.avg_pool2d(patches, 2)
            patches[:, :3] = smooth.where(chance(batch, 0.6), patches[:, :3])
        images = looks.for_nuclei(patches[:, :3], patches[:, 3:6], dim, dapi, px)
        with torch.autocast("cuda", torch.bfloat16, DEVICE.type == "cuda", cache_enabled=False):
            logits = network(images.contiguous(memory_format=torch.channels_last))
        return maps_loss(logits.float(), patches[:, 3:6], patches[:, 6])

    return loss


def train_nuclei(name, folder, output, until, batch, graph):
    shares, teacher, stored = SHARES[name], on_device(Teacher()), output / f"{name}_teacher.pt"
    atlas, pretrained = Atlas(folder, list(shares), DEVICE, labelled=True), name == "nuclei"
    if stored.exists():
        teacher.load_state_dict(torch.load(stored)["state"])
    else:
        if pretrained:  # ImageNet's terms are not for commercial use, so the free model's teacher starts from nothing.
            teacher.load_state_dict(load_file(folder / "encoder.safetensors"), strict=False)
        atlas.favour({source: share for source, share in shares.items() if source not in UNLABELLED})
        loss, end = nuclei_batches(teacher, atlas, batch // 2, 256, 2), time.time() + 0.36 * (until - time.time())
        fit(teacher, loss, end, 1.2e-3 if pretrained else 3e-3, 0.1, saver(teacher, stored), graph)
    for source, left, side in atlas.tiles:
        tile = atlas.view(left, side)
        maps, known = teacher.eval().maps(tile[:3]), tile[6] * (source not in UNLABELLED)
        tile[3] = maps[0].lerp(tile[3], 0.5 * (source not in UNLABELLED))
        tile[4:6], tile[6] = maps[1:].lerp(tile[4:6], 0.5 * known), 1
    atlas.favour(shares)
    student = on_device(GroupedUNet())
    loss = nuclei_batches(student, atlas, batch, 160, 1)
    fit(student, loss, until, 4e-3, 0.05, saver(student, output / f"{name}.pt"), graph)


def train_msr(name, folder, output, until, batch, graph):
    atlas, looks = Atlas(folder, list(SHARES[name]), DEVICE, labelled=False), Looks().to(DEVICE)
    atlas.favour(SHARES[name])
    network, stored = on_device(CompactEnlarger(32, 4)), output / f"{name}.pt"
    patches = torch.empty(batch * 2 // 3, device=DEVICE)

    def loss(counter=None):
        zoom = uniform(patches, -0.25 if name == "msr" else -0.7, 0.15).exp()  # The free sources are softer.
        images, dim, _ = atlas.sample(zoom, 384, mode="bicubic")
        levels = halvings(looks.restained(images, dim, 0.5), 8)
        outputs = network(looks.scanned(levels).contiguous(memory_format=torch.channels_last))
        errors = (
            (a - b).square().mean((1, 2, 3)).add(1e-6).sqrt().mean() for a, b in zip(outputs, levels[1:], strict=True)
        )
        total = sum(weight * error for weight, error in zip((0.3, 0.5, 1.0), errors, strict=True))
        if counter is None:
            return total
        drawn, real = (counter(F.avg_pool2d(image, 2) * 2 - 1)[:, 0].sigmoid() for image in (outputs[2], levels[3]))
        return total + 0.5 * (drawn - real).relu().mean()

    fit(network, loss, time.time() + 0.88 * (until - time.time()), 2e-3, 0.02, saver(network, stored), graph)
    counter = on_device(GroupedUNet()).eval().requires_grad_(False)
    counter.load_state_dict(torch.load(output / f"{name.replace('msr', 'nuclei')}.pt")["state"])
    fit(network, lambda: loss(counter), until, 3e-4, 0.0, saver(network, stored, before=torch.load(stored)), graph)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SHARES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--batch", type=int, default=48)
    parser.add_argument("--no_graph", action="store_true", help="launch each kernel from Python")
    given = parser.parse_args()
    torch.manual_seed(0)
    train = train_nuclei if given.name.startswith("nuclei") else train_msr
    train(given.name, given.folder, given.output, time.time() + given.seconds, given.batch, not given.no_graph)


if __name__ == "__main__":
    main()
