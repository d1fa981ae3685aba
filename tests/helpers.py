"""Simulated images, and running the command in this process."""

import resource
import signal
from contextlib import contextmanager

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy import ndimage

from monai_vstain.cli import main
from monai_vstain.transforms import simulate_label_free

QUICK = ("--patch_size", 48, "--batch_size", 2, "--device", "cpu")
GLASS = (243, 241, 244)


def vstain(*arguments):
    main([str(argument) for argument in arguments])


def fails(*arguments):
    """The message that the command exits with."""
    with pytest.raises(SystemExit) as exit_:
        vstain(*arguments)
    assert isinstance(exit_.value.code, str)
    return exit_.value.code


def texture(shape, sigma, seed=0):
    """Smooth noise of unit spread."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return (noise / noise.std()).astype(np.float32)


def stain(shape=(128, 128), seed=0, glass_from=None):
    """A simulated H&E, (3, H, W) in [0, 1]: purple blobs on pink fibres, with glass right of ``glass_from``."""
    nuclei = (texture(shape, 3, seed) * 3 - 3).clip(0, 1)
    eosin = 0.35 + 0.1 * texture(shape, 1.5, seed + 1000)
    density = nuclei * np.array([0.9, 1.0, 0.4])[:, None, None] + eosin * np.array([0.15, 1.2, 0.5])[:, None, None]
    if glass_from is not None:
        density[:, :, glass_from:] = 0
    return (np.exp(-density.clip(0)) * np.array(GLASS)[:, None, None] / 255).astype(np.float32)


def scan(shape=(128, 128), seed=0, glass_from=None):
    """The simulated two-channel uint16 label-free scan of :func:`stain`."""
    padded = np.concatenate([stain(shape, seed, glass_from), stain((shape[0], 64), 0, 0)], axis=2)  # Shows the white.
    return simulate_label_free(padded, np.random.default_rng(seed))[:, :, : shape[1]].copy()


def save_scan(path, pixels, mpp=0.5, names=("DAPI", "TRITC"), **options):
    metadata = {"axes": "CYX"} | ({"Channel": {"Name": list(names)}} if names else {})
    if mpp:
        metadata |= dict(zip(("PhysicalSizeY", "PhysicalSizeX"), np.broadcast_to(mpp, 2).tolist(), strict=True))
    tifffile.imwrite(path, pixels, ome=True, photometric="minisblack", metadata=metadata, **options)
    return path


def save_stain(path, pixels):
    Image.fromarray(np.rint(pixels.transpose(1, 2, 0) * 255).astype(np.uint8)).save(path)
    return path


def write_pairs(folder, splits=("train", "train", "train", "val", "test"), shape=(96, 192), mpp=0.5):
    """Simulated pairs, each of its own patient and a third glass, and their manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["id,input,target,group,split"]
    for n, split in enumerate(splits):
        save_scan(folder / f"af{n}.ome.tif", scan(shape, n, shape[1] * 2 // 3), mpp)
        save_stain(folder / f"he{n}.png", stain(shape, n, shape[1] * 2 // 3))
        lines.append(f"f{n},af{n}.ome.tif,he{n}.png,P{n},{split}")
    (folder / "pairs.csv").write_text("\n".join(lines) + "\n")
    return folder / "pairs.csv"


def livened(network):
    """``network`` with random norm statistics, and an output that spans much of [0, 1], as after training."""
    torch.manual_seed(0)
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for norm in norms:
            norm.momentum = 1.0
            norm.weight.uniform_(0.5, 1.5)
            norm.bias.normal_(0, 0.2)
        image = torch.randn(2, network.in_channels, 64, 64)
        network.head.weight.mul_(0.2 / network.train()(image).std())
        network.head.bias.fill_(0.5)
    return network.eval()


@contextmanager
def disk_full_at(size):
    """No file can grow past ``size`` bytes."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def discs(shape, centres, radius=6):
    """Labels with a disc at each (row, column); where discs overlap, a pixel goes to the nearer centre."""
    labels = np.zeros(shape, np.int32)
    labels[tuple(np.transpose(centres))] = np.arange(1, len(centres) + 1)
    distance, nearest = ndimage.distance_transform_edt(labels == 0, return_indices=True)
    return np.where(distance <= radius, labels[tuple(nearest)], 0)


def scattered(shape, seed=0, pitch=24):
    """Labels of discs on a jittered grid."""
    grid = np.mgrid[pitch // 2 : shape[0] - 6 : pitch, pitch // 2 : shape[1] - 6 : pitch].reshape(2, -1).T
    return discs(shape, grid + np.random.default_rng(seed).integers(-4, 5, grid.shape))


def painted(labels):
    """A simulated H&E of those nuclei, (3, H, W) in [0, 1]."""
    colours = np.where(labels > 0, np.reshape([0.35, 0.2, 0.55], (3, 1, 1)), np.reshape([0.92, 0.65, 0.8], (3, 1, 1)))
    return (
        (ndimage.gaussian_filter(colours, (0, 0.7, 0.7)) + 0.025 * texture(labels.shape, 1.2)).clip(0, 1).astype("f4")
    )


def write_labelled(folder, splits=("train", "train", "val", "test"), shape=(96, 96)):
    """Simulated images at 0.5 µm/px with 16-bit label images, and their manifest."""
    lines = ["id,image,instances,group,split,mpp"]
    for n, split in enumerate(splits):
        save_stain(folder / f"he{n}.png", painted(scattered(shape, n)))
        Image.fromarray(scattered(shape, n).astype(np.uint16)).save(folder / f"labels{n}.png")
        lines.append(f"f{n},he{n}.png,labels{n}.png,P{n},{split},0.5")
    (folder / "nuclei.csv").write_text("\n".join(lines) + "\n")
    return folder / "nuclei.csv"
