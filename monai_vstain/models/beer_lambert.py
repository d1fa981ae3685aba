"""An H&E look without training, as a model that stains."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from monai_vstain.models.base import Channels
from monai_vstain.models.facts import StainFacts
from monai_vstain.models.registain import StainModel
from monai_vstain.models.stained import StainedSlide
from monai_vstain.slides import Slide, SlideView, Source, TissueMask, open_slide, unpadded
from monai_vstain.transforms import BeerLambertStain, ScaleChannels
from monai_vstain.utils import InputError

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class BeerLambertFacts(StainFacts, bundle="beer_lambert"):
    """Of the recolouring. ``options`` are the arguments of :class:`BeerLambertStain`."""

    options: dict[str, Any]


class _Measured(SlideView):
    """The chosen channels of a scan, with the levels and the law that its survey gave."""

    def __init__(self, source: Slide, recolouring: BeerLambertStain) -> None:
        selected = recolouring.select(source)
        self.survey, self.signals, self.law = recolouring.measure(selected)
        super().__init__(
            recolouring.select(unpadded(source, self.survey)) if source.rgb else unpadded(selected, self.survey)
        )


class BeerLambertModel(StainModel, bundle="beer_lambert"):
    """Recolours any scan by :class:`BeerLambertStain`. Get one from ``load_model("beer_lambert")``.

    >>> import numpy as np
    >>> from monai_vstain import load_model
    >>> load_model("beer_lambert").with_options(nuclear=1).predict(np.zeros((2, 32, 48), np.uint16)).shape
    (3, 32, 48)
    """

    facts: BeerLambertFacts

    def with_options(self, **options: Any) -> BeerLambertModel:
        """A model with these arguments of :class:`BeerLambertStain`. None leaves one as it is."""
        given = {name: value for name, value in options.items() if value is not None}
        return BeerLambertModel(replace(self.facts, options=self.facts.options | given), self.network, self.inferer)

    @cached_property
    def recolouring(self) -> BeerLambertStain:
        return BeerLambertStain(**self.facts.options)

    def provenance(self, title: str) -> dict[str, str]:
        about = super().provenance("Recoloured scan")
        description = "The scan's own channels in H&E colours, by Beer-Lambert's law: a recolouring and no prediction."
        return about | {"description": f"{description} Not for diagnosis.", "method": "recolouring"}

    def open(self, source: Source, mpp: float | None = None, channels: Channels = None) -> Slide:
        slide = open_slide(source, mpp, channels)
        if slide.provenance:
            raise InputError(f"{slide.name}: is itself a generated image; give the scan.")
        self.recolouring.select(slide)
        return slide

    def locate_tissue(self, slide: Slide) -> tuple[Slide, TissueMask]:
        measured = _Measured(slide, self.recolouring)
        if measured.survey.tissue.cut_off.any():
            logger.warning("%s: its tissue ends at chunks or tiles that the file lacks; is the copy whole?", slide.name)
        return measured, measured.survey.tissue

    def stain(self, on_grid: Slide, mask: TissueMask, scale: ScaleChannels | None = None) -> StainedSlide:
        measured = on_grid if isinstance(on_grid, _Measured) else _Measured(on_grid, self.recolouring)
        law, mask = measured.law.to(next(self.network.parameters()).device), replace(mask, glass=None)  # No halo.
        return StainedSlide(measured, mask, measured.signals, law, self.facts.background, self.inferer)
