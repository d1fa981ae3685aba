"""The checks of a virtual stain that only fit H&E."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_vstain.analysis import ClassicalNuclei, NucleiAgreement, StainThresholds, glass_colour, measure_stain
from monai_vstain.engines.fields import Field
from monai_vstain.engines.registain.evaluator import StainedField
from monai_vstain.models import load_counter
from monai_vstain.reports import outlined, to_picture
from monai_vstain.slides import ArraySlide
from monai_vstain.utils.filters import gaussian_blur

_CEILING_BLUR_PX, _CEILING_MEGAPIXELS = 1.0, 1.5


class StainQualityCheck:
    """Sets apart the fields whose real stain is poor: it is no standard to hold a virtual one to."""

    only_he = True

    def __init__(self, nuclear_fraction: float = 0.01, eosin_intensity: float = 0.07) -> None:
        self.thresholds = StainThresholds(nuclear_fraction, eosin_intensity)
        self.description = (
            f"A real stain passes QC with a nuclear area fraction above {nuclear_fraction} "
            f"and an eosin intensity above {eosin_intensity}."
        )

    def __call__(self, field: StainedField) -> None:
        slide = ArraySlide(field.real, (field.mpp, field.mpp) if field.mpp else None)
        _, *measures = measure_stain(slide, glass_colour(field.real[:, ::2, ::2]))
        field.scored.set_apart = ", ".join(self.thresholds.faults(*measures))


class NucleiCheck:
    """Counts the nuclei of both stains, matches them one to one, and draws those invented and those missing.

    Where the field has a baseline, that is matched too. So is a slightly blurred copy of the real stain, on an even
    sample of the fields: its F1 is the ceiling that the counter's own doubts set.

    Args:
        fields: all that will be checked, whose pixel sizes settle ``auto``.
        counter: ``classical``; a nuclei model's folder or name; or ``auto``, which takes the shipped network where
            the fields' pixel size is known and suits it, and otherwise the classical counter.
        device: where a network runs.
        remember: keep the real stains' nuclei, for fields that are checked again and again.
    """

    only_he = True

    def __init__(
        self, fields: Sequence[Field], counter: Path | str = "auto", device: str | None = None, remember: bool = False
    ) -> None:
        slides = [field.pair.input for field in fields]
        self.model = load_counter(counter, (slide.mpp and max(slide.mpp) for slide in slides), device)
        self._real: dict[object, np.ndarray] | None = {} if remember else None
        self._ceiling_every = math.ceil(sum(math.prod(field.size) for field in fields) / 1e6 / _CEILING_MEGAPIXELS)
        self.in_um = all(slide.mpp for slide in slides)
        name = f"the nuclei network {self.model.id}" if self.model else "the classical counter (unmixing and Otsu)"
        self.description = f"Nuclei were found by {name}; their areas are in {'µm²' if self.in_um else 'px²'}."

    def find(self, image: np.ndarray, mpp: float | None, white: Sequence[float]) -> np.ndarray:
        """The (H, W) labels of a (3, H, W) stain in [0, 1], whose glass is ``white``."""
        return self.model.segment(image, mpp, stain=True).labels if self.model else ClassicalNuclei(mpp, white)(image)

    def _white(self, real: np.ndarray) -> Sequence[float]:
        return (1, 1, 1) if self.model else glass_colour(real[:, ::2, ::2]).tolist()  # The network needs none.

    def compare(self, virtual: np.ndarray, real: np.ndarray, mpp: float | None) -> NucleiAgreement:
        """Of two aligned (3, H, W) stains in [0, 1]."""
        white = self._white(real)
        return NucleiAgreement.of(self.find(virtual, mpp, white), self.find(real, mpp, white))

    def __call__(self, field: StainedField) -> None:
        scored, white = field.scored, self._white(field.real)
        known, key = {} if self._real is None else self._real, (scored.row.id, *scored.box.values())
        if key not in known:
            known[key] = self.find(field.real, field.mpp, white)
        places = np.rint(np.indices(field.real.shape[1:]) + field.flow).astype(int)
        moved = known[key].take(np.ravel_multi_index(tuple(places), known[key].shape, mode="clip"))

        def against(real: np.ndarray, image: np.ndarray) -> NucleiAgreement:
            return NucleiAgreement.of(self.find(image, field.mpp, white), real)

        found = self.model.segment(field.virtual, field.mpp, stain=True) if self.model else None
        agreement = NucleiAgreement.of(found.labels, moved) if found else against(moved, field.virtual)
        field.nuclei, unit = (agreement, found.probability if found else None), field.mpp if self.in_um else None
        scored.scores |= agreement.scores(unit)
        if field.baseline is not None:
            scored.scores |= {f"baseline_{k}": v for k, v in against(moved, field.baseline).scores(unit).items()}
            if scored.position % max(self._ceiling_every, 1) == 0:
                blurred = gaussian_blur(field.real, _CEILING_BLUR_PX)
                scored.scores["nuclei_ceiling"] = against(known[key], blurred).scores()["nuclei_f1"]
        if field.scored.pictures:
            width = max(2, max(field.real.shape) // 400)
            for caption, image, marked, colour in (
                ("Virtual stain: invented nuclei in red", field.virtual, agreement.invented, (255, 0, 0)),
                ("Real stain: missing nuclei in green", field.aligned, agreement.missing, (0, 255, 0)),
            ):
                field.scored.pictures.extra[caption] = outlined(to_picture(image), marked, colour, width)
