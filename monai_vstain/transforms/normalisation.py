"""Colour normalisation of H&E, fitted once for a slide and never for a tile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from monai.config import NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform

from monai_vstain.networks import StainMap
from monai_vstain.slides import ArraySlide, Slide, SlideView, in_srgb, open_slide, white_of
from monai_vstain.transforms.stain_profile import StainProfile, StainSample, sample_stain, stain_map
from monai_vstain.transforms.stains import check_stain
from monai_vstain.utils import InputError

Image = Slide | Path | str | np.ndarray | torch.Tensor


def _as_slide(image: Image) -> Slide:
    if isinstance(image, torch.Tensor):
        image = image.detach().cpu().numpy()
    return in_srgb(check_stain(ArraySlide(image) if isinstance(image, np.ndarray) else open_slide(image)))


def _mapped(colours: StainMap, pixels: np.ndarray, full_scale: float) -> np.ndarray:
    mapped = colours(torch.from_numpy(np.divide(pixels, full_scale, dtype=np.float32, order="C"))).mul_(full_scale)
    return (mapped if pixels.dtype.kind == "f" else mapped.round_()).numpy().astype(pixels.dtype)


class NormalisedSlide(SlideView):
    """``source``, from :func:`check_stain`, with its colours changed by ``colours``."""

    def __init__(self, source: Slide, colours: StainMap) -> None:
        super().__init__(source)
        self.colours = colours

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        return _mapped(self.colours, super()._read(top, left, height, width, level), white_of(self.dtype))


def maps_to_median(
    samples: Sequence[StainSample], slides: Sequence[str], method: str, typical: Sequence[bool] | None = None
) -> tuple[list[StainMap], StainProfile]:
    """For each sample the map of its slide to the cohort's median profile, and that profile.

    Args:
        samples: one for each image.
        slides: the name of each one's slide. Images of one slide are fitted together.
        method: ``reinhard`` or ``macenko``.
        typical: whether each counts towards the median; by default all do.
    """
    members: dict[str, list[StainSample]] = {}
    for slide, sample in zip(slides, samples, strict=True):
        members.setdefault(slide, []).append(sample)
    profiles = {slide: StainProfile.fit(own) for slide, own in members.items()}
    counted = {slide for index, slide in enumerate(slides) if typical is None or typical[index]}
    if not (found := [profile for slide, profile in profiles.items() if profile and slide in counted]):
        raise InputError(f"--normalise {method}: no stain shows both haematoxylin and eosin; use --normalise none.")
    reference = StainProfile.median(found)
    whites = {slide: np.median([sample.white for sample in own], axis=0) for slide, own in members.items()}
    maps = {slide: stain_map(profile, reference, whites[slide], method) for slide, profile in profiles.items()}
    return [maps[slide] for slide in slides], reference


class _Normalise(Transform):
    method: ClassVar[str]

    def __init__(self, reference: Image | StainProfile | Mapping[str, Any], slide: Image | None = None) -> None:
        if isinstance(reference, Mapping):
            reference = StainProfile(**reference)
        self.reference = reference if isinstance(reference, StainProfile) else StainProfile.of(_as_slide(reference))
        self._colours: StainMap | None = None
        if slide is not None:
            self.fit(slide)

    def _map_for(self, image: Image) -> StainMap:
        sample = sample_stain(_as_slide(image))
        return stain_map(StainProfile.fit([sample]), self.reference, sample.white, self.method)

    def fit(self, slide: Image) -> Self:
        """Take the colours of ``slide`` for all later calls, which are then its tiles. Returns this transform."""
        self._colours = self._map_for(slide)
        return self

    def __call__(self, image: NdarrayOrTensor) -> NdarrayOrTensor:
        pixels = image.detach().cpu().numpy() if isinstance(image, torch.Tensor) else image
        if pixels.ndim != 3 or len(pixels) != 3:
            raise ValueError(f"image must be (3, H, W), got {pixels.shape}.")
        # MONAI's loaders give 8-bit values as floats.
        full_scale = 255 if pixels.dtype.kind == "f" and pixels.max() > 1.5 else white_of(pixels.dtype)
        mapped = _mapped(self._colours or self._map_for(pixels), pixels, full_scale)
        if not isinstance(image, torch.Tensor):
            return mapped
        tensor = torch.from_numpy(mapped).to(image.device)
        return MetaTensor(tensor).copy_meta_from(image) if isinstance(image, MetaTensor) else tensor


class NormaliseMacenko(_Normalise):
    """Gives (3, H, W) H&E the dyes of a reference, at its strengths (Macenko et al., ISBI 2009).

    The image is 8-bit, 16-bit, or floats up to 1 or 255, and keeps its type. Glass stays as it is, and so does a
    slide that does not show both dyes.

    Args:
        reference: a file, a slide, an array, or a :class:`StainProfile`.
        slide: what the images are tiles of, as for :meth:`fit`; without it, each image is taken for a whole slide.

    >>> from skimage.data import immunohistochemistry
    >>> image = immunohistochemistry().transpose(2, 0, 1)
    >>> bool((NormaliseMacenko(reference=image)(image) == image).all())
    True
    """

    method = "macenko"


class NormaliseReinhard(_Normalise):
    """Gives the tissue of (3, H, W) H&E the mean and spread of a reference's colours (Reinhard et al., 2001).

    It takes what :class:`NormaliseMacenko` takes.

    >>> from skimage.data import immunohistochemistry
    >>> NormaliseReinhard(immunohistochemistry().transpose(2, 0, 1))(np.full((3, 32, 32), 240, np.uint8)).min().item()
    240
    """

    method = "reinhard"
