"""A trained super-resolution model, for arrays, regions and whole slides."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch

from monai_vstain.data.msr import find_stained_tissue, open_colour_scan
from monai_vstain.data.regions import regions_digest, within_regions
from monai_vstain.models.base import Channels, TrainedModel, as_slide
from monai_vstain.models.enlarged import EnlargedSlide
from monai_vstain.models.facts import Facts
from monai_vstain.models.graph import RGB, Graph, image_graph, plain_copy, rgb_input
from monai_vstain.models.input_check import Input, check_input, colour_input
from monai_vstain.models.outputs import image_result, read_region, study_to_join
from monai_vstain.networks import SCALES, AtScale, Enlarger
from monai_vstain.slides import Slide, Source, TissueMask, at_pixel_size
from monai_vstain.utils import OVERWRITE, InputError, digest_values, stored_value, write_json

logger = logging.getLogger(__name__)

_CLEAN_INPUTS_ONLY = (
    "This model learned from lossless, ideally reduced images. On a JPEG-compressed scan, as most are, it may be worse "
    "than plain zoom and draw false nuclei; first run 'vstain train msr --init MODEL --degradation realistic'."
)
_MOST_TOO_FINE = 1.5


@dataclass(kw_only=True)
class MsrFacts(Facts, bundle="msr"):
    """Of a model that enlarges. Its ``mpp`` is the input's."""

    scales: list[int]
    degradation: str
    losses: list[str]

    def __post_init__(self) -> None:
        if not self.scales or not set(self.scales) <= set(SCALES) or not (self.mpp is None or self.mpp > 0):
            raise ValueError("its scales or mpp are not valid")


def fit_file(enlarged: Path) -> Path:
    """``NAME.trust.json``, which all enlargements of one input share."""
    return enlarged.with_name(re.sub(r"(\.x[248])?(\.ome)?$", "", enlarged.stem, count=1) + ".trust.json")


class MsrModel(TrainedModel, bundle="msr"):
    """Enlarges low-magnification RGB scans by 2, 4 or 8. Get one from :func:`monai_vstain.load_model`.

    Every method takes ``mpp``, the input's pixel size in µm where its file has none or a wrong one, and
    ``channels``, which picks and orders red, green and blue by name or index from 0.
    """

    facts: MsrFacts
    _cautioned = False

    def open(self, source: Source, mpp: float | None = None, channels: Channels = None) -> Slide:
        """``source`` at its own size, if the model can enlarge it."""
        slide, wanted = open_colour_scan(source, mpp, channels), self.facts.mpp
        if wanted and slide.mpp and min(slide.mpp) * _MOST_TOO_FINE < wanted:
            raise InputError(
                f"{slide.name}: at {min(slide.mpp):.4g} µm/px it is much finer than the model's input, {wanted:.4g}, "
                "so invented detail would replace real; give a low-magnification scan, or correct its --mpp."
            )
        at_pixel_size(slide, wanted)
        if self.facts.degradation == "bicubic" and not self._cautioned:
            self._cautioned = True
            logger.warning(_CLEAN_INPUTS_ONLY)
        return slide

    def locate_tissue(self, slide: Slide) -> tuple[Slide, TissueMask]:
        """A slide from :meth:`open` on the model's input grid, and its tissue mask."""
        on_grid = at_pixel_size(slide, self.facts.mpp)
        if on_grid is not slide and slide.mpp:
            sizes = slide.mean_mpp, self.facts.mpp
            logger.warning("%s: is resampled from %.4g µm/px to the model's %.4g first.", slide.name, *sizes)
        return on_grid, find_stained_tissue(slide).resized(slide.shape, on_grid.shape)

    def check_scale(self, scale: int) -> None:
        if scale not in self.facts.scales:
            learned = " and ".join(", ".join(map(str, self.facts.scales)).rsplit(", ", 1))
            raise InputError(f"--scale {scale}: this model learned {learned}; use one of those.")

    def enlarge(self, on_grid: Slide, mask: TissueMask, scale: int = 8) -> EnlargedSlide:
        """The lazy enlargement of what :meth:`locate_tissue` gave."""
        self.check_scale(scale)
        return EnlargedSlide(on_grid, mask, AtScale(cast(Enlarger, self.frozen), int(scale)), self.inferer)

    def export_graph(self, scale: int | None = None) -> Graph:
        self.check_scale(scale := scale or max(self.facts.scales))
        output = {"channels": RGB, "meaning": "a synthetic enlargement; clip it to [0, 1]"}
        network = AtScale(plain_copy(self.network), scale)
        return image_graph(network, rgb_input(0, 255), output, synthetic=True, enlargement=scale)

    def predict(
        self, array: np.ndarray | torch.Tensor, mpp: float | None = None, channels: Channels = None, scale: int = 8
    ) -> np.ndarray:
        """Enlarge (3, rows, columns) values as the scanner stored them, or floats in [0, 1]. Returns uint8."""
        opened = self.open(as_slide(array), mpp, channels)
        return read_region(self.enlarge(*self.locate_tissue(opened), scale), opened.shape, (0, 0), opened.shape)

    def predict_region(
        self,
        slide: Source,
        location: Sequence[int],
        size: Sequence[int],
        mpp: float | None = None,
        channels: Channels = None,
        scale: int = 8,
    ) -> np.ndarray:
        """Enlarge a part of a slide, with the pixels that the whole would have there.

        Args:
            slide: a path or an open slide. Its tissue mask is kept for the next call on the same one.
            location: (row, column) of the top left corner, in the input's full-size pixels.
            size: (rows, columns), in the same.
            scale: 2, 4 or 8.

        Returns:
            (3, rows * scale, columns * scale) uint8, white beyond the slide. An input that is resampled to the
            model's pixel size gives the same area on that grid.
        """

        def prepare() -> tuple[tuple[int, int], Slide, TissueMask]:
            opened = self.open(slide, mpp, channels)
            return opened.shape, *self.locate_tissue(opened)

        self.check_scale(scale)
        shape, on_grid, mask = self._remembered(slide, mpp, channels, prepare)
        return read_region(self.enlarge(on_grid, mask, scale), shape, location, size)

    def _note_fit(self, path: Path, given: Input, provenance: dict[str, str], overwrite: bool) -> None:
        """Write whether the input fits. Only this model's own word on the same input is replaced unasked."""
        if self.input_fit is None:
            return
        about = {key: provenance.get(key) for key in ("model", "software", "origin")} | {"license": self.facts.license}
        if (
            path.exists()
            and not overwrite
            and any(stored_value(path, key) != about[key] for key in ("model", "origin"))
        ):
            raise InputError(f"{path}: exists, and was not made from this input and model; {OVERWRITE}")
        write_json(path, {"format_version": 1, **check_input(self.input_fit, given), **about})

    def predict_slide(
        self,
        slide: Source,
        output: Path | str,
        mpp: float | None = None,
        channels: Channels = None,
        scale: int = 8,
        compression: str = "jpeg",
        overwrite: bool = False,
        progress: bool = False,
        join_study: bool = False,
        regions: Path | str | None = None,
    ) -> Path:
        """Enlarge a whole slide into a file, with ``NAME.trust.json`` beside it, and return its path.

        An interrupted pyramid resumes, and a file made earlier from the same input, model and options is kept.

        Args:
            slide: a path or an open slide.
            output: ends in ``.ome.tif``, ``.ome.zarr`` or ``.dcm`` for a pyramid, or ``.png`` for a small image.
            scale: 2, 4 or 8.
            compression: of a pyramid: ``jpeg`` or ``deflate`` (lossless).
            overwrite: replace an earlier result.
            progress: show a bar.
            join_study: a DICOM result joins the patient and study of its DICOM input.
            regions: QuPath GeoJSON. Only its areas are processed; the rest is left blank.
        """
        output = Path(output)
        self.check_scale(scale)
        with self.open(slide, mpp, channels) as opened:
            shape = np.multiply(at_pixel_size(opened, self.facts.mpp).shape, scale).tolist()
            provenance = self.provenance(f"Synthetic x{scale} enlargement") | {"scale": str(scale)}
            study = study_to_join(opened, output) if join_study else None
            if opened.files:
                options = (
                    opened.mpp,
                    channels,
                    int(scale),
                    compression,
                    *["joined"] * join_study,
                    *regions_digest(regions),
                )
                provenance["origin"] = opened.origin
                provenance["fingerprint"] = digest_values(opened.digest(), self.id, options)
            with image_result(output, opened, shape, provenance.get("fingerprint"), overwrite) as result:
                if not result.finished:
                    on_grid, mask = self.locate_tissue(opened)
                    mask = within_regions(mask, regions, opened, on_grid.shape)
                    self._note_fit(fit_file(output), colour_input(on_grid, mask), provenance, overwrite)
                    self.enlarge(on_grid, mask, scale).save(output, compression, provenance, progress, study)
        return output
