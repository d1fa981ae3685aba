"""A trained staining model, for arrays, regions and whole slides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from monai_vstain import __version__
from monai_vstain.models.base import Channels, TrainedModel, as_slide, require_same
from monai_vstain.models.facts import StainFacts
from monai_vstain.models.stained import StainedSlide
from monai_vstain.networks import ColourMap
from monai_vstain.slides import (
    GlassPrior,
    Slide,
    Source,
    TissueMask,
    at_pixel_size,
    find_tissue,
    match_channels,
    open_slide,
)
from monai_vstain.transforms import Moments, ScaleChannels, tissue_moments
from monai_vstain.utils import InputError, digest_files, digest_values

_MAX_PNG_PIXELS = 8192**2


class StainModel(TrainedModel, bundle="registain"):
    """Turns label-free images into a virtual stain. Get one from :func:`monai_vstain.load_model`.

    Every method takes ``mpp``, the input's pixel size in µm where its file has none or a wrong one, and
    ``channels``, which picks and orders the input's channels by name or index from 0.
    """

    facts: StainFacts

    def colour_map(self) -> nn.Module:
        """The trivial baseline that was fitted beside the network."""
        return ColourMap(self.facts.colour_map)

    def open(self, source: Source, mpp: float | None = None, channels: Channels = None) -> Slide:
        """``source`` at its own size, with the model's channels in the model's order."""
        slide, names, chosen = open_slide(source, mpp, channels), self.facts.channel_names, self.facts.chosen_channels
        if slide.provenance:
            raise InputError(f"{slide.name}: is itself a generated image; give the label-free scan.")
        # The channels picked in training are picked again, unless names settle it or the file holds just those.
        by_name = all(names) and all(slide.channel_names)
        if chosen and not channels and not by_name and slide.channels > max(chosen):
            slide = open_slide(slide, channels=chosen)
        return match_channels(slide, names, "the model")

    def locate_tissue(self, slide: Slide) -> tuple[Slide, TissueMask]:
        """A slide from :meth:`open` on the model's pixel grid, and its tissue mask."""
        on_grid = at_pixel_size(slide, self.facts.mpp)
        if self.facts.scaling == "fixed" and slide.dtype != self.facts.dtype:
            self._check_units(slide, tissue_moments(slide, find_tissue(slide)))
        prior = GlassPrior(self.facts.input_background, self.facts.tissue_range)
        return on_grid, find_tissue(slide, prior).resized(slide.shape, on_grid.shape)

    def _check_units(self, slide: Slide, moments: Moments) -> None:
        """Another type may hold the same counts, as when ImageJ saves floats; or it may mean another scale."""
        found = np.mean(np.hypot(moments.mean, moments.variance**0.5))
        trained = np.mean(np.hypot(self.facts.mean, self.facts.std))
        if moments.weight and not trained / 3 <= found <= trained * 3:
            raise InputError(
                f"{slide.name}: holds {slide.dtype} values around {found:.4g}, but the model learned "
                f"{self.facts.dtype} values around {trained:.4g}; export it as the training images were."
            )

    def stain(self, on_grid: Slide, mask: TissueMask, scale: ScaleChannels | None = None) -> StainedSlide:
        """The lazy stain of what :meth:`locate_tissue` gave; ``scale`` replaces the model's or the slide's own."""
        if scale is None and self.facts.scaling == "slide":
            scale = tissue_moments(on_grid, mask).scaling()
        scale = scale or ScaleChannels(self.facts.mean, self.facts.std)
        return StainedSlide(on_grid, mask, scale, self._frozen, self.facts.background, self.inferer)

    def predict(
        self, array: np.ndarray | torch.Tensor, mpp: float | None = None, channels: Channels = None
    ) -> np.ndarray:
        """Stain (channels, rows, columns) values as the scanner stored them. Returns (3, rows, columns) uint8."""
        return self.stain(*self.locate_tissue(self.open(as_slide(array), mpp, channels))).read()

    def predict_region(
        self,
        slide: Source,
        location: Sequence[int],
        size: Sequence[int],
        mpp: float | None = None,
        channels: Channels = None,
    ) -> np.ndarray:
        """Stain a part of a slide, with the pixels that the whole would have there.

        Args:
            slide: a path or an open slide. Its tissue mask is kept for the next call on the same one.
            location: (row, column) of the top left corner, in the input's full-size pixels.
            size: (rows, columns), in the same.

        Returns:
            (3, rows, columns) uint8 on the model's pixel grid; white beyond the slide.
        """

        def prepare() -> tuple[tuple[int, int], StainedSlide]:
            opened = self.open(slide, mpp, channels)
            return opened.shape, self.stain(*self.locate_tissue(opened))

        shape, stained = self._remembered(slide, mpp, channels, prepare)
        if min(size) < 1 or np.add(location, size).min() <= 0 or np.greater_equal(location, shape).any():
            raise InputError(f"{stained.name}: {tuple(size)} px at (row, column) {tuple(location)} hold none of it.")
        ratio = np.divide(stained.shape, shape)
        return stained.read(np.rint(ratio * location).tolist(), np.maximum(np.rint(ratio * size), 1).tolist())

    def predict_slide(
        self,
        slide: Source,
        output: Path | str,
        mpp: float | None = None,
        channels: Channels = None,
        compression: str = "jpeg",
        overwrite: bool = False,
        progress: bool = False,
        scale: ScaleChannels | None = None,
    ) -> Path:
        """Stain a whole slide into a file, and return its path.

        An interrupted pyramid resumes, and a file made earlier from the same input, model and options is kept.

        Args:
            slide: a path, one path per channel, or an open slide.
            output: ends in ``.ome.tif`` for a pyramid, or ``.png`` for a small image.
            compression: of a pyramid: ``jpeg`` or ``deflate`` (lossless).
            overwrite: replace an earlier result.
            progress: show a bar.
            scale: the intensity scaling, in place of the model's or the slide's own.
        """
        output = Path(output)
        if output.suffix.lower() not in (".tif", ".tiff", ".png"):
            raise InputError(f"{output}: must end in .ome.tif or .png.")
        with self.open(slide, mpp, channels) as opened:
            if output.exists() and any(output.samefile(path) for path in opened.files):
                raise InputError(f"{output}: is the input; choose another output.")
            if (
                output.suffix.lower() == ".png"
                and math.prod(at_pixel_size(opened, self.facts.mpp).shape) > _MAX_PNG_PIXELS
            ):
                raise InputError(f"{opened.name}: is above 8192 x 8192 px, too large for PNG; write .ome.tif.")
            provenance = self._provenance()
            if opened.files:
                options = opened.mpp, channels, compression, scale and [scale.mean.tolist(), scale.std.tolist()]
                provenance["fingerprint"] = digest_values(digest_files(opened.files, strict=True), self.id, options)
            if output.exists() and not overwrite:
                require_same(output, _fingerprint_of(output), provenance.get("fingerprint"))
                return output
            self.stain(*self.locate_tissue(opened), scale).save(output, compression, provenance, progress)
        return output

    def _provenance(self) -> dict[str, str]:
        model = f"{self.facts.bundle} {self.facts.preset} {self.id}"
        return {
            "title": "Synthetic virtual stain",
            "description": f"Synthetic image, generated by monai-vstain model {model}. Not for diagnosis.",
            "synthetic": "true",
            "model": model,
            "software": f"monai-vstain {__version__}",
        }


def _fingerprint_of(path: Path) -> str | None:
    try:
        return open_slide(path).provenance.get("fingerprint")
    except InputError:
        return None
