"""What kind of picture a slide is. The tests are ratios, so that they hold at any bit depth and exposure."""

from __future__ import annotations

from typing import Literal

import numpy as np

from monai_vstain.slides.base import Slide
from monai_vstain.slides.survey.grids import evenly, grow
from monai_vstain.slides.survey.spots import RIM, Spots

Kind = Literal["brightfield", "fluorescence", "grey"]

_SAMPLE, _SPECK = 50_000, 2.5


def _may_be_colour(slide: Slide) -> bool:
    """Three planes may be red, green and blue, unless they are named as something else."""
    names = zip(slide.channel_names, ("red", "green", "blue"), strict=False)
    unnamed = (name.casefold().removeprefix("channel").strip(" :0123c") in ("", own, own[0]) for name, own in names)
    return slide.channels == 3 and (slide.rgb or all(unnamed))


def _colours(spots: Spots, among: np.ndarray) -> np.ndarray:
    """(3, N) of these spots, without specks."""
    colours = np.ascontiguousarray(spots.values[:, *evenly(among, _SAMPLE)])  # Interleaved ones reduce slowly.
    most = colours.max(axis=0)
    return colours.compress(most <= max(_SPECK * spots.top, most.min()), axis=1)


def _correlation(colours: np.ndarray) -> float:
    """The least between any two colours."""
    spread = np.cov(colours)
    return float((spread / np.sqrt(np.outer(spread.diagonal(), spread.diagonal()) + 1e-30)).min())


def _is_brightfield(colours: np.ndarray, top: float, rgb: bool) -> bool:
    """In transmitted light, most of a picture is nearly as bright as its brightest parts, and those are the lamp."""
    (red, green, blue), most, least = colours / top, colours.max(axis=0) / top, colours.min(axis=0) / top
    floor, median = np.percentile(most, [5, 50])
    lamp = float(((least > 0.8) & (most < 1.1)).mean())
    if lamp > 0.25 or (rgb and lamp > 0.02 and median > 0.5):
        return True
    # Fluorophores glow in pure hues, each in places of its own. A pen has one hue, and darkens all that it covers.
    pure, one_hue = (least < 0.15 * most) & (most > 0.25), np.bincount(colours.argmax(axis=0)).max() > 0.97 * len(most)
    if pure.mean() > 0.2 and floor < 0.5 and not one_hue and _correlation(colours) < 0.6:
        return False
    # Haematoxylin and eosin both take out green, and darken all three colours in the same places.
    pink = np.median((np.minimum(red, blue) - green)[most <= median]) > 0.015
    if pink and median > 0.35 and np.percentile(least, 99) > 0.35:
        return bool(floor > 0.33 or _correlation(colours) > 0.5)
    # What is left may lie wholly under ink. A dark field has black parts, and a false colour has one pure hue.
    if not rgb or np.percentile(least, 99) < 0.01:
        return False
    paleness = np.median(least / np.maximum(most, 1e-6))
    if paleness > 0.6:
        return bool(floor > 0.6 or (floor > 0.3 and _correlation(colours) > 0.9))
    return bool(floor > 0.44 or (floor > 0.25 and median > 0.4 and paleness < 0.35))


def find_kind(spots: Spots) -> tuple[Kind, bool]:
    """The kind, and whether all of the slide's channels show one signal, as grey or a false colour does."""
    if not _may_be_colour(spots.slide):
        return ("grey", True) if spots.slide.channels == 1 else ("fluorescence", False)
    scanned = ~grow(spots.unscanned, RIM)
    if not scanned.any() or spots.top <= 0:
        return ("brightfield", False) if spots.values.max() > 0 else ("fluorescence", True)
    colours = _colours(spots, scanned)
    grey = colours.mean(axis=0)
    content = np.abs(grey - np.median(grey)) > 0.2 * spots.top
    chroma = np.ptp(colours, axis=0) / spots.top
    if content.mean() > 0.005 and max(np.percentile(part, 99) for part in (chroma, chroma[content])) <= 0.02:
        return "grey", True
    # Black beside a bright picture is padding, as where it has been turned; around bright nuclei it is their glass.
    lit = scanned & ~grow(spots.black, RIM) if spots.black.any() else scanned
    bright = lit.sum() > 0.3 * scanned.sum() and spots.top > 0.2 * spots.full_scale
    if bright and _is_brightfield(_colours(spots, lit), spots.top, spots.slide.rgb):
        return "brightfield", False
    signal = colours - np.percentile(colours, 5, axis=1, keepdims=True)
    hue = np.linalg.eigh(signal @ signal.T)[1][:, -1:]
    others = np.percentile(np.abs(signal - hue @ (hue.T @ signal)).max(axis=0), 99)
    return "fluorescence", bool(others <= (0.1 if spots.slide.rgb else 0.02) * spots.top)
