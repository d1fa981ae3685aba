"""What paired training data says about glass and colour."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from monai_vstain.data.markers import MarkerSample, fit_levels
from monai_vstain.data.pairs import Pair
from monai_vstain.data.targets import survey_real
from monai_vstain.networks import StainMap
from monai_vstain.slides import Cell, GlassPrior, Survey
from monai_vstain.transforms import ScaleChannels, Target, unit_range, white_of
from monai_vstain.utils import InputError

_CELLS, _PIXELS = 2048, 4096
_FULL_SAMPLES, _MOST_THINNING = 512, 64
"""More rows than this share the room of that many samples, until each keeps a 64th of one."""


@dataclass(frozen=True)
class PairSample:
    """A small, even sample of an input and one real stain.

    Attributes:
        brightness: (cells,) the input's mean over channels.
        colour: (3, cells) a brightfield stain in the same cells, in [0, 1].
        lightest: (3, cells) the stain's lightest spot in each.
        glass: (cells,) whether the stain shows glass there; for fluorescence, whether the input does.
        inputs: (channels, pixels) of tissue, as stored.
        targets: (channels, pixels) the stain at those pixels: in [0, 1], or for fluorescence as stored.
        white: (3,) the stain's glass, in [0, 1].
        markers: the bright parts of fluorescence.
    """

    brightness: np.ndarray
    colour: np.ndarray
    lightest: np.ndarray
    glass: np.ndarray
    inputs: np.ndarray
    targets: np.ndarray
    white: np.ndarray
    markers: MarkerSample | None = None

    def recoloured(self, colours: StainMap) -> PairSample:
        """The sample of the pair with its stain normalised."""
        colour, targets = (
            colours(torch.tensor(part[..., None]))[..., 0].numpy() for part in (self.colour, self.targets)
        )
        return replace(self, colour=colour, targets=targets)


def _evenly(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def sample_pair(pair: Pair, seen: Survey, target: Target, count: int = 1) -> PairSample:
    """Sample one of ``count`` pairs, given its input's survey. This surveys the stain, so damage shows early."""
    thinning = min(math.ceil(count / _FULL_SAMPLES), _MOST_THINNING)
    stain, white = survey_real(pair.target, target), white_of(pair.target.dtype)

    usable = np.argwhere(~seen.padded.cells & (pair.allowed is None or pair.allowed.cells))
    cells = usable[_evenly(len(usable), _CELLS // thinning)]
    same = np.minimum((cells + 0.5) * pair.mask.cell_px / stain.tissue.cell_px, np.subtract(stain.cells.shape, 1))
    rows, columns = same.astype(int).T

    tissue = pair.usable_tissue
    inputs, targets, windows = [np.empty((pair.input.channels, 0))], [np.empty((target.channels, 0))], []
    for window in tissue.sample_windows(pair.input.shape):
        inputs.append(tissue.pixels_in(pair.input.read(*window), window[0]))
        windows.append(pair.target.read(*window))
        real = tissue.pixels_in(windows[-1], window[0])
        targets.append(unit_range(real) if target.rgb else real)
    kept = _evenly(sum(part.shape[1] for part in inputs), _PIXELS // thinning)
    return PairSample(
        brightness=seen.mean[:, cells[:, 0], cells[:, 1]].mean(axis=0),
        colour=stain.mean[:, rows, columns] / white,
        lightest=stain.peak[:, rows, columns] / white,
        glass=(stain.cells[rows, columns] if target.rgb else seen.cells[*cells.T]) == Cell.GLASS,
        inputs=np.concatenate(inputs, axis=1, dtype=np.float32)[:, kept],
        targets=np.concatenate(targets, axis=1, dtype=np.float32)[:, kept],
        white=stain.white * stain.full_scale / white,
        markers=None if target.rgb else MarkerSample.of(pair, stain, windows),
    )


def _joined(samples: Sequence[PairSample], name: str) -> np.ndarray:
    return np.concatenate([getattr(sample, name) for sample in samples], axis=-1)


def fit_target(target: Target, samples: Sequence[PairSample]) -> Target:
    """``target`` with the colour of its glass or the levels of its markers, from the training rows that have it."""
    if not sum(sample.targets.size for sample in samples):
        raise InputError(f"{target.column}: no train row shows tissue with this stain; add some.")
    if target.rgb:
        return replace(target, background=fit_background(samples))
    return fit_levels(target, _joined(samples, "targets"), [s.markers for s in samples if s.markers])


def fit_background(samples: Sequence[PairSample]) -> list[int]:
    """The 8-bit colour of glass in the stains; where they show none, that of their lightest spots."""
    glass, lightest = _joined(samples, "glass"), _joined(samples, "lightest")
    if glass.any():
        colours = _joined(samples, "colour")[:, glass]
    else:
        colours = lightest[:, lightest.mean(axis=0) >= np.percentile(lightest.mean(axis=0), 99)]
    return np.rint(np.median(colours, axis=1).clip(0, 1) * 255).astype(int).tolist()


def fit_glass_prior(samples: Sequence[PairSample], background: Sequence[float] | None) -> GlassPrior:
    """How bright the input is where the stain shows tissue, and on which side of that its glass lies.

    ``background`` is that of a brightfield stain; None for fluorescence, in which tissue may be as dark as glass.
    """
    brightness, glass = _joined(samples, "brightness"), _joined(samples, "glass")
    stained = ~glass
    if background:
        stained &= _joined(samples, "colour").mean(axis=0) < 0.95 * np.mean(background) / 255
    if not stained.any():
        return GlassPrior()
    low, high = map(float, np.percentile(brightness[stained], [5, 95]))
    level = np.median(brightness[glass]) if glass.any() else (low + high) / 2
    return GlassPrior("dark" if level < low else "bright" if level > high else None, (low, high))


def fit_colour_map(
    samples: Sequence[PairSample], scalings: Sequence[ScaleChannels], target: Target
) -> list[list[float]]:
    """:func:`least_squares_colours` of the samples' scaled tissue."""
    scaled = [scale(sample.inputs[..., None])[..., 0].numpy() for sample, scale in zip(samples, scalings, strict=True)]
    return least_squares_colours(np.concatenate(scaled, axis=1), target.to_unit(_joined(samples, "targets")))


def least_squares_colours(inputs: np.ndarray, colours: np.ndarray) -> list[list[float]]:
    """The map from (channels, N) values to their (outputs, N) colours: (outputs, channels + 1), the offset last."""
    design = np.vstack([inputs, np.ones(inputs.shape[1])]).T
    return np.linalg.lstsq(design, colours.T, rcond=1e-5)[0].T.tolist()
