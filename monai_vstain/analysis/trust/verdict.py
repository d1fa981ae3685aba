"""The verdict on one stained slide: whether its input fits, and whether the model is good enough."""

from __future__ import annotations

import json
from typing import NamedTuple

from monai_vstain.analysis.trust.quality import MEASURES, Expectation, Quality

MIN_QUALITY = 0.8
_UNMEASURED = (
    "The model's quality is unknown; measure it on pairs that it never saw, "
    "by 'vstain evaluate MODEL --manifest PAIRS{paired} --store'."
)


def _shown(share: float, level: float) -> str:
    """With two decimals, or three where a failing 0.797 would read as 0.80."""
    return f"{share:.3f}" if share < level <= round(share, 2) else f"{share:.2f}"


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
    def holds(self) -> bool:
        """An easy slide does not make up for a model that was measured below the level."""
        return self._model_is_good and all(getattr(self.expected, name) >= self.level for name in self._deciding)

    def metadata(self) -> dict[str, str]:
        """What the stain's own file says of it."""
        shares = {name: json.dumps(value) for name, value in self.expected.as_data().items()}
        return shares | (self.quality.metadata(self.expected) if self.quality else {})

    def explain(self, input_fits: bool) -> str:
        if self.quality is None:
            return _UNMEASURED.format(paired=" --paired true" * self.unpaired)
        values = " and ".join(f"{name} {_shown(getattr(self.expected, name), self.level)}" for name in self._deciding)
        words = f"{'Expected' if input_fits else 'Roughly expected'} {'nuclei ' * (len(self._deciding) > 1)}{values}."
        if not self._model_is_good:
            worst = min(self._deciding, key=self.quality.measured.__getitem__)
            return (
                f"{words} The model is not good enough: its measured {worst} is "
                f"{_shown(self.quality.measured[worst], self.level)}, and ok needs {self.level:g}; "
                "train it longer or on more slides, or check this stain against a real one."
            )
        if input_fits and not self.holds:
            return f"{words} That is under {self.level:g}, as this slide is harder than most; check it by a real stain."
        if self.quality.measured["patients_in_training"]:
            return f"{words} It was measured on patients that it trained on, so a new one may fare worse."
        return words
