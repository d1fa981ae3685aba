"""All training tiles side by side on the device, at 0.25 µm/px, and random patches of them."""

import math

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from augment import chance, uniform
from PIL import Image
from scipy import ndimage
from skimage.measure import regionprops

from monai_vstain.transforms.instances import instance_maps

SIDE = 1000
"""No tile is larger."""
_SPOTS = 1 << 18


def read_image(folder, row):
    """(3, H, W) in [0, 1] at 0.25 µm/px."""
    picture = Image.open(folder / row.image).convert("RGB")
    picture = picture.resize([round(side * row.mpp / 0.25) for side in picture.size], Image.Resampling.BICUBIC)
    return np.array(picture).transpose(2, 0, 1) / np.float32(255)


def read_labels(folder, row):
    labels = np.array(Image.open(folder / row.instances))
    if row.source == "nuinsseg_binary":
        labels = ndimage.label(np.atleast_3d(labels)[..., 0] > 127)[0]
    return labels.repeat(round(row.mpp / 0.25), 0).repeat(round(row.mpp / 0.25), 1)


def _targets(folder, row):
    """The three maps, and where the last two are known: in a binary mask, not in patches that may be clumps."""
    labels = read_labels(folder, row)
    maps = instance_maps(labels)
    maps[2] = ndimage.binary_dilation(maps[2])  # As wide as an outline that is drawn at 0.5 µm/px.
    clumps = [p.label for p in regionprops(labels) if p.solidity < 0.93] if row.source == "nuinsseg_binary" else []
    return np.concatenate([maps, [~np.isin(labels, clumps)]], dtype=np.float32)


class Atlas:
    """The training rows of ``sources``. Its planes are RGB, then with ``labelled`` the four of ``_targets``."""

    def __init__(self, folder, sources, device, labelled):
        rows = pd.read_csv(folder / "tiles.csv").query("split == 'train' and source in @sources")
        planes, self.tiles, left = [], [], 0
        for row in rows.itertuples():
            whole = torch.from_numpy(read_image(folder, row)).to(device)
            if labelled:
                known = isinstance(row.instances, str)
                targets = torch.from_numpy(_targets(folder, row)) if known else torch.zeros(4, *whole.shape[1:])
                whole = torch.cat([whole, targets.to(device)])
            for tile in (tile for strip in whole.split(SIDE, 1) for tile in strip.split(SIDE, 2)):
                coarse = row.source == "monuseg" and row.mpp > 0.25
                self.tiles.append(("monuseg_20x" if coarse else row.source, left, tile.shape[1]))
                planes.append(F.pad(tile, (0, 0, 0, SIDE - tile.shape[1])))
                left += tile.shape[2]
        self.planes = torch.cat(planes, dim=2)

    def view(self, left, side):
        return self.planes[:, :side, left : left + side]

    def favour(self, shares):
        """Draw from each source by its share. Each spot has a place anywhere in a tile, and one in a nucleus."""
        spots, device = [], self.planes.device
        for source, share in shares.items():
            tiles = [tile[1:] for tile in self.tiles if tile[0] == source]
            for left, side in tiles:
                count = int(_SPOTS * share / len(tiles))
                anywhere = side * (0.05 + 0.9 * torch.rand(count, 2, device=device))
                middles = (self.view(left, side)[4:5] > 0.8).nonzero()[:, [2, 1]]
                inside = middles[torch.randint(len(middles), (count,), device=device)] if len(middles) else anywhere
                about = anywhere.new_tensor([left, side, source == "nuinsseg_binary", source == "dapi"])
                spots.append(torch.cat([anywhere, inside, about.expand(count, 4)], dim=1))
        self.spots = torch.cat(spots)

    def sample(self, zoom, side, swollen=0.0, mode="bilinear"):
        """Patches at any angle and a (B, 1, 1, 1) ``zoom``, and whether each is dimly lit and whether it is DAPI.

        A share of them is ``swollen`` around one nucleus, which so becomes a giant among ordinary ones.
        """
        spots = self.spots[torch.randint(len(self.spots), (len(zoom),), device=zoom.device)]
        x0, y0, x1, y1, left, extent, dim, dapi = spots[..., None, None].split(1, dim=1)
        steps = torch.arange(side, device=zoom.device) - side / 2
        giant = chance(zoom, swollen)
        u, v = (axis + uniform(zoom, -0.25, 0.25) * side for axis in (steps[None], steps[:, None]))
        lens = 1 - giant * uniform(zoom, 0.4, 0.72) * torch.exp(-(u * u + v * v) / uniform(zoom, 60, 130) ** 2)
        stretch, angle = uniform(zoom, -0.15, 0.15).exp(), uniform(zoom, 0, 2 * math.pi)
        u, v = u * lens / zoom * stretch * (1 - 2 * chance(zoom, 0.5).float()), v * lens / zoom / stretch
        x = x1.where(giant, x0) + u * angle.cos() - v * angle.sin()
        y = y1.where(giant, y0) + u * angle.sin() + v * angle.cos()
        inner = extent - 4  # Beyond its edge a tile is mirrored, and never runs into the next one.
        x, y = (2 + inner - ((axis - 2) % (2 * inner) - inner).abs() for axis in (x, y))
        grid = torch.stack([(x + left) / self.planes.shape[2], y / SIDE], dim=-1).view(1, -1, side, 2) * 2 - 1
        patches = F.grid_sample(self.planes[None], grid, mode, align_corners=False)
        return patches.view(len(self.planes), -1, side, side).transpose(0, 1).contiguous(), dim, dapi > 0
