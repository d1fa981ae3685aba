"""Simulated scans at two magnifications."""

import numpy as np
import tifffile
import torch

from monai_vstain.networks import halvings
from tests.helpers import stain


def to_bytes(image):
    return np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)


def reduced(pixels, scale=8):
    """(3, H, W) uint8 after bicubic halvings."""
    return to_bytes(halvings(torch.from_numpy(pixels / np.float32(255))[None], scale)[0][0].numpy())


def save_rgb(path, pixels, mpp):
    metadata = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
    tifffile.imwrite(path, pixels.transpose(1, 2, 0), ome=True, photometric="rgb", metadata=metadata)
    return path


def write_scans(folder, splits=("train", "train", "val", "test"), sizes=(0.25,) * 4, real=False):
    """Images of 256 px at those pixel sizes and their manifest; with ``real``, also inputs that are a little redder."""
    lines = ["id,image,input,group,split"]
    for n, (split, mpp) in enumerate(zip(splits, sizes, strict=True)):
        high = to_bytes(stain((256, 256), n))
        save_rgb(folder / f"high{n}.ome.tif", high, mpp)
        if real:
            save_rgb(folder / f"low{n}.ome.tif", reduced(high) + np.uint8([[[8]], [[0]], [[0]]]), mpp and mpp * 8)
        lines.append(f"f{n},high{n}.ome.tif,{f'low{n}.ome.tif' * real},P{n},{split}")
    (folder / "scans.csv").write_text("\n".join(lines) + "\n")
    return folder / "scans.csv"
