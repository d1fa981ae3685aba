"""A trained nuclei model, for arrays, regions and whole slides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from monai_vstain.analysis.trust.fit import Finding, check_nuclei
from monai_vstain.analysis.trust.real_nuclei import USUAL_MPP, RealNuclei, nucleus_features
from monai_vstain.data.regions import regions_digest, within_regions
from monai_vstain.inferers import (
    MARGIN_PX,
    LabelFinder,
    LabelSink,
    NucleiSink,
    NucleiWriter,
    Sink,
    Window,
    nuclei_paths,
)
from monai_vstain.models.base import Channels, TrainedModel, as_slide
from monai_vstain.models.facts import Facts
from monai_vstain.models.graph import Graph, image_graph, plain_copy, rgb_input
from monai_vstain.models.input_check import Input, check_input, colour_input, spread_over
from monai_vstain.models.outputs import require_inside
from monai_vstain.slides import GlassPrior, Slide, Source, Survey, at_pixel_size, open_slide, survey_slide
from monai_vstain.slides.views import check_pixel_size
from monai_vstain.transforms import SplitNuclei, ToColourRange, renumber
from monai_vstain.utils import InputError, Result, digest_values

_SAMPLE_PX, _SAMPLES = 256, 8


@dataclass(kw_only=True)
class NucleiFacts(Facts, bundle="nuclei"):
    """Of a model that finds nuclei."""

    split: dict[str, float]
    oversample: int = 1

    def channel_definitions(self) -> dict[str, list[str]]:
        return {"pred": ["nucleus"]} if self.network["arguments"]["kind"] == "plain" else {}


class Segmentation(NamedTuple):
    """The nuclei of an image, on its own grid.

    Attributes:
        labels: (rows, columns) int32: 0, or a nucleus from 1.
        probability: (rows, columns) float32, that a pixel lies in a nucleus.
    """

    labels: np.ndarray
    probability: np.ndarray


class _Prepared(NamedTuple):
    stored: Slide
    picture: Slide  # Without any margin, as are the grid, the colours and the finder.
    on_grid: Slide
    survey: Survey
    colour: ToColourRange
    finder: LabelFinder


class NucleiModel(TrainedModel, bundle="nuclei"):
    """Finds nuclei in an RGB stain, real or virtual, or in one channel. Get one from :func:`monai_vstain.load_model`.

    Every method takes ``mpp``, the input's pixel size in µm where its file has none or a wrong one, and
    ``channels``, which picks the channel of an image that is not RGB.
    """

    facts: NucleiFacts

    def _prepare(self, stored: Slide, regions: Path | str | None = None, stain: bool = False) -> _Prepared:
        check_pixel_size(stored.name, stored.mpp, self.facts.mpp)
        survey = survey_slide(stored, GlassPrior("bright") if stain else None)
        picture, own = survey.without_margin(stored)
        colour = ToColourRange(picture, own)
        mask = within_regions(own.clear_tissue, regions, picture, picture.shape, survey.frame.location)
        on_grid = at_pixel_size(colour.slide, self.facts.mpp)
        split = SplitNuclei(**self.facts.split)  # type: ignore[arg-type]
        finder = LabelFinder(split, self.facts.oversample, on_grid.shape, mask.resized(picture.shape, on_grid.shape))
        return _Prepared(stored, picture, on_grid, survey, colour, finder)

    def _stream(self, job: _Prepared, sink: Sink, region: Window | None = None, progress: bool = False) -> None:
        self.inferer.stream(job.on_grid, self.frozen, sink, job.colour, job.finder.mask, region, progress, MARGIN_PX)

    def _segment(self, job: _Prepared, location: Sequence[int], size: Sequence[int]) -> Segmentation:
        require_inside(job.stored, location, size)
        asked = Window(*location, *np.add(location, size))
        part = asked.overlap(job.survey.frame)
        if part == asked:
            return self._segment_picture(job, part.inside(job.survey.frame))
        found = Segmentation(np.zeros(size, np.int32), np.zeros(size, np.float32))
        if min(part.size):
            for whole, own in zip(found, self._segment_picture(job, part.inside(job.survey.frame)), strict=True):
                whole[part.within(asked)] = own
        return found

    def _segment_picture(self, job: _Prepared, part: Window) -> Segmentation:
        ratio = np.divide(job.on_grid.shape, job.picture.shape) * job.finder.oversample
        rows, columns = (
            ((np.arange(start, start + count) + 0.5) * step).astype(int)
            for start, count, step in zip(part.location, part.size, ratio, strict=True)
        )
        top, left, bottom, right = (
            int(i) // job.finder.oversample for i in (rows[0], columns[0], rows[-1], columns[-1])
        )
        region = Window(top, left, bottom + 1, right + 1)
        sink = LabelSink(region, job.finder)
        # Nuclei whose centres lie outside the region reach into it too.
        self._stream(job, sink, region.with_halo(MARGIN_PX, 1, job.on_grid.shape))
        rows, columns, scale = rows - sink.region.top, columns - sink.region.left, job.finder.oversample
        labels = renumber(sink.labels.take(rows, 0).take(columns, 1))
        return Segmentation(labels, sink.probability.take(rows // scale, 0).take(columns // scale, 1))

    def segment(
        self, array: np.ndarray | torch.Tensor, mpp: float | None = None, channels: Channels = None, stain: bool = False
    ) -> Segmentation:
        """The labels of :meth:`predict`, with the network's probability of nucleus.

        With ``stain``, RGB is taken for a brightfield stain however it looks, as that of a failed model must be.
        """
        slide = as_slide(array)
        slide.rgb = slide.channels == 3
        return self._segment(self._prepare(open_slide(slide, mpp, channels), stain=stain), (0, 0), slide.shape)

    def export_graph(self, scale: int | None = None) -> Graph:
        plain = self.facts.network["arguments"]["kind"] == "plain"
        output = {"channels": ["nucleus"] if plain else ["nucleus", "depth", "outline"], "meaning": "maps from 0 to 1"}
        splitting = {"split": self.facts.split, "oversample": self.facts.oversample}
        return image_graph(plain_copy(self.network), rgb_input(127.5, 127.5), output, **splitting)

    def predict(
        self, array: np.ndarray | torch.Tensor, mpp: float | None = None, channels: Channels = None
    ) -> np.ndarray:
        """From (3, rows, columns) RGB or one channel to (rows, columns) int32 labels: 0, or a nucleus from 1.

        Any bit depth will do. Glass, ink and the tissue under ink have no nuclei.
        """
        return self.segment(array, mpp, channels).labels

    def predict_region(
        self,
        slide: Source,
        location: Sequence[int],
        size: Sequence[int],
        mpp: float | None = None,
        channels: Channels = None,
    ) -> np.ndarray:
        """The labels of ``size`` (rows, columns) from ``location`` (row, column), in the input's full-size pixels."""
        job = self._remembered(slide, mpp, channels, lambda: self._prepare(open_slide(slide, mpp, channels)))
        return self._segment(job, location, size).labels

    def _p_real(
        self, job: _Prepared, real: RealNuclei, window: Window, labels: np.ndarray, probability: np.ndarray
    ) -> np.ndarray:
        pixel = (real.mpp and job.stored.mean_mpp) or USUAL_MPP
        pixel *= job.picture.shape[1] / job.on_grid.shape[1] / job.finder.oversample
        stain = job.colour.unit(job.on_grid.read(window.location, window.size))
        return real(nucleus_features(labels, stain, pixel, probability), self.id)

    def colour_input(self, slide: Slide, group: str = "") -> Input | None:
        """An open slide as the check of the input takes it; None for one channel."""
        job = self._prepare(slide)
        return None if job.colour.span else colour_input(job.on_grid, job.finder.mask, group)

    def _fit(self, job: _Prepared) -> dict[str, Any]:
        """A stain must be like those that the model learned from. One channel must show nuclei of a likely size."""
        if cause := job.stored.provenance.get("input_reason"):
            return Finding(np.inf, f"It is the virtual stain of a scan that did not fit its model. {cause}").as_data()
        given = colour_input(job.on_grid, job.finder.mask)
        if job.colour.span is None:
            fit = self.input_fit
            if fit and job.stored.synthetic:  # It is softer than a scan, and its own model has checked the scale.
                fit = replace(fit, fineness=(fit.fineness[0] - 1, fit.fineness[1]))
            return check_input(fit, given)
        areas, tissue = [np.zeros(0)], 0.0
        for window in spread_over(given.windows(_SAMPLE_PX), _SAMPLES):
            sink = LabelSink(window, job.finder)
            self._stream(job, sink, window)
            areas.append(np.unique(sink.labels[sink.labels > 0], return_counts=True)[1] / job.finder.oversample**2)
            tissue += given.mask.area(window.location, window.size)
        return check_nuclei(np.concatenate(areas), tissue, self.facts.mpp).as_data()

    def predict_slide(
        self,
        slide: Source,
        output: Path | str,
        mpp: float | None = None,
        channels: Channels = None,
        field_size: int = 512,
        overwrite: bool = False,
        progress: bool = False,
        regions: Path | str | None = None,
    ) -> Path:
        """Find and measure a whole slide's nuclei, and return the path of their GeoJSON.

        An interrupted slide resumes, and results made earlier from the same input, model and options are kept.

        Args:
            slide: a path or an open slide.
            output: ``NAME.nuclei.geojson``. The tables and the summary go beside it.
            field_size: the side of the tiles that are summarised, in the model's pixels.
            overwrite: replace earlier results.
            progress: show a bar.
            regions: QuPath GeoJSON. Only nuclei centred in its areas count, and only their tissue.
        """
        paths = nuclei_paths(Path(output))
        if paths["outlines"].suffix != ".geojson":
            raise InputError(f"{output}: must end in .geojson.")
        with open_slide(slide, mpp, channels) as stored, ExitStack() as stack:
            options = self.id, stored.mpp, channels, field_size, *regions_digest(regions)
            fingerprint = digest_values(stored.digest(), options) if stored.files else None
            if stack.enter_context(Result(paths.values(), fingerprint, overwrite, stored.files)).finished:
                return paths["outlines"]
            job, blocks = (
                self._prepare(stored, regions),
                fingerprint and digest_values(fingerprint, self.inferer.tile_size),
            )
            real = RealNuclei.of(stored.provenance) if job.colour.span is None else None
            fit = self._fit(job)
            if real and fit["input_fits"] is False:
                real = replace(real, recall=0.0)  # So no count is corrected.
            p_real = partial(self._p_real, job, real) if real else None
            with NucleiWriter(paths["outlines"], stored.shape, stored.mpp, blocks, real, job.survey.frame) as writer:
                try:
                    self._stream(job, NucleiSink(writer, job.finder, p_real=p_real), progress=progress)
                except KeyboardInterrupt:
                    writer.checkpoint()
                    raise
                kind = "virtual" if stored.synthetic else "label-free" if job.colour.span else "real"
                field_px = math.ceil(field_size * job.picture.shape[1] / job.on_grid.shape[1] - 0.5)
                about = {
                    "model": self.id,
                    "license": self.facts.license,
                    "kind": kind,
                    **fit,
                    "survey": job.survey.shares(),
                    "mpp": stored.mpp and stored.mpp[::-1],
                    "origin": stored.origin,
                    "fingerprint": fingerprint,
                }
                tissue, frame = job.finder.mask.resized(job.on_grid.shape, job.picture.shape), job.survey.frame
                if channels is not None and job.colour.span:  # A nuclear dye alone does not show the stroma.
                    whole, frame = stack.enter_context(open_slide(slide, mpp)), Window(0, 0, *stored.shape)
                    tissue = within_regions(survey_slide(whole).clear_tissue, regions, whole, whole.shape)
                writer.finish(tissue, frame, field_px, about)
        return paths["outlines"]
