"""Scores of class probabilities."""

from __future__ import annotations

import math
from itertools import product

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import t as student_t

CLASS_SCORES = ("accuracy", "f1", "precision", "recall", "auroc", "brier", "ece")
_BINS = 10
_CHANCE_OF_A_FLUKE = 0.05
_PRIOR_SPREAD = 2.0


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom > 0)


class ClassScores:
    """``CLASS_SCORES`` of one set of predictions, under any weights.

    The sorting is done once, which is what makes a bootstrap affordable. F1, precision, recall and AUROC are means
    over the classes that occur, each against the rest. ``brier`` is half the squared distance to the truth, from 0 to
    1. ``ece`` is the mean gap between the top class's probability and its hit rate, in ten bins.

    Args:
        truth: (N,) classes, by number.
        probabilities: (N, classes).

    Example:
        >>> float(ClassScores(np.array([0, 1]), np.array([[0.9, 0.1], [0.6, 0.4]]))()["accuracy"])
        0.5
    """

    def __init__(self, truth: np.ndarray, probabilities: np.ndarray) -> None:
        self.truth, self.classes = truth, probabilities.shape[1]
        self._predicted, self._confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
        self._bins = np.minimum(self._confidence * _BINS, _BINS - 1).astype(int)
        self._errors = np.square(probabilities - np.eye(self.classes)[truth]).sum(axis=1) / 2
        self._ranks = [np.unique(-column, return_inverse=True)[1] for column in probabilities.T]

    def _weights(self, weights: np.ndarray | None) -> np.ndarray:
        return np.ones(len(self.truth)) if weights is None else weights

    def confusion(self, weights: np.ndarray | None = None) -> np.ndarray:
        """(true class, predicted class) counts."""
        cells = self.truth * self.classes + self._predicted
        return np.bincount(cells, weights, self.classes**2).reshape(self.classes, self.classes)

    def roc(self, number: int, weights: np.ndarray | None = None) -> np.ndarray:
        """(2, points): the false and true positive rates of one class; NaN without cases both for and against."""
        weights, positive = self._weights(weights), self.truth == number
        found = np.cumsum([np.bincount(self._ranks[number] + 1, weights * side) for side in (~positive, positive)], 1)
        return found / found[:, -1:] if found[:, -1].all() else np.full(found.shape, math.nan)

    def reliability(self, weights: np.ndarray | None = None) -> np.ndarray:
        """(3, bins that hold something): their weight, mean confidence and hit rate."""
        weights, hits = self._weights(weights), self._predicted == self.truth
        size, *sums = (np.bincount(self._bins, weights * values, _BINS) for values in (1, self._confidence, hits))
        return np.array([size, *(_ratio(part, size) for part in sums)])[:, size > 0]

    def per_class(self, weights: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """``count``, ``f1``, ``precision``, ``recall`` and ``auroc`` of each class; NaN for one that does not occur."""
        confusion = self.confusion(weights)
        right, true, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        scores = {
            "f1": _ratio(2 * right, true + called),
            "precision": _ratio(right, called),
            "recall": _ratio(right, true),
            "auroc": np.array([np.trapezoid(*self.roc(number, weights)[::-1]) for number in range(self.classes)]),
        }
        return {"count": true} | {name: np.where(true > 0, values, math.nan) for name, values in scores.items()}

    def __call__(self, weights: np.ndarray | None = None) -> dict[str, float]:
        weights = self._weights(weights)
        each, (size, confidence, hit_rate) = self.per_class(weights), self.reliability(weights)
        present = each.pop("count") > 0
        return {
            "accuracy": float(np.average(hit_rate, weights=size)),
            **{name: float(values[present].mean()) for name, values in each.items()},
            "brier": float(np.average(self._errors, weights=weights)),
            "ece": float(np.average(np.abs(confidence - hit_rate), weights=size)),
        }


def fit_temperature(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray, patients: int) -> float:
    """The divisor of (N, classes) ``logits`` that best explains ``truth``. It changes no prediction.

    A patient's tiles count as one observation against a log-normal prior, so that a few patients who were all called
    rightly do not make the model certain of everything.
    """

    def cost(log_temperature: float) -> float:
        chosen = log_softmax(logits / math.exp(log_temperature), axis=1)[np.arange(len(truth)), truth]
        return -patients * np.average(chosen, weights=weights) + (log_temperature / _PRIOR_SPREAD) ** 2 / 2

    return math.exp(minimize_scalar(cost, bounds=(-3, 3), method="bounded").x)


def choose_inputs(logits: np.ndarray, truth: np.ndarray, groups: np.ndarray, default: int) -> np.ndarray:
    """The weight of each input's (N, inputs, classes) ``logits`` in their sum; 0 for those left out.

    The input ``default`` stands alone, unless another set of inputs lowers the loss steadily over the patients in
    ``groups``, by a one-sided paired t-test. Of those sets the best wins. Its inputs are brought to one spread.

    >>> truth, groups = np.arange(12) % 2, np.arange(12) // 4
    >>> choose_inputs(np.stack([np.zeros((12, 2)), np.eye(2)[truth] * 3], axis=1), truth, groups, 0).tolist()
    [0.0, 1.0]
    """
    patients = np.unique(groups, return_inverse=True)[1]
    alone = np.eye(logits.shape[1])[default]
    if patients.max(initial=0) == 0:
        return alone
    spreads = np.sqrt(logits.var(axis=2).mean(axis=0)) + 1e-6  # A head that learns slowly is timid, and no worse.
    subsets = [np.array(used) for used in product((0, 1), repeat=len(alone)) if any(used)]
    sets = [used * spreads[used > 0].mean() / spreads / math.sqrt(used.sum()) for used in subsets]

    def losses(weights: np.ndarray) -> np.ndarray:
        summed = np.einsum("nic,i->nc", logits, weights)
        summed /= fit_temperature(summed, truth, np.ones(len(truth)), patients.max() + 1)
        return np.bincount(patients, -log_softmax(summed, axis=1)[np.arange(len(truth)), truth]) / np.bincount(patients)

    start, needed = losses(alone), student_t.isf(_CHANCE_OF_A_FLUKE, patients.max()) / math.sqrt(patients.max() + 1)
    gains = [start - losses(weights) for weights in sets]
    steady = [(gain.mean(), n) for n, gain in enumerate(gains) if gain.mean() > needed * gain.std(ddof=1)]
    return sets[max(steady)[1]] if steady else alone
