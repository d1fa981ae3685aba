"""The fields by which any model learns what its input is like, and by which it judges a slide."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from monai_vstain.analysis.trust.fit import InputFit, describe_fit
from monai_vstain.analysis.trust.gauges import PIECE_PX
from monai_vstain.analysis.trust.signals import SPOT_PX, pool_spots
from monai_vstain.analysis.trust.trials import FaultTrials, Sample
from monai_vstain.models.facts import FACTS_FILE
from monai_vstain.slides import Slide, TissueMask
from monai_vstain.slides.window import Window
from monai_vstain.transforms import ScaleChannels, white_of
from monai_vstain.utils import InputError

logger = logging.getLogger(__name__)

UNCHECKED = {"input_fits": None, "input_reason": ""}
_T = TypeVar("_T")
_USUAL_GREY, _USUAL_SPREAD, _DARKEST_STAIN = 0.6, 0.15, 0.5
_SLACK = 1.45  # Another lab's stain differs more than a lab's own slides do, and still suits these models.
_MOST_SIDE_PX, _LEAST_SIDE_PX = 512, 128
_LEAST_FIELDS, _MOST_FIELDS, _MOST_VALUES = 24, 160, 1e8
_CHECKED_SHARE, _LEAST_CHECKED, _MOST_CHECKED = 1 / 32, 8, 48


class Input(NamedTuple):
    """A slide on a model's grid, with its tissue, its scaling, its patient, and whether it is a colour stain."""

    slide: Slide
    mask: TissueMask
    scale: ScaleChannels
    group: str = ""
    stained: bool = False

    def windows(self, side_px: int) -> list[Window]:
        """Squares of at most that side, in whole pieces, that hold a fair share of tissue."""
        picture = self.mask.picture(self.slide.shape)
        size = [min(side_px, length - length % PIECE_PX or length) for length in picture.size]
        starts = (
            at + np.linspace(0, length - side, math.ceil(length / side - 0.25)).astype(int) // SPOT_PX * SPOT_PX
            for at, length, side in zip(picture.location, picture.size, size, strict=True)
        )
        every = [Window(y, x, y + size[0], x + size[1]) for y, x in itertools.product(*(s.tolist() for s in starts))]
        shares = np.array([self.mask.share(window.location, window.size) for window in every])
        enough = 0.6 * np.quantile(shares[shares > 0], 0.75) if shares.any() else np.inf
        return list(itertools.compress(every, shares >= enough))

    def tissue(self, window: Window) -> np.ndarray:
        """The share of tissue without ink in each 64 px square of a window."""
        spots = self.mask.only(~self.mask.inked).resized((SPOT_PX, SPOT_PX), (1, 1))
        covered = spots.covers(
            np.floor_divide(window.location, SPOT_PX).tolist(), [-(-n // SPOT_PX) for n in window.size]
        )
        return pool_spots(covered) / pool_spots(np.ones(covered.shape))

    def samples(self, windows: Iterable[Window]) -> list[Sample]:
        found = []
        for window in windows:
            if (shares := self.tissue(window)).any():
                pixels = self.slide.read(window.location, window.size)
                pixels = np.pad(pixels, [(0, 0), *((0, -length % PIECE_PX) for length in window.size)], "symmetric")
                found.append(Sample(pixels, shares >= min(0.5, shares.max()), self.scale, self.group))
        return found

    def sample(self, side_px: int) -> list[Sample]:
        """The fields that the slide is judged by: a thirty-second of its tissue, but at least 8 and at most 48."""
        windows = self.windows(side_px)
        return self.samples(spread_over(windows, np.clip(len(windows) * _CHECKED_SHARE, _LEAST_CHECKED, _MOST_CHECKED)))


def spread_over(items: Sequence[_T], most: float) -> list[_T]:
    """At most so many of ``items``, evenly spaced."""
    count = min(len(items), math.ceil(most))
    return [items[int((n + 0.5) * len(items) / count)] for n in range(count)]


def training_samples(inputs: Sequence[Input]) -> list[Sample]:
    """Up to 160 fields, spread evenly over the slides. They are as large as the slides are, and their number allows."""
    inputs = spread_over(inputs, _MOST_FIELDS)
    if not inputs:
        return []
    side = int(
        np.clip(np.median([min(one.slide.shape) for one in inputs]) // PIECE_PX * PIECE_PX, PIECE_PX, _MOST_SIDE_PX)
    )
    while side > _LEAST_SIDE_PX and sum(len(one.windows(side)) for one in inputs) < _LEAST_FIELDS:
        side = max(side // (2 * PIECE_PX) * PIECE_PX, _LEAST_SIDE_PX)
    count, samples = np.clip(_MOST_VALUES / side**2 / inputs[0].slide.channels, _LEAST_FIELDS, _MOST_FIELDS), []
    for one in spread_over(inputs, count):
        with one.slide:
            samples += one.samples(spread_over(one.windows(side), max(count // len(inputs), 1)))
    return samples


def colour_input(slide: Slide, mask: TissueMask, group: str = "") -> Input:
    """Of an RGB stain whose white is its type's."""
    white = white_of(slide.dtype)
    return Input(slide, mask, ScaleChannels([_USUAL_GREY * white] * 3, [_USUAL_SPREAD * white] * 3), group, True)


def calibrate_input(inputs: Sequence[Input], own_scale: bool = False) -> dict[str, Any] | None:
    """The ``input_fit`` of a model whose result is no stain, from its sound inputs; None if they show no tissue."""
    if not (samples := training_samples(inputs)):
        return None
    return InputFit.calibrate(samples, FaultTrials(samples, None, own_scale).results, _SLACK).as_data()


def check_input(fit: InputFit | None, given: Input, own_scale: bool = False) -> dict[str, Any]:
    """``input_fits`` and ``input_reason`` of a slide. A model without a calibration cannot tell, and gives None."""
    if fit is None:
        return UNCHECKED
    samples = given.sample(fit.side_px)
    finding = fit.check(samples, own_scale)
    if given.stained and samples and not finding.fits:
        lightest = np.median([np.quantile(one.pixels[:, ::4, ::4].mean(axis=0), 0.95) for one in samples])
        if lightest < _DARKEST_STAIN * white_of(given.slide.dtype):
            finding = finding._replace(cause="It is too dark; give a brightfield scan, or expose it longer.")
    return finding.as_data()


def tell_fit(name: str, summary: Mapping[str, Any]) -> None:
    """Print what :func:`check_input` put in a result's summary."""
    if (fits := summary.get("input_fits")) is not None:
        logger.log(logging.INFO if fits else logging.WARNING, "%s: %s", name, describe_fit(summary["input_reason"]))


def read_stored(read: Callable[[Mapping[str, Any], int], _T], data: Any, channels: int, what: str) -> _T | None:
    """``read`` of an entry of ``model.json``; None if it has none, and one line if it is damaged."""
    try:
        return None if data is None else read(data, channels)
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise InputError(
            f"the model's {FACTS_FILE}: its {what} cannot be used ({error!r}); "
            "copy the run's folder again, or upgrade monai-vstain."
            + " Or pass --trust false."
            * (what == "trust calibration")
        ) from error
