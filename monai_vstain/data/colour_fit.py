"""What paired training data says about glass and colour."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from monai_vstain.data.pairs import Pair
from monai_vstain.networks import StainMap
from monai_vstain.slides import Cell, GlassPrior, Survey, survey_slide
from monai_vstain.transforms import ScaleChannels, unit_range, white_of
from monai_vstain.utils import InputError

_CELLS, _PIXELS = 2048, 4096
_FULL_SAMPLES, _MOST_THINNING = 512, 64
"""More rows than this share the room of that many samples, until each keeps a 64th of one."""


@dataclass(frozen=True)
class PairSample:
    """A small, even sample of one pair.

    Attributes:
        brightness: (cells,) the input's mean over channels.
        colour: (3, cells) the stain in the same cells, in [0, 1].
        lightest: (3, cells) the stain's lightest spot in each.
        glass: (cells,) whether the stain shows glass there.
        inputs: (channels, pixels) of tissue, as stored.
        targets: (3, pixels) the stain at those pixels, in [0, 1].
        white: (3,) the stain's glass, in [0, 1].
    """

    brightness: np.ndarray
    colour: np.ndarray
    lightest: np.ndarray
    glass: np.ndarray
    inputs: np.ndarray
    targets: np.ndarray
    white: np.ndarray

    def recoloured(self, colours: StainMap) -> PairSample:
        """The sample of the pair with its stain normalised."""
        colour, targets = (
            colours(torch.tensor(part[..., None]))[..., 0].numpy() for part in (self.colour, self.targets)
        )
        return replace(self, colour=colour, targets=targets)


def _evenly(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def sample_pair(pair: Pair, seen: Survey, count: int = 1) -> PairSample:
    """Sample one of ``count`` pairs, given its input's survey. This surveys the stain, so damage shows early."""
    thinning = min(math.ceil(count / _FULL_SAMPLES), _MOST_THINNING)
    stain = survey_slide(pair.target, GlassPrior("bright"))
    white = white_of(pair.target.dtype)
    colour_input = pair.input.rgb and pair.input.dtype == np.uint8
    if colour_input and np.median(stain.mean) < 0.35 * white and np.median(seen.mean) > 0.55 * 255:
        raise InputError(f"{pair.target.name}: is dark, and its input looks like a stain; swap input and target.")
    glass = stain.cells == Cell.GLASS

    usable = np.argwhere(~seen.padded.cells & (pair.allowed is None or pair.allowed.cells))
    cells = usable[_evenly(len(usable), _CELLS // thinning)]
    same = np.minimum((cells + 0.5) * pair.mask.cell_px / stain.tissue.cell_px, np.subtract(glass.shape, 1))
    rows, columns = same.astype(int).T

    tissue = pair.usable_tissue
    inputs, targets = [np.empty((pair.input.channels, 0))], [np.empty((3, 0))]
    for window in tissue.sample_windows(pair.input.shape):
        inside = tissue.covers(*window)
        inputs.append(pair.input.read(*window)[:, inside])
        targets.append(unit_range(pair.target.read(*window))[:, inside])
    kept = _evenly(sum(part.shape[1] for part in inputs), _PIXELS // thinning)
    return PairSample(
        brightness=seen.mean[:, cells[:, 0], cells[:, 1]].mean(axis=0),
        colour=stain.mean[:, rows, columns] / white,
        lightest=stain.peak[:, rows, columns] / white,
        glass=glass[rows, columns],
        inputs=np.concatenate(inputs, axis=1, dtype=np.float32)[:, kept],
        targets=np.concatenate(targets, axis=1, dtype=np.float32)[:, kept],
        white=stain.white * stain.full_scale / white,
    )


def _joined(samples: Sequence[PairSample], name: str) -> np.ndarray:
    return np.concatenate([getattr(sample, name) for sample in samples], axis=-1)


def fit_background(samples: Sequence[PairSample]) -> list[int]:
    """The 8-bit colour of glass in the stains; where they show none, that of their lightest spots."""
    glass, lightest = _joined(samples, "glass"), _joined(samples, "lightest")
    if glass.any():
        colours = _joined(samples, "colour")[:, glass]
    else:
        colours = lightest[:, lightest.mean(axis=0) >= np.percentile(lightest.mean(axis=0), 99)]
    return np.rint(np.median(colours, axis=1).clip(0, 1) * 255).astype(int).tolist()


def fit_glass_prior(samples: Sequence[PairSample], background: Sequence[int]) -> GlassPrior:
    """How bright the input is where the stain shows tissue, and on which side of that its glass lies."""
    brightness, glass = _joined(samples, "brightness"), _joined(samples, "glass")
    stained = ~glass & (_joined(samples, "colour").mean(axis=0) < 0.95 * np.mean(background) / 255)
    if not stained.any():
        return GlassPrior()
    low, high = map(float, np.percentile(brightness[stained], [5, 95]))
    level = np.median(brightness[glass]) if glass.any() else (low + high) / 2
    return GlassPrior("dark" if level < low else "bright" if level > high else None, (low, high))


def fit_colour_map(samples: Sequence[PairSample], scalings: Sequence[ScaleChannels]) -> list[list[float]]:
    """:func:`least_squares_colours` of the samples' scaled tissue."""
    scaled = [scale(sample.inputs[..., None])[..., 0].numpy() for sample, scale in zip(samples, scalings, strict=True)]
    return least_squares_colours(np.concatenate(scaled, axis=1), _joined(samples, "targets"))


def least_squares_colours(inputs: np.ndarray, colours: np.ndarray) -> list[list[float]]:
    """The map from (channels, N) values to their (3, N) RGB: (3, channels + 1), the offset last."""
    design = np.vstack([inputs, np.ones(inputs.shape[1])]).T
    return np.linalg.lstsq(design, colours.T, rcond=1e-5)[0].T.tolist()
