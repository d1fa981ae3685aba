"""The training fields side by side in one tensor, and random patches of them."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from augment import chance, clouds, uniform
from PIL import Image
from scipy import ndimage
from skimage.measure import regionprops
from torch import nn

from monai_vstain.slides import open_slide
from monai_vstain.transforms import instance_maps

_SPOTS = 1 << 17


def read_image(row):
    """(3, H, W) in [0, 1]."""
    return torch.from_numpy(np.array(Image.open(row.image).convert("RGB"))).permute(2, 0, 1) / 255


def read_labels(row):
    labels = np.array(Image.open(row.instances))
    return ndimage.label(np.atleast_3d(labels)[..., 0] > 127)[0] if row.source == "nuinsseg_binary" else labels


def labelled_field(row):
    """(8, H, W) at 0.5 µm/px: RGB, the three maps, where depth and outline are known, and where nucleus is.

    In a binary mask, depth and outline are not known in patches that may be clumps.
    """
    labels, factor = read_labels(row), round(0.5 / row.mpp)
    maps = instance_maps(labels)
    if factor > 1:
        maps[2] = ndimage.maximum_filter(maps[2], 3)  # As wide as an outline that is drawn at 0.5 µm/px.
    clumps = [p.label for p in regionprops(labels) if p.solidity < 0.93] if row.source == "nuinsseg_binary" else []
    targets = torch.from_numpy(np.concatenate([maps, [~np.isin(labels, clumps), labels >= 0]], dtype=np.float32))
    return F.avg_pool2d(torch.cat([read_image(row), targets]), factor)


def tissue_tiles(slide):
    """The (3, 400, 400) parts of a slide that are mostly tissue, in [0, 1]."""
    tiles = (torch.from_numpy(open_slide(slide).read()) / 255).unfold(1, 400, 200).unfold(2, 400, 200)
    return [tile for tile in tiles.flatten(1, 2).unbind(1) if (tile[1] < 0.8).float().mean() > 0.4]


class Atlas(nn.Module):
    """Draws patches from square (C, H, W) ``fields``, each of its ``sources`` by its ``shares``."""

    def __init__(self, fields, sources, shares):
        super().__init__()
        sides, spots, left = [len(field[0]) for field in fields], [], 0
        self.planes = nn.Buffer(torch.zeros(len(fields[0]), max(sides), sum(sides)))
        for field, source in zip(fields, sources, strict=True):
            side, count = len(field[0]), int(_SPOTS * shares[source] / list(sources).count(source))
            self.planes[:, :side, left : left + side] = field
            anywhere, middles = side * (0.05 + 0.9 * torch.rand(count, 2)), (field[4:5] > 0.8).nonzero()[:, [2, 1]]
            inside = middles[torch.randint(len(middles), (count,))] if len(middles) else anywhere
            about = torch.tensor([left, side, source == "nuinsseg_binary"])
            spots.append(torch.cat([anywhere, inside, about.expand(count, 3)], dim=1))
            left += side
        self.spots = nn.Buffer(torch.cat(spots))

    def sample(self, zoom, side, swollen=0.0, bent=0.0, mode="bilinear"):
        """Patches at any angle and a (B, 1, 1, 1) ``zoom``, and whether each is dimly lit.

        A share of them is ``swollen`` around one nucleus, which so becomes a giant among ordinary ones. All are
        ``bent`` by about so many pixels.
        """
        spots = self.spots[torch.randint(len(self.spots), (len(zoom),))]
        x0, y0, x1, y1, left, extent, dim = spots[..., None, None].split(1, dim=1)
        steps, giant = torch.arange(side) - side / 2, chance(zoom, swollen)
        u, v = (axis + uniform(zoom, -0.2, 0.2) * side for axis in (steps[None], steps[:, None]))
        lens = 1 - giant * uniform(zoom, 0.4, 0.7) * torch.exp(-(u * u + v * v) / uniform(zoom, 30, 65) ** 2)
        if bent:
            u, v = (axis + bent * clouds(lens, side // 16) for axis in (u, v))
        stretch, angle = uniform(zoom, -0.12, 0.12).exp(), uniform(zoom, 0, 2 * math.pi)
        u, v = u * lens / zoom * stretch * (1 - 2 * chance(zoom, 0.5).float()), v * lens / zoom / stretch
        x = x1.where(giant, x0) + u * angle.cos() - v * angle.sin()
        y = y1.where(giant, y0) + u * angle.sin() + v * angle.cos()
        inner = extent - 4  # Beyond its edge a field is mirrored, and never runs into the next one.
        x, y = (2 + inner - ((axis - 2) % (2 * inner) - inner).abs() for axis in (x, y))
        grid = torch.stack([(x + left) / self.planes.shape[2], y / self.planes.shape[1]], dim=-1) * 2 - 1
        patches = F.grid_sample(self.planes[None], grid.view(1, -1, side, 2), mode, align_corners=False)
        return patches.view(len(self.planes), -1, side, side).transpose(0, 1).contiguous(), dim
