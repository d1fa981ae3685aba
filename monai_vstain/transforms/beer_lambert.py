"""A scan's channels as the two signals that Beer-Lambert's law turns into an H&E look."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import torch
from monai.config import NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform

from monai_vstain.networks import BeerLambert
from monai_vstain.slides import (
    ArraySlide,
    ChannelView,
    GlassPrior,
    Slide,
    Survey,
    sample_tissue,
    survey_slide,
    tissue_levels,
)
from monai_vstain.transforms.scaling import ScaleChannels
from monai_vstain.utils import InputError

NUCLEAR_DYES = re.compile(r"dapi|hoechst|draq|to-?pro|syto|propidium|nucle|\bdna", re.IGNORECASE)
_STRONG_PERCENTILE, _FAINTEST_CHANNEL = 99.0, 0.1
_NUCLEUS_UM, _NUCLEUS_PX = 11.0, 24


class DyeSignals(ScaleChannels):
    """From (C, H, W) as stored, the nuclear channel first, to (2, H, W): it, and the strongest of the others.

    Args:
        faint: each channel's value without signal.
        span: from there to a strong signal; below zero where tissue takes light away.
        shared: the nuclear channel stands for the others too.
    """

    def __init__(self, faint: np.ndarray, span: np.ndarray, shared: bool) -> None:
        super().__init__(faint.tolist(), np.abs(span).tolist())
        self.std, self.shared = span.astype(np.float32)[:, None, None], shared

    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        scaled = super().__call__(image)
        if self.shared:
            return scaled[:1].expand(2, -1, -1)
        return scaled if len(scaled) == 2 else torch.stack([scaled[0], scaled[1:].amax(dim=0)])


class BeerLambertStain(Transform):
    """Recolours a (C, H, W) scan of any type as H&E: (3, H, W) float32 in [0, 1]. It predicts nothing.

    The levels come from a survey of the image. For tiles of one slide, call :meth:`fit` first, so that all share them.

    Args:
        nuclear: the channel for haematoxylin, by name or index from 0; by default the only one, or one named as a
            nuclear dye.
        cytoplasm: the channels for eosin; by default all others, or the nuclear one if it is alone.
        nuclei: ``bright``, or ``dark`` as in autofluorescence.
        haematoxylin: the strength of that dye.
        eosin: likewise.

    >>> scan = np.zeros((2, 64, 64), np.uint16)
    >>> scan[0, 8:24, 8:24], scan[1, 40:56, 40:56] = 3000, 500
    >>> (255 * BeerLambertStain(nuclear=0)(scan)[:, [16, 48], [16, 48]].T).round().tolist()
    [[64.0, 45.0, 117.0], [223.0, 121.0, 173.0]]
    """

    def __init__(
        self,
        nuclear: int | str | None = None,
        cytoplasm: Sequence[int | str] | None = None,
        nuclei: str = "bright",
        haematoxylin: float = 1.0,
        eosin: float = 1.0,
    ) -> None:
        if nuclei not in ("bright", "dark") or not min(haematoxylin, eosin) >= 0:
            raise ValueError(f"need nuclei bright or dark and strengths from 0, got {nuclei}, {haematoxylin}, {eosin}.")
        self.nuclear, self.nuclei, self.haematoxylin, self.eosin = nuclear, nuclei, haematoxylin, eosin
        self.cytoplasm = [cytoplasm] if isinstance(cytoplasm, int | str) else list(cytoplasm or ())
        self._fitted: tuple[list[int], DyeSignals, BeerLambert] | None = None

    def select(self, slide: Slide) -> ChannelView:
        """The channels in use, the nuclear one first."""
        nuclear = self.nuclear
        if nuclear is None:
            named = [index for index, name in enumerate(slide.channel_names) if NUCLEAR_DYES.search(name)]
            if slide.channels > 1 and not named:
                known = ", ".join(f"{index} {name}".strip() for index, name in enumerate(slide.channel_names))
                raise InputError(f"{slide.name}: --nuclear is missing; choose the channel of the nuclei from {known}.")
            nuclear = named[0] if named else 0
        first = ChannelView(slide, [nuclear], "--nuclear").indices
        others = self.cytoplasm or [index for index in range(slide.channels) if index not in first]
        return ChannelView(slide, [*first, *others], "--cytoplasm")

    def measure(self, selected: ChannelView) -> tuple[Survey, DyeSignals, BeerLambert]:
        """The survey of what :meth:`select` gave, its signals, and the law that colours them."""
        whole = selected.source if selected.source.rgb else selected  # A picture's kind shows only in all its colours.
        survey = survey_slide(whole, GlassPrior(label_free=True))
        used = selected.indices if whole is selected.source else slice(None)
        samples, glass = sample_tissue(whole, survey), survey.tissue.glass
        low, high = tissue_levels(whole, survey, _STRONG_PERCENTILE, samples)[:, used]
        absorbs = survey.tissue.background == "bright" or (survey.kind == "brightfield" and glass is None)
        sign, faint, strong = (-1, high, low) if absorbs else (1, low, high)
        faint = faint if glass is None else glass[used]
        span = np.maximum(sign * (strong - faint), (high - low) / 2)
        span[1:] = np.maximum(span[1:], _FAINTEST_CHANNEL * span[1:].max(initial=span[0] / 3))  # Empty ones stay faint.
        shared = (survey.one_signal and not self.cytoplasm) or set(selected.indices) == {selected.indices[0]}

        # Nuclei are a lesser part of any tissue, so what most of it shows is not theirs.
        nuclear = sign * (samples[used][0] - faint[0]) / span[0]
        floor = float(np.clip(np.percentile(nuclear, 60 if shared else 25), 0.15 * shared, 0.7)) if nuclear.size else 0
        width = round(_NUCLEUS_UM / float(np.mean(selected.mpp))) if selected.mpp else _NUCLEUS_PX
        dark = max(width, 4) if self.nuclei == "dark" and not absorbs else 0
        return survey, DyeSignals(faint, sign * span, shared), BeerLambert(self.haematoxylin, self.eosin, floor, dark)

    def fit(self, slide: Slide) -> BeerLambertStain:
        """Take the levels of ``slide`` for all later calls, and return this transform."""
        selected = self.select(slide)
        self._fitted = selected.indices, *self.measure(selected)[1:]
        return self

    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        pixels = image.detach().cpu().numpy() if isinstance(image, torch.Tensor) else image
        if (fitted := self._fitted) is None:
            selected = self.select(ArraySlide(pixels))
            fitted = selected.indices, *self.measure(selected)[1:]
        indices, signals, law = fitted
        stained = law(signals(pixels[indices])[None])[0].to(image.device if isinstance(image, torch.Tensor) else "cpu")
        return MetaTensor(stained).copy_meta_from(image) if isinstance(image, MetaTensor) else stained
