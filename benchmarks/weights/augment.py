"""Other labs, scanners and stains, simulated for whole batches."""

import io

import torch
import torch.nn.functional as F
from PIL import Image
from scipy.fft import dct
from skimage.color import hed_from_rgb, rgb_from_hed
from torch import nn


def uniform(batch, low, high, count=1):
    """(B, count, 1, 1): a draw for each image."""
    return torch.rand(len(batch), count, 1, 1) * (high - low) + low


def normal(batch, spread, count=1):
    return torch.randn(len(batch), count, 1, 1) * spread


def chance(batch, share):
    return uniform(batch, 0, 1) < share


def sometimes(images, chosen, change, *more):
    """``images``, with the ``chosen`` ones replaced by ``change`` of them and of their part of ``more``."""
    return change(images, *more).where(chosen, images)


def blur(images, sigma, radius):
    """A Gaussian with each image's own (B, 1, 1, 1) ``sigma``."""
    offsets = torch.arange(-radius, radius + 1)
    taps = (-0.5 * (offsets / sigma.clamp_min(0.01)) ** 2).softmax(-1).repeat_interleave(images.shape[1], 0)
    planes = F.pad(images.reshape(1, -1, *images.shape[2:]), [radius] * 4, "replicate")
    planes = F.conv2d(F.conv2d(planes, taps, groups=len(taps)), taps.transpose(2, 3), groups=len(taps))
    return planes.view(images.shape)


def clouds(images, cells):
    """Smooth noise of unit spread, with so many ``cells`` a side."""
    return F.interpolate(torch.randn(len(images), 1, cells, cells), images.shape[2:], mode="bilinear")


def _mixed(images, matrix):
    """Colours times a (3, 3) or (B, 3, 3) matrix."""
    return (matrix.mT @ images.flatten(2)).view(images.shape)


class Jpeg(nn.Module):
    """What baseline JPEG does to square images in [0, 1] whose side divides by 16, with its blocks anywhere."""

    def __init__(self):
        super().__init__()
        file = io.BytesIO()
        Image.new("RGB", (8, 8)).save(file, "JPEG", quality=50)
        luma, chroma = Image.open(file).quantization.values()
        cosines = torch.from_numpy(dct(torch.eye(8).numpy(), norm="ortho", axis=0))
        to_ycc = torch.tensor([[0.299, -0.168736, 0.5], [0.587, -0.331264, -0.418688], [0.114, 0.5, -0.081312]])
        self.tables = nn.Buffer(torch.tensor([luma, chroma, chroma]).float()[:, None])
        self.cosines = nn.Buffer(torch.kron(cosines, cosines))
        self.to_ycc, self.to_rgb = nn.Buffer(to_ycc), nn.Buffer(to_ycc.inverse())

    def _quantised(self, planes, steps):
        count, channels, side = planes.shape[:3]
        blocks = planes.reshape(count, channels, side // 8, 8, side // 8, 8).transpose(3, 4)
        spectra = blocks.reshape(count, channels, -1, 64) @ self.cosines.T
        restored = ((spectra / steps).round() * steps) @ self.cosines
        return restored.view(blocks.shape).transpose(3, 4).reshape(planes.shape)

    def forward(self, images, quality, halved_colour):
        side, shift = images.shape[-1], torch.randint(16, ())
        steps = (self.tables * (2 - quality / 50).where(quality >= 50, 50 / quality)).round().clamp(1, 255)
        index = (torch.arange(side + 16) - shift).clamp(0, side - 1)
        ycc = _mixed(images.index_select(2, index).index_select(3, index) * 255 - 128, self.to_ycc).round()
        full = self._quantised(ycc, steps)
        halved = self._quantised(F.avg_pool2d(ycc[:, 1:], 2), steps[:, 1:])
        colour = F.interpolate(halved, scale_factor=2, mode="bilinear").where(halved_colour, full[:, 1:])
        rgb = (_mixed(torch.cat([full[:, :1], colour], 1).round(), self.to_rgb) + 128).round().clamp(0, 255) / 255
        index = torch.arange(side) + shift
        return rgb.index_select(2, index).index_select(3, index)


class Looks(nn.Module):
    """Stains, lamps and scanners for (B, 3, H, W) in [0, 1]."""

    def __init__(self):
        super().__init__()
        self.to_dyes, self.from_dyes = (nn.Buffer(torch.tensor(m).float()) for m in (hed_from_rgb, rgb_from_hed))
        self.jpeg = Jpeg()

    def restained(self, images, dim, strength):
        """Paler, darker, or in other hues. ``dim`` images, whose glass is grey, are brightened half of the time."""
        strength = strength * uniform(images, 0.2, 1.5)
        density = -(images * (1 + 0.55 * dim * chance(images, 0.5))).clamp(0.01, 1).log()
        dyes = _mixed(density, self.to_dyes) * normal(images, 0.22 * strength, 3).exp()
        density = _mixed(dyes, self.from_dyes + normal(images, 0.07 * strength, 9).view(-1, 3, 3))
        density = density * (normal(images, 0.3 * strength) + clouds(images, 3) * 0.08 * strength).exp()
        lamp = normal(images, 0.04 * strength, 3) + normal(images, 0.05 * strength)
        pixels = torch.exp(-density - lamp - uniform(images, 0, 0.5) * chance(images, 0.08)).clamp(0, 1)
        pixels = torch.lerp(pixels.mean(1, keepdim=True), pixels, normal(images, 0.2 * strength).exp())
        return pixels.clamp(1e-3, 1) ** normal(images, 0.12 * strength).exp()

    def one_channel(self, stained, maps):
        """Grey with dark or bright nuclei, or DAPI: the nuclei's own texture, glowing on a nearly black ground."""
        grey = (stained * normal(stained, 0.7, 3).softmax(1)).sum(1, keepdim=True)
        low, high = grey.amin((2, 3), keepdim=True).clamp_max(0.3), grey.amax((2, 3), keepdim=True).clamp_min(0.7)
        grey = (grey - low) / (high - low)
        glow = blur(maps[:, :1] * (1 - uniform(grey, 0, 0.6) * maps[:, 2:3]), uniform(grey, 0.5, 1.6), 4)
        glow = glow * (1 + uniform(grey, 0, 0.8) * maps[:, 1:2]) * (clouds(grey, 12) * uniform(grey, 0.1, 0.6)).exp()
        haze = F.interpolate(blur(F.avg_pool2d(glow, 4), uniform(grey, 0.7, 2), 4), grey.shape[2:], mode="bilinear")
        dapi = (1.05 - grey) ** uniform(grey, 0.5, 2) * (glow + uniform(grey, 0, 0.55) ** 2)
        dapi = dapi + haze * uniform(grey, 0, 0.3)
        dapi = self.exposed(dapi) + torch.randn_like(dapi) * uniform(grey, 0, 0.025)
        return dapi.where(chance(grey, 0.4), grey.where(chance(grey, 0.55), 1 - grey)).expand_as(stained)

    @staticmethod
    def exposed(glow):
        return (glow * normal(glow, 0.4).exp()).clamp(1e-4, 1) ** normal(glow, 0.2).exp() + uniform(glow, 0, 0.3) ** 2

    def for_nuclei(self, images, maps, dim, grey):
        """Any look that the nuclei networks must take, in [-1, 1]. A share ``grey`` has one channel."""
        images = self.restained(images, dim, 0.9)
        images = sometimes(images, chance(images, 0.25), lambda x: blur(x, uniform(x, 0.2, 0.9), 2))
        images = sometimes(images, chance(images, 0.25), lambda x: x.lerp(blur(x, uniform(x, 0.6, 1), 2), -0.7))
        images = sometimes(images, chance(images, 0.2), lambda x: x + torch.randn_like(x) * uniform(x, 0, 0.03))
        if grey:
            images = sometimes(images.clamp(0, 1), chance(images, grey), self.one_channel, maps)
        images = images.clamp(0, 1)
        images = sometimes(images, chance(images, 0.2), lambda x: self.jpeg(x, uniform(x, 50, 95), chance(x, 0.7)))
        return images * 2 - 1

    def scanned(self, levels):
        """A 5x scan, from the four ``halvings`` of a 40x patch: ideal, averaged or blurred, and mostly JPEG."""
        ideal, optics = levels[0], chance(levels[0], 0.16)
        soft = blur(levels[1], uniform(ideal, 0, 1.4), 4)
        soft = F.interpolate(soft, scale_factor=0.5, mode="bicubic", antialias=True).clamp(0, 1)
        soft = soft + soft.sqrt() * torch.randn_like(soft) * uniform(ideal, 0, 0.015)
        averaged = F.avg_pool2d(levels[3], 8).where(chance(ideal, 0.5), F.avg_pool2d(levels[1], 2))
        scan = (soft.where(optics, averaged.where(chance(ideal, 0.12), ideal)).clamp(0, 1) * 255).round() / 255
        quality = uniform(ideal, 85, 96).where(chance(ideal, 0.7), uniform(ideal, 68, 86))
        return self.jpeg(scan, quality, chance(ideal, 0.75)).where(chance(ideal, 0.62 + 0.2 * optics), scan)
