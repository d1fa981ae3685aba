"""A trained staining model, for arrays, regions and whole slides."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from monai_vstain.analysis import Quality, TrustCalibration, TrustFiles, TrustMap
from monai_vstain.analysis.trust.verdict import MIN_QUALITY, Promise
from monai_vstain.data.regions import regions_digest, within_regions
from monai_vstain.models.base import Channels, TrainedModel, as_slide
from monai_vstain.models.bit_depth import survey_for_model
from monai_vstain.models.facts import StainFacts
from monai_vstain.models.graph import RGB, SCALING, Graph, image_graph, plain_copy
from monai_vstain.models.input_check import read_stored
from monai_vstain.models.outputs import image_result, read_region, study_to_join
from monai_vstain.models.stain_trust import calibrate_stain, check_slide
from monai_vstain.models.stained import StainedSlide
from monai_vstain.models.trust_pass import map_trust
from monai_vstain.networks import ColourMap
from monai_vstain.slides import Slide, Source, TissueMask, at_pixel_size, match_channels, open_slide, require_flat_field
from monai_vstain.slides.views import check_pixel_size
from monai_vstain.transforms import ScaleChannels, tissue_moments
from monai_vstain.utils import InputError, Result, ResumeFile, digest_values, refuse_inputs, stage, stored_value

_TITLE = "Synthetic virtual stain"

Scan = tuple[Slide, TissueMask, ScaleChannels | None]
"""The arguments of :meth:`StainModel.stain`."""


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
        slide = open_slide(source, mpp, channels)
        if slide.provenance:
            raise InputError(f"{slide.name}: is itself a generated image; give the label-free scan.")
        if self.facts.flat_field:
            require_flat_field(slide)
        return match_channels(
            slide, self.facts.channel_names, "the model", None if channels else self.facts.chosen_channels
        )

    def locate_tissue(self, slide: Slide) -> tuple[Slide, TissueMask]:
        """A slide from :meth:`open` on the model's pixel grid and at its bit depth, and its tissue mask."""
        check_pixel_size(slide.name, slide.mpp, self.facts.mpp)
        slide, survey = survey_for_model(slide, self.facts)
        on_grid = at_pixel_size(slide, self.facts.mpp)
        return on_grid, survey.tissue.resized(slide.shape, on_grid.shape)

    def stain(self, on_grid: Slide, mask: TissueMask, scale: ScaleChannels | None = None) -> StainedSlide:
        """The lazy stain of what :meth:`locate_tissue` gave; ``scale`` replaces the model's or the slide's own."""
        if scale is None and self.facts.scaling == "slide":
            scale = tissue_moments(on_grid, mask).scaling()
        scale = scale or ScaleChannels(self.facts.mean, self.facts.std)
        return StainedSlide(on_grid, mask, scale, self.frozen, self.facts.background, self.inferer)

    def calibrate(self, train: Sequence[Scan], val: Sequence[Scan] = (), patients: Sequence[str] = ()) -> StainFacts:
        """This model's facts with a trust calibration, which needs no real stain.

        Args:
            train: what the model learned from, which defines familiar tissue.
            val: sound slides that it did not learn from, which set the cells' limits; without any, ``train`` does.
            patients: of the slides of both lists, so that the limits allow for a new patient.
        """
        seen, unseen = ([self.stain(*scan) for scan in scans] for scans in (train, val))
        return replace(self.facts, **calibrate_stain(seen, unseen, patients, self.facts.scaling == "slide"))

    @cached_property
    def calibration(self) -> TrustCalibration | None:
        """What the trust map scores cells by; None for a model without one."""
        return read_stored(TrustCalibration.from_data, self.facts.trust, self.input_channels, "trust calibration")

    @cached_property
    def quality(self) -> Quality | None:
        """How good the model was measured to be; None if it never was."""
        return read_stored(Quality.from_data, self.facts.quality, self.input_channels, "measured quality")

    @property
    def input_channels(self) -> int:
        return len(self.facts.channel_names)

    def refuse_failed(self) -> None:
        """Refuse a model that its training judged collapsed or inverted."""
        if self.facts.failure:
            raise InputError(
                f"the model's training failed: its stain is {self.facts.failure}, so it stains no slide; "
                "see report/report.html in its folder, and train again."
            )

    def assess(
        self,
        slide: Source | np.ndarray | torch.Tensor,
        mpp: float | None = None,
        channels: Channels = None,
        scale: ScaleChannels | None = None,
        min_quality: float = MIN_QUALITY,
    ) -> TrustMap:
        """The trust map and the verdict of a slide or a (channels, rows, columns) array, without staining all of it."""
        source = as_slide(slide) if isinstance(slide, np.ndarray | torch.Tensor) else slide
        with self.open(source, mpp, channels) as opened:
            stained = self.stain(*self.locate_tissue(opened), scale)
            return self.trust_of(stained, opened.shape, checked=self._check(stained, min_quality))

    def _check(self, stained: StainedSlide, level: float = MIN_QUALITY) -> tuple[str, Promise]:
        cause, expected = check_slide(stained, self.input_fit, self.quality, self.facts.scaling == "slide")
        return cause, Promise(self.quality, expected, level, self.facts.bundle == "ecut")

    def trust_of(
        self,
        stained: StainedSlide,
        shape: Sequence[int],
        checkpoint: ResumeFile | None = None,
        progress: bool = False,
        checked: tuple[str, Promise] | None = None,
    ) -> TrustMap:
        """The trust map of what :meth:`stain` gave, for an input file of that shape."""
        if self.calibration is None:
            raise InputError(f"{stained.name}: the model has no trust calibration to judge it by; train it again.")
        mask = stained.mask
        if self.facts.input_background != "bright":
            mask = replace(mask, cells=ndimage.binary_fill_holes(mask.cells))  # A hole may be burnt-out tissue.
        trust = map_trust(stained, mask, self.calibration, shape, checkpoint, progress, self.quality)
        trust.cause, trust.promise = checked or self._check(stained)
        return trust

    def export_graph(self, scale: int | None = None) -> Graph:
        facts = self.facts
        image: dict[str, Any] = {"channels": facts.channel_names, "stored_dtype": facts.dtype, "scaling": SCALING}
        if facts.scaling == "fixed":
            image |= {"mean": facts.mean, "std": facts.std}
        else:
            image["scaling"] += ", with the mean and std of each slide's own tissue"
        image |= {"chosen_channels": facts.chosen_channels} if facts.chosen_channels else {}
        image |= {"flat_field": True} if facts.flat_field else {}
        output = {"channels": RGB, "meaning": "a synthetic stain; clip it to [0, 1]", "background": facts.background}
        return image_graph(self._behind_preparation(plain_copy(self.network)), image, output, synthetic=True)

    def _behind_preparation(self, network: nn.Module) -> nn.Module:
        """``network`` with whatever this method does to its scaled input first."""
        return network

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
        return read_region(stained, shape, location, size)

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
        trust: bool = True,
        join_study: bool = False,
        regions: Path | str | None = None,
        min_quality: float = MIN_QUALITY,
    ) -> Path:
        """Stain a whole slide into a file, with its trust map beside it, and return the stain's path.

        An interrupted pyramid resumes, and a file made earlier from the same input, model and options is kept.

        Args:
            slide: a path, one path per channel, or an open slide.
            output: ends in ``.ome.tif``, ``.ome.zarr`` or ``.dcm`` for a pyramid, or ``.png`` for a small image.
            compression: of a pyramid: ``jpeg`` or ``deflate`` (lossless).
            overwrite: replace an earlier result.
            progress: show a bar.
            scale: the intensity scaling, in place of the model's or the slide's own.
            trust: write ``NAME.trust.json``, ``.geojson`` and ``.png``, if the model has a calibration.
            join_study: a DICOM result joins the patient and study of its DICOM input.
            regions: QuPath GeoJSON. Only its areas are processed; the rest is left blank.
            min_quality: the expected recall and precision that ``ok`` needs. Another one only rewrites the map.
        """
        self.refuse_failed()
        output = Path(output)
        files, trust = TrustFiles.beside(output), trust and self.calibration is not None
        with self.open(slide, mpp, channels) as opened:
            job, shape = self._job(opened, channels, scale, regions), at_pixel_size(opened, self.facts.mpp).shape
            about = self.provenance(_TITLE) | {"origin": opened.origin}
            study, joined = (study_to_join(opened, output), ["joined"]) if join_study else (None, [])
            provenance = about | ({"fingerprint": digest_values(job, compression, *joined)} if job else {})
            refuse_inputs(files, opened.files)
            new_level = files.made_by(job) and stored_value(files.summary, "min_quality") != min_quality
            with (
                image_result(output, opened, shape, provenance.get("fingerprint"), overwrite) as stain,
                Result(files if trust else (), job, overwrite or new_level) as trust_map,
            ):
                if stain.finished and trust_map.finished:
                    return output
                on_grid, mask = self.locate_tissue(opened)
                stained = self.stain(on_grid, within_regions(mask, regions, opened, on_grid.shape), scale)
                checkpoint = ResumeFile(files.summary.with_suffix(""), job)
                checked = self._check(stained, min_quality) if trust or self.facts.quality else ("", Promise())
                saving = stained.saving(output, compression, provenance | checked[1].metadata(), progress, study)
                with nullcontext() if stain.finished else saving as finish:
                    if trust:
                        files.write(self.trust_of(stained, opened.shape, checkpoint, progress, checked), about, job)
                    if finish:
                        finish()
                stage(None, checkpoint.path)
                if not trust and not files.made_by(job):
                    files.remove()  # An earlier stain's map must not vouch for this one.
        return output

    def _job(
        self, opened: Slide, channels: Channels, scale: ScaleChannels | None, regions: Path | str | None
    ) -> str | None:
        """Identifies all that decides the pixels of a stain and its trust map; None for a slide without files."""
        if not opened.files:
            return None
        options = opened.mpp, channels, scale and [scale.mean.tolist(), scale.std.tolist()]
        measured = filter(None, [self.facts.quality, self.facts.input_fit])
        return digest_values(opened.digest(), self.id, options, *regions_digest(regions), *measured)
