"""A slide's H&E colours, measured once, and the maps of Macenko and of Reinhard from one slide's to another's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from monai_vstain.networks import StainMap
from monai_vstain.slides import GlassPrior, Slide, Survey, sample_tissue, survey_slide
from monai_vstain.transforms.stains import check_stain
from monai_vstain.utils import InputError

METHODS = ("reinhard", "macenko")
_SAMPLE, _LEAST_PIXELS, _DARKEST = 100_000, 200, 0.5 / 255
_STAINED, _TRANSPARENT, _EXTREME = 0.15, 0.15, 1
"""The least density of a stained pixel in any colour; then Macenko's beta, which holds for every colour, and alpha."""
_LEAST_ANGLE, _LEAST_RED_IN_HAEMATOXYLIN, _MOST_GAIN = np.radians(5), 0.4, 3.0
_CONES = np.array([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]])
_OPPONENTS = np.array([[1, 1, 1], [1, 1, -2], [1, -1, 0]]) / np.sqrt([[3], [6], [2]])
"""From RGB to cone responses, and from their logarithms to Ruderman's l, alpha and beta."""


class StainSample(NamedTuple):
    """(3, N) pixels of tissue and the (3,) colour of its glass, in [0, 1]."""

    pixels: np.ndarray
    white: np.ndarray


def sample_stain(slide: Slide, survey: Survey | None = None, most: int = _SAMPLE) -> StainSample:
    """Up to ``most`` pixels from all over a stained slide's tissue, without its ink."""
    survey = survey or survey_slide(slide, GlassPrior("bright"))
    check_stain(slide, survey.full_scale)
    pixels = sample_tissue(slide, survey)
    pixels = pixels[:, np.linspace(0, pixels.shape[1] - 1, min(most, pixels.shape[1])).astype(int)]
    return StainSample(np.divide(pixels, survey.full_scale, dtype=np.float32), survey.white)


@dataclass(frozen=True)
class StainProfile:
    """The colours of one slide's H&E, as plain numbers.

    Attributes:
        vectors: the unit optical densities of haematoxylin and of eosin, in red, green and blue.
        strengths: the 99th percentile of each dye's amount.
        mean: of the stained pixels' l, alpha and beta.
        std: likewise.
    """

    vectors: Sequence[Sequence[float]]
    strengths: Sequence[float]
    mean: Sequence[float]
    std: Sequence[float]

    def __post_init__(self) -> None:
        values = [np.asarray(getattr(self, part.name), float) for part in fields(self)]
        if [part.shape for part in values] != [(2, 3), (2,), (3,), (3,)] or not all(
            np.isfinite(v).all() for v in values
        ):
            raise ValueError("a stain profile needs 2 x 3 vectors, 2 strengths, 3 means and 3 spreads, all finite")

    @classmethod
    def fit(cls, samples: Sequence[StainSample]) -> StainProfile | None:
        """From the samples of one slide. None if they do not show two dyes, as glass and eosin alone do not."""
        pixels = np.concatenate([sample.pixels for sample in samples], axis=1).clip(_DARKEST, 1)
        density = np.log(np.median([sample.white for sample in samples], axis=0)[:, None] / pixels)
        stained, opaque = density.max(axis=0) > _STAINED, density[:, density.min(axis=0) > _TRANSPARENT]
        if opaque.shape[1] < _LEAST_PIXELS:
            return None
        plane = np.linalg.eigh(np.cov(opaque))[1][:, :0:-1]
        plane *= np.sign(opaque.mean(axis=1) @ plane)  # So that no angle wraps round.
        along, across = plane.T @ opaque
        angles = np.percentile(np.arctan2(across, along), [_EXTREME, 100 - _EXTREME])
        vectors = np.array(sorted(np.stack([np.cos(angles), np.sin(angles)], 1) @ plane.T, key=lambda dye: -dye[0]))
        if np.ptp(angles) < _LEAST_ANGLE or vectors[0, 0] < _LEAST_RED_IN_HAEMATOXYLIN * vectors[0, 1]:
            return None
        strengths = np.percentile(np.linalg.pinv(vectors.T) @ density[:, stained], 99, axis=1)
        opponents = _OPPONENTS @ np.log(_CONES @ pixels[:, stained])
        return cls(*(part.tolist() for part in (vectors, strengths, opponents.mean(axis=1), opponents.std(axis=1))))

    @classmethod
    def of(cls, slide: Slide) -> StainProfile:
        """The profile of a slide that is to be the reference."""
        if (profile := cls.fit([sample_stain(slide)])) is None:
            raise InputError(f"{slide.name}: does not show both haematoxylin and eosin; choose another reference.")
        return profile

    @classmethod
    def median(cls, profiles: Sequence[StainProfile]) -> StainProfile:
        """The typical one of a cohort's."""
        vectors, *rest = (np.median([getattr(one, part.name) for one in profiles], axis=0) for part in fields(cls))
        return cls(*(part.tolist() for part in (vectors / np.linalg.norm(vectors, axis=1, keepdims=True), *rest)))


def _gain(wanted: Sequence[float], found: Sequence[float]) -> np.ndarray:
    return (np.divide(wanted, np.maximum(found, 1e-6))).clip(1 / _MOST_GAIN, _MOST_GAIN)


def stain_map(source: StainProfile | None, reference: StainProfile, white: np.ndarray, method: str) -> StainMap:
    """What gives a slide with that profile and glass the reference's colours; without a profile it changes nothing."""
    if method not in METHODS:
        raise ValueError(f"method must be {' or '.join(METHODS)}, got {method!r}.")
    if source is None:
        return StainMap(white, np.eye(3), np.zeros(3))
    if method == "macenko":  # What neither dye explains, such as pigment, stays as it is.
        own, wanted = np.transpose(source.vectors), np.transpose(reference.vectors)
        matrix = np.eye(3) + (wanted * _gain(reference.strengths, source.strengths) - own) @ np.linalg.pinv(own)
        return StainMap(white, matrix, np.log(white) - matrix @ np.log(white))
    gain = _gain(reference.std, source.std)
    offset = _OPPONENTS.T @ (reference.mean - gain * source.mean)
    return StainMap(white, _OPPONENTS.T * gain @ _OPPONENTS, offset, _CONES)
