"""Simulating a low-magnification scan from a sharper one."""

from __future__ import annotations

import io

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from PIL import Image
from scipy import ndimage

from monai_vstain.networks import halvings
from monai_vstain.transforms.metadata import keeps_metadata


def to_8_bits(image: torch.Tensor) -> torch.Tensor:
    """An image in [0, 1], clipped and rounded to the levels that a scanner stores."""
    return image.clamp(0, 1).mul_(255).round_().div_(255)


def as_jpeg(picture: np.ndarray, quality: int, subsampling: str = "4:2:0") -> io.BytesIO:
    """(H, W, 3) uint8 as a JPEG file in memory."""
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=quality, subsampling=subsampling)
    return file


class RandScanDegradation(Randomizable, Transform):
    """From (3, 2H, 2W) in [0, 1] to the (3, H, W) of a simulated scanner: optical blur, sampling, noise, then JPEG.

    Each range is drawn from evenly.

    Args:
        blur_px: the Gaussian's standard deviation, in output pixels.
        noise: the standard deviation of shot noise on white; it falls with the root of the brightness.
        quality: of the JPEG, which halves the colour resolution in seven cases of ten.
        lossless: the share of scans without JPEG.
        sharp: the share of scans without blur and noise, on which JPEG does a network most harm.
        clean: the share of scans that are only halved, whatever the other shares.

    Example:
        >>> RandScanDegradation(quality=(60, 80))(torch.rand(3, 32, 32)).shape
        torch.Size([3, 16, 16])
    """

    def __init__(
        self,
        blur_px: tuple[float, float] = (0.0, 0.7),
        noise: tuple[float, float] = (0.0, 0.015),
        quality: tuple[int, int] = (70, 95),
        lossless: float = 0.1,
        sharp: float = 0.0,
        clean: float = 0.0,
    ) -> None:
        self.blur_px, self.noise, self.quality, self.lossless = blur_px, noise, quality, lossless
        self.sharp, self.clean = sharp, clean

    @keeps_metadata
    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        clean = self.R.random() < self.clean
        optics = not clean and self.R.random() >= self.sharp
        sigma = 2 * self.R.uniform(*self.blur_px) * optics
        blurred = torch.from_numpy(ndimage.gaussian_filter(np.asarray(image), (0, sigma, sigma)))
        scan = halvings(blurred[None], 2)[0][0].clamp(0, 1)
        grain = self.R.normal(0, self.R.uniform(*self.noise) * optics, tuple(scan.shape))
        scan = to_8_bits(scan + scan.sqrt() * torch.from_numpy(grain).float())
        if clean or self.R.random() < self.lossless:
            return scan
        picture = (scan * 255).round().byte().permute(1, 2, 0).numpy()
        top, left = self.R.randint(16, size=2)  # JPEG's blocks lie anywhere in a patch.
        picture = np.pad(picture, [(top, 0), (left, 0), (0, 0)], "symmetric")
        quality = int(self.R.randint(self.quality[0], self.quality[1] + 1))
        decoded = np.array(Image.open(as_jpeg(picture, quality, "4:2:0" if self.R.random() < 0.7 else "4:4:4")))
        return torch.from_numpy(decoded[top:, left:]).permute(2, 0, 1) / 255
