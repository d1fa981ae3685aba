"""Naming the mistake behind a slide that is unfamiliar all over, by undoing each likely one on a sample."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch

from monai_vstain.analysis.trust.calibration import REASONS, TrustCalibration
from monai_vstain.analysis.trust.signals import SPOT_PX, measure_cells
from monai_vstain.slides import Slide, TissueMask
from monai_vstain.transforms import ScaleChannels

_GAINS = [2 ** (step / 4) for step in range(-12, 13) if step]
_UNFAMILIAR = REASONS.index("unfamiliar")


def _orders(channels: int) -> Iterator[list[int]]:
    """Every other order of up to four channels; of more, the reverse and each swap of neighbours."""
    same = list(range(channels))
    if channels <= 4:
        yield from map(list, itertools.islice(itertools.permutations(same), 1, None))
        return
    yield same[::-1]
    yield from ([*same[:n], n + 1, n, *same[n + 2 :]] for n in range(channels - 1))


def _looks_stained(values: np.ndarray) -> bool:
    """Whether (3, pixels) 8-bit values are the pink and purple of H&E in transmitted light."""
    red, green, blue = np.median(values, axis=1)
    return bool(red > 120 and red > green + 10 and blue > green)


def find_cause(
    slide: Slide, mask: TissueMask, scale: ScaleChannels, calibration: TrustCalibration, own_scale: bool = False
) -> str | None:
    """Words for what seems wrong with the whole of a slide, and what to do; None if nothing that we know fits.

    Args:
        slide: as the network gets it, before scaling.
        mask: its tissue.
        scale: its intensity scaling.
        calibration: the model's.
        own_scale: ``scale`` was fitted to this slide, so its exposure cannot be at fault.
    """
    windows = mask.sample_windows(slide.shape)
    if not windows:
        return None
    pixels = np.concatenate([slide.read(*window) for window in windows], axis=1)
    tissue = np.concatenate([mask.covers(*window) for window in windows])
    weights = tissue[::SPOT_PX, ::SPOT_PX].astype(np.float32)
    if not weights.any():
        return None

    def strangeness(image: torch.Tensor) -> float:
        cells = measure_cells(image, weights)
        return float(np.median(calibration.scores(cells)[_UNFAMILIAR][cells.appearance.any(axis=-1)]))

    as_given, values = strangeness(scale(pixels)), pixels[:, tissue].astype(np.float32)
    if as_given < 0.5:
        return None
    if len(values) > 1 and np.ptp(values, axis=0).mean() <= 0.02 * values.std():
        return "Its channels are all the same, as in a grey image saved as RGB; give the scan with its own channels."

    tried = {}
    for order in _orders(len(pixels)):
        words = f"Its channels seem swapped: they fit in the order {','.join(map(str, order))}; see --channels."
        tried[words] = strangeness(scale(pixels)[order] if own_scale else scale(pixels[order]))
    for gain in () if own_scale else _GAINS:
        tried[_exposure(gain)] = strangeness(scale(pixels / np.float32(gain)))
    best = min(tried, key=tried.__getitem__, default=None)
    if best and tried[best] < min(as_given / 2, 0.75):
        return best
    if slide.dtype == np.uint8 and len(values) == 3 and _looks_stained(values):
        return "It has the colours of H&E, so it may be stained already; give the label-free scan."
    gain = float(values.mean() / scale.mean.mean()) if not own_scale and scale.mean.min() > 0 else 1.0
    if gain > 0 and abs(math.log2(gain)) > 1:
        return f"It is {gain:.2g} times as bright as the training tissue; check its exposure and the kind of scan."
    return None


def _exposure(gain: float) -> str:
    return (
        f"Its exposure seems about {gain:.2g} times that of the training slides; "
        "scan it as those were, or train with --scaling slide."
    )
