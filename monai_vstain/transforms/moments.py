"""The statistics that intensity scaling is fitted to."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from monai_vstain.slides import Slide, TissueMask
from monai_vstain.transforms.scaling import ScaleChannels


@dataclass(frozen=True)
class Moments:
    """The mean and variance of each channel, over an area of ``weight`` pixels."""

    weight: float
    mean: np.ndarray
    variance: np.ndarray

    def scaling(self) -> ScaleChannels:
        """To zero mean and unit spread. A constant channel is only shifted."""
        std = np.sqrt(self.variance)
        return ScaleChannels(self.mean.tolist(), np.where(std > 1e-6 * np.abs(self.mean), std, 1.0).tolist())


def tissue_moments(slide: Slide, mask: TissueMask) -> Moments:
    """Measure an even sample of the tissue of ``slide``; the weight is the whole tissue's area."""
    samples = [mask.pixels_in(slide.read(*window), window[0]) for window in mask.sample_windows(slide.shape)]
    if not samples:
        return Moments(0.0, np.zeros(slide.channels), np.zeros(slide.channels))
    values = np.concatenate(samples, axis=1, dtype=np.float64)
    return Moments(float(mask.cells.mean()) * slide.shape[0] * slide.shape[1], values.mean(axis=1), values.var(axis=1))


def pool_moments(parts: Iterable[Moments]) -> Moments:
    """The moments of several areas taken as one."""
    parts = list(parts)
    total = sum(part.weight for part in parts)
    if not total:
        return parts[0]
    mean = np.sum([part.weight * part.mean for part in parts], axis=0) / total
    variance = np.sum([part.weight * (part.variance + (part.mean - mean) ** 2) for part in parts], axis=0) / total
    return Moments(total, mean, variance)
