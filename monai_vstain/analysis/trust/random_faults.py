"""Faults of a scan that are drawn at random from wide families, so that what is learned from them holds for others."""

from __future__ import annotations

import math
from collections.abc import Callable

import cv2
import numpy as np

from monai_vstain.analysis.trust.faults import compressed
from monai_vstain.utils.filters import box_blur, gaussian_blur

_ONE_CHANNEL, _ONE_PART = 0.25, 0.15


class RandomFaults:
    """Changes (C, H, W) float32 images as stored. Each family takes one, and a strength from 0 for none to 1 for gross.

    Args:
        random: the source of every choice.
        bright: (C, 1, 1), the values of the brightest tissue.
        white: the most that a pixel can hold.
    """

    def __init__(self, random: np.random.Generator, bright: np.ndarray, white: float) -> None:
        self.random, self.bright, self.white = random, bright.astype(np.float32), white

    def _signed(self, size: float) -> float:
        return size if self.random.random() < 0.5 else -size

    def _between(self, least: float, most: float) -> float:
        return math.exp(self.random.uniform(math.log(least), math.log(most)))

    def _blotches(self, image: np.ndarray, least_px: float, most_px: float) -> np.ndarray:
        """A smooth random plane of about unit spread, with a grain between those sizes; at times in streaks."""
        grain = np.full(2, self._between(least_px, most_px))
        grain[self.random.integers(2)] *= 30 if self.random.random() < 0.25 else 1
        coarse = self.random.standard_normal((image.shape[1:] / grain).astype(int) + 2, np.float32)
        return cv2.resize(coarse, image.shape[:0:-1], interpolation=cv2.INTER_CUBIC)

    def offset(self, image: np.ndarray, strength: float) -> np.ndarray:
        return image * (1 - strength * self.random.uniform(0, 0.5)) + self._signed(0.35 * strength) * self.bright

    def curve(self, image: np.ndarray, strength: float) -> np.ndarray:
        return self.bright * (image.clip(0) / self.bright) ** 2.5 ** self._signed(strength)

    def noise(self, image: np.ndarray, strength: float) -> np.ndarray:
        noise = self.random.standard_normal(image.shape, np.float32) ** int(self.random.choice([1, 1, 3]))
        size = np.sqrt(np.abs(image) * self.bright * 2) if self.random.random() < 0.4 else self.bright
        return image + 0.15 * strength * size * noise / noise.std()

    def blur(self, image: np.ndarray, strength: float) -> np.ndarray:
        """The camera's noise comes after the lens, so some of the finest detail may stay."""
        grain = (image - gaussian_blur(image, 0.6))[:, ::-1] * self.random.uniform(-0.5, 1) if strength > 0.15 else 0
        return gaussian_blur(image, 0.3 + 4 * strength) + grain

    def smear(self, image: np.ndarray, strength: float) -> np.ndarray:
        side = [1, 1]
        side[self.random.integers(2)] = 3 + 2 * round(8 * strength)
        return np.stack([cv2.blur(plane, side) for plane in image])

    def glare(self, image: np.ndarray, strength: float) -> np.ndarray:
        """Light from around is added; or taken off, as by sharpening and background subtraction."""
        around = box_blur(image, 1 + 2 * round(self._between(2, 50)))
        return image + self._signed(0.9 * strength) * (around - image * (self.random.random() < 0.7))

    def compression(self, image: np.ndarray, strength: float) -> np.ndarray:
        return compressed(self.white, 98 - 90 * strength**0.7, image)

    def coarseness(self, image: np.ndarray, strength: float) -> np.ndarray:
        """Too few grey levels, or too few pixels."""
        if self.random.random() < 0.5:
            step = self.bright * (0.01 + 0.25 * strength)
            return np.floor(image / step + self.random.uniform(0, 0.5)) * step
        side = 2 + round(4 * strength)
        rows, columns = (np.minimum(np.arange(n) // side * side + side // 2, n - 1) for n in image.shape[1:])
        return box_blur(image, side)[:, rows][:, :, columns]

    def shading(self, image: np.ndarray, strength: float) -> np.ndarray:
        return image * np.exp(0.7 * strength * self._blotches(image, 3, 200))

    def overlay(self, image: np.ndarray, strength: float) -> np.ndarray:
        """A second layer of tissue."""
        other = gaussian_blur(image[:, ::-1, ::-1], self.random.uniform(0.3, 4))
        return image * (1 - strength * self.random.uniform(0, 0.5)) + strength * other

    def mixing(self, image: np.ndarray, strength: float) -> np.ndarray:
        shares = self.random.dirichlet([0.5] * len(image), len(image)).astype(np.float32)
        return image + strength * (np.tensordot(shares, image, 1) - image)

    def loss(self, image: np.ndarray, strength: float) -> np.ndarray:
        """One channel is weak, or two are swapped."""
        changed, pair = image.copy(), self.random.permutation(len(image))[:2]
        if self.random.random() < 0.2:
            changed[pair] = image[pair[::-1]]
        else:
            changed[pair[0]] *= (1 - strength) ** 2
        return changed

    def shift(self, image: np.ndarray, strength: float) -> np.ndarray:
        """One channel is out of register."""
        changed, channel, angle = image.copy(), self.random.integers(len(image)), self.random.uniform(0, 2 * math.pi)
        if len(image) > 1:
            x, y = np.rint(2 * 20**strength * np.array([math.cos(angle), math.sin(angle)]))
            move = np.array([[1, 0, x], [0, 1, y]])
            changed[channel] = cv2.warpAffine(image[channel], move, image.shape[:0:-1], borderMode=cv2.BORDER_REFLECT)
        return changed

    def drift(self, image: np.ndarray) -> np.ndarray:
        """As on another day. How much of that does harm is for the gauges to say."""
        gains = np.exp(self.random.normal(-0.1, 0.3) + self.random.normal(0, 0.07, (len(image), 1, 1)))
        image = image * gains.astype(np.float32)
        for family in (self.blur, self.offset, self.noise):
            image = family(image, self.random.uniform(0, 0.12)) if self.random.random() < 0.25 else image
        return image

    def _family(self) -> Callable[[np.ndarray, float], np.ndarray]:
        common = self.curve, self.blur, self.glare, self.overlay, self.loss, self.shift
        rare = self.noise, self.smear, self.compression, self.coarseness, self.shading, self.mixing
        families = *common, *common, *rare
        return families[self.random.integers(len(families))]

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """With one fault, perhaps in one channel or one part alone."""
        family = self._family()
        changed = family(image, self.random.uniform(0.03, 1))
        if family not in (self.loss, self.shift) and self.random.random() < _ONE_CHANNEL:
            changed = np.where(np.arange(len(image))[:, None, None] == self.random.integers(len(image)), changed, image)
        if self.random.random() < _ONE_PART:
            changed = np.where(self._blotches(image, 100, 300) > 0, changed, image)
        return changed
