"""Each virtual nucleus's probability that the real stain has it, and the count that follows."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from scipy.special import expit, logit

from monai_vstain.analysis.trust.regression import Regression
from monai_vstain.utils.filters import box_blur, gaussian_blur

_OF_STAIN, _OF_DETECTOR = 9, 2
USUAL_MPP = 0.5
"""What a pixel of unknown size is taken to be."""
_PENALTY = 4.0
_LEAST_DOUBT = 0.05  # Of the count, for what sets a new patient apart from those who were measured.


def nucleus_features(
    labels: np.ndarray, stain: np.ndarray, mpp: float | None, probability: np.ndarray | None = None
) -> np.ndarray:
    """(nuclei, features): each one's size, darkness, hue, contrast and surroundings, and the detector's confidence.

    Args:
        labels: (H, W), from 1 without gaps.
        stain: (3, rows, columns) in [0, 1], of the same area.
        mpp: the labels' pixel size in µm, if known.
        probability: (rows, columns) of that area, a network's that a pixel lies in a nucleus.
    """
    mpp = mpp or USUAL_MPP
    if (zoom := mpp * labels.shape[1] / stain.shape[2] / USUAL_MPP) < 0.9:  # Finer detail tells no more.
        size = max(round(stain.shape[2] * zoom), 1), max(round(stain.shape[1] * zoom), 1)
        stain = np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in stain])
    rows, columns = np.nonzero(labels)
    number = labels[rows, columns] - 1
    area, px = np.bincount(number), stain.shape[2] / labels.shape[1] / mpp  # The stain's pixels in a µm.

    def on_grid(shape: tuple[int, ...]) -> np.ndarray:
        return rows * shape[0] // labels.shape[0] * shape[1] + columns * shape[1] // labels.shape[1]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(number, values) / area

    def most(values: np.ndarray) -> np.ndarray:
        found = np.full(len(area), -np.inf, values.dtype)
        np.maximum.at(found, number, values)
        return found

    dark, places = -np.log(stain.mean(axis=0) + 0.02), on_grid(stain.shape[1:])
    smooth, (red, green, blue) = gaussian_blur(dark, px / 2), (np.log(plane.take(places) + 0.02) for plane in stain)
    edges = px * cv2.magnitude(cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1))
    near, far = (box_blur(dark, 2 * round(um * px) + 1) for um in (5, 10))
    size = np.log(area * mpp**2)
    features = [size, np.minimum(size, 3), most(smooth.take(places)), mean(red - blue), mean(red - green)]
    features += [mean(plane.take(places)) for plane in (dark, near, far, edges)]
    if probability is not None:
        inside = probability.take(on_grid(probability.shape))
        features += [logit(summary(inside).clip(0.01, 0.999)) for summary in (mean, most)]
    return np.column_stack(features).astype(float)


@dataclass(frozen=True)
class RealNuclei:
    """What a virtual stain's file says of its nuclei.

    Attributes:
        plain: the log odds of a nucleus from the stain alone.
        confident: the same with the confidence of ``detector``, if a network counted.
        detector: that nuclei model's id.
        mpp: the pixel size that the features were measured at; None if it was unknown.
        recall: expected of this slide.
        doubt: the half width of a count's 95% interval, as a share of it, that the model's own measurement leaves.
    """

    plain: Regression
    confident: Regression | None = None
    detector: str | None = None
    mpp: float | None = None
    recall: float = 1.0
    doubt: float = 0.0

    @classmethod
    def fit(cls, features: np.ndarray, real: np.ndarray, detector: str | None, mpp: float | None) -> RealNuclei:
        """From :func:`nucleus_features` of nuclei, and whether each is real."""
        plain = Regression.fit(features[:, :_OF_STAIN], real, False, _PENALTY)
        return cls(plain, Regression.fit(features, real, False, _PENALTY) if detector else None, detector, mpp)

    def __call__(self, features: np.ndarray, detector: str | None) -> np.ndarray:
        """``p_real`` of each nucleus that this ``detector`` found."""
        if self.confident and detector == self.detector:
            return expit(self.confident(features))
        return expit(self.plain(features[:, :_OF_STAIN]))

    def corrected_count(self, p_real: np.ndarray) -> dict[str, float]:
        """How many nuclei the real stain would have, with a 95% interval; NaN if next to none of them show."""
        shown, recall = float(p_real.sum()), self.recall if self.recall >= 0.05 else math.nan
        chance = 1.96 * math.sqrt((p_real * (1 - p_real)).sum() + max(shown, 1) * (1 - recall)) / recall
        count = shown / recall
        margin = math.hypot(chance, count * math.hypot(self.doubt, _LEAST_DOUBT))
        values = np.round([count, np.maximum(count - margin, 0), count + margin], 1).tolist()
        return dict(zip(("corrected_count", "corrected_count_low", "corrected_count_high"), values, strict=True))

    def as_data(self) -> dict[str, Any]:
        regressions = {"plain": self.plain.as_data(), "confident": self.confident and self.confident.as_data()}
        return vars(self) | regressions

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> RealNuclei:
        """Damaged data raises ``ValueError``, ``KeyError`` or ``TypeError``."""
        plain = Regression.from_data(data["plain"], _OF_STAIN)
        confident = data["confident"] and Regression.from_data(data["confident"], _OF_STAIN + _OF_DETECTOR)
        mpp, recall, doubt = data["mpp"] and float(data["mpp"]), float(data["recall"]), float(data["doubt"])
        if not (0 <= recall <= 1 and doubt >= 0):
            raise ValueError("its recall is not a share")
        return cls(plain, confident or None, data["detector"], mpp, recall, doubt)

    @classmethod
    def of(cls, metadata: Mapping[str, str]) -> RealNuclei | None:
        """Of a slide with that provenance; None if it says nothing of its nuclei, or nothing that can be read."""
        with suppress(ValueError, KeyError, TypeError):
            return cls.from_data(json.loads(metadata["p_real"]))
        return None

    def as_text(self) -> str:
        """As a stain's metadata holds it, under ``p_real``."""
        return json.dumps(self.as_data(), separators=(",", ":"))
