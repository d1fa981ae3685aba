"""The verdict on one stained slide: whether its input fits, and whether the model is good enough."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from monai_vstain.analysis.trust.quality import MEASURES, Expectation, Quality

MIN_QUALITY = 0.8
_LEAST_CELLS = 10
_OF_A_CHANNEL = {"agreement": "correlation", "recall": "cell recall", "precision": "cell precision"}
_SEEN_PATIENTS = "It was measured on patients that it trained on, so a new one may fare worse."
_UNMEASURED = (
    "The model's quality is unknown; measure it on pairs that it never saw, "
    "by 'vstain evaluate MODEL --manifest PAIRS{paired} --store'."
)


def _shown(share: float, level: float) -> str:
    """With two decimals, or three where a failing 0.797 would read as 0.80."""
    return f"{share:.3f}" if share < level <= round(share, 2) else f"{share:.2f}"


def shortfall(channel: Mapping[str, Any], level: float) -> str:
    """Why a fluorescent channel with these measures is not good enough; empty if it is.

    >>> shortfall({"agreement": 0.9, "recall": 0.62, "precision": 0.85, "cells": 40}, 0.8)
    'its cell recall is 0.62'
    """
    known = {name: channel[name] for name in _OF_A_CHANNEL if channel[name] is not None}
    if (worst := min(known, key=known.__getitem__, default=None)) and known[worst] < level:
        return f"its {_OF_A_CHANNEL[worst]} is {_shown(known[worst], level)}"
    return "too few positive cells were scored" * (channel["cells"] < _LEAST_CELLS and level > 0)


class Promise(NamedTuple):
    """What can be said of a model's stain on one slide, provided that the input fits.

    Attributes:
        quality: the model's; None if it was never measured.
        expected: of this slide.
        level: the least that is good enough.
        unpaired: the model learned without pairs.
    """

    quality: Quality | None = None
    expected: Expectation = Expectation()
    level: float = MIN_QUALITY
    unpaired: bool = False

    @property
    def _deciding(self) -> tuple[str, ...]:
        return MEASURES[2:] if self.expected.recall is None else MEASURES[:2]

    @property
    def _model_is_good(self) -> bool:
        return self.quality is not None and all(self.quality.measured[name] >= self.level for name in self._deciding)

    @property
    def _beaten(self) -> bool:
        """A mere colouring may agree well with a stain, so without nuclei to count the model must also beat that."""
        worse = self.quality is not None and bool(self.quality.measured.get("worse_than_baseline"))
        return worse and self.expected.recall is None and self.level >= MIN_QUALITY

    @property
    def _too_few_nuclei(self) -> bool:
        """Agreement cannot stand in for the nuclei of a stain that should have some."""
        return self.quality is not None and "too_few_nuclei" in self.quality.measured and self.level >= MIN_QUALITY

    @property
    def holds(self) -> bool:
        """An easy slide does not make up for a model that was measured below the level."""
        if channels := self.channels():
            return all(channel["verdict"] == "ok" for channel in channels.values())
        if self._beaten or self._too_few_nuclei or self.expected.agreement is None:
            return False
        return self._model_is_good and all(getattr(self.expected, name) >= self.level for name in self._deciding)

    def channels(self, input_fits: bool = True) -> dict[str, dict[str, Any]]:
        """For each channel of fluorescence, its ``verdict``, the ``reason`` against it, and what to expect."""
        found = {}
        for label, measured in (self.quality.measured.get("channels", {}) if self.quality else {}).items():
            shares = {n: measured[n] and round(measured[n] * self.expected.kept, 3) for n in _OF_A_CHANNEL}
            reason = shortfall(measured | shares, self.level) or "the input does not fit" * (not input_fits)
            found[label] = {"verdict": "review" if reason else "ok", "reason": reason}
            found[label] |= {f"expected_{name}": share for name, share in shares.items()}
        return found

    def _explain_channels(self, input_fits: bool) -> str:
        reasons = {label: channel["reason"] for label, channel in self.channels(input_fits).items()}
        good = ", ".join(label for label, reason in reasons.items() if not reason)
        poor = "; ".join(f"{label}, as {reason}" for label, reason in reasons.items() if reason)
        words = [f"Good enough: {good}."] * bool(good) + [f"Not good enough for {self.level:g}: {poor}."] * bool(poor)
        return " ".join(
            words + [_SEEN_PATIENTS] * bool(good and self.quality and self.quality.measured["patients_in_training"])
        )

    def metadata(self, cause: str = "") -> dict[str, str]:
        """What the stain's own file says of it. With a ``cause`` against its input, no count can be corrected."""
        shares = {name: json.dumps(value) for name, value in self.expected.as_data().items()}
        shares |= {"input_reason": cause} if cause else {}
        if channels := self.channels():
            shares["expected_by_channel"] = json.dumps(
                {label: own["expected_agreement"] for label, own in channels.items()}
            )
        return shares | (self.quality.metadata(self.expected, not cause) if self.quality else {})

    def explain(self, input_fits: bool) -> str:
        if self.quality is None:
            return _UNMEASURED.format(paired=" --paired true" * self.unpaired)
        if "channels" in self.quality.measured:
            return self._explain_channels(input_fits)
        if self.expected.agreement is None:
            return "Too little of its tissue is clear to tell what to expect."
        values = " and ".join(f"{name} {_shown(getattr(self.expected, name), self.level)}" for name in self._deciding)
        words = f"{'Expected' if input_fits else 'Roughly expected'} {'nuclei ' * (len(self._deciding) > 1)}{values}."
        if not self._model_is_good:
            worst = min(self._deciding, key=self.quality.measured.__getitem__)
            return (
                f"{words} The model is not good enough: its measured {worst} is "
                f"{_shown(self.quality.measured[worst], self.level)}, and ok needs {self.level:g}; "
                "train it longer or on more slides, or check this stain against a real one."
            )
        if self._too_few_nuclei:
            return f"{words} It was measured on too few nuclei; score more fields, with --stain other if it shows none."
        if self._beaten:
            return f"{words} The model was measured to be worse than a linear colour map; train it for longer."
        if input_fits and not self.holds:
            return f"{words} That is under {self.level:g}, as this slide is harder than most; check it by a real stain."
        if self.quality.measured["patients_in_training"]:
            return f"{words} {_SEEN_PATIENTS}"
        return words
