"""A trained staining model, for arrays, regions and whole slides."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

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
from monai_vstain.models.graph import SCALING, Graph, image_graph, plain_copy
from monai_vstain.models.input_check import read_stored
from monai_vstain.models.outputs import image_result, read_region, study_to_join
from monai_vstain.models.stain_trust import calibrate_stain, check_slide
from monai_vstain.models.stained import StainedSlide
from monai_vstain.models.trust_pass import TrustPass
from monai_vstain.networks import ColourMap
from monai_vstain.slides import Slide, Source, TissueMask, at_pixel_size, match_channels, open_slide, require_flat_field
from monai_vstain.slides.survey.levels import unpadded
from monai_vstain.slides.views import check_pixel_size
from monai_vstain.transforms import ScaleChannels, Target, tissue_moments
from monai_vstain.transforms.targets import choose_targets
from monai_vstain.utils import InputError, Result, ResumeFile, digest_values, refuse_inputs, stage, stored_value

_TITLE = "Synthetic virtual stain"

Scan = tuple[Slide, TissueMask, ScaleChannels | None]
"""The arguments of :meth:`StainModel.stain`."""


class _Due(NamedTuple):
    """What is left to write of one target of a slide. ``path`` is None where its stain is finished."""

    target: Target
    path: Path | None
    trust: TrustFiles
    job: str | None
    provenance: dict[str, str]


class StainModel(TrainedModel, bundle="registain"):
    """Turns label-free images into a virtual stain. Get one from :func:`monai_vstain.load_model`.

    Every method takes ``mpp``, the input's pixel size in µm where its file has none or a wrong one, and
    ``channels``, which picks and orders the input's channels by name or index from 0.
    """

    facts: StainFacts

    @cached_property
    def targets(self) -> list[Target]:
        """The stains that it makes."""
        return self.facts.list_targets()

    @property
    def target(self) -> Target:
        """The stain that it makes, for a use that takes only one."""
        if len(self.targets) > 1:
            names = ", ".join(target.name for target in self.targets)
            raise InputError(
                f"the model makes several stains ({names}); choose one by --targets, or by its only(NAME)."
            )
        return self.targets[0]

    def require_one_stain(self, use: str) -> None:
        """Refuse a model of fluorescence or of several targets, for a ``use`` that takes one brightfield stain."""
        if len(self.targets) > 1 or not self.targets[0].rgb:
            what = "several stains" if len(self.targets) > 1 else "fluorescence"
            raise InputError(f"{use}: needs a model of one brightfield stain, and this one makes {what}; give another.")

    def only(self, *names: str) -> Self:
        """This model, for only these of its targets. It shares the network."""
        chosen = copy(self)
        chosen.targets, chosen._recent = choose_targets(self.targets, names, "the model"), (None, None)
        return chosen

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
        # A white margin would be stained as bright tissue. A white hole stays, for the trust map to flag as burnt out.
        on_grid = at_pixel_size(unpadded(slide, survey, keep_holes=True), self.facts.mpp)
        return on_grid, survey.tissue.resized(slide.shape, on_grid.shape)

    def stain(self, on_grid: Slide, mask: TissueMask, scale: ScaleChannels | None = None) -> StainedSlide:
        """The lazy stain of what :meth:`locate_tissue` gave; ``scale`` replaces the model's or the slide's own.

        It shows the first target, and its ``of`` gives the others.
        """
        if scale is None and self.facts.scaling == "slide":
            scale = tissue_moments(on_grid, mask).scaling()
        scale = scale or ScaleChannels(self.facts.mean, self.facts.std)
        return StainedSlide(on_grid, mask, scale, self.frozen, self.targets[0], self.inferer)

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

    @property
    def quality(self) -> Quality | None:
        """How good the model's stain was measured to be; None if it never was."""
        return self.quality_of(self.target)

    def stored_quality(self, target: Target) -> dict[str, Any] | None:
        """One target's quality, as ``model.json`` holds it."""
        stored = self.facts.quality
        return stored and stored.get("targets", {}).get(target.name) if target.name else stored

    def quality_of(self, target: Target) -> Quality | None:
        """:attr:`quality`, for one of several targets."""
        return read_stored(Quality.from_data, self.stored_quality(target), self.input_channels, "measured quality")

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
            stained = self.stain(*self.locate_tissue(opened), scale).of(self.target)
            return self.trust_of(stained, opened.shape, min_quality=min_quality)

    def _check(self, stained: StainedSlide, level: float = MIN_QUALITY) -> tuple[str, Promise]:
        quality = self.quality_of(stained.target)
        cause, expected = check_slide(stained, self.input_fit, quality, self.facts.scaling == "slide")
        return cause, Promise(quality, expected, level, self.facts.bundle == "ecut")

    def _trust_pass(self, stained: StainedSlide, shape: Sequence[int], resume: ResumeFile | None = None) -> TrustPass:
        if self.calibration is None:
            raise InputError(f"{stained.name}: the model has no trust calibration to judge it by; train it again.")
        mask = stained.mask
        if self.facts.input_background != "bright":
            mask = replace(mask, cells=ndimage.binary_fill_holes(mask.cells))  # A hole may be burnt-out tissue.
        return TrustPass(stained, mask, self.calibration, shape, resume, self.quality_of(stained.target))

    def trust_of(
        self, stained: StainedSlide, shape: Sequence[int], progress: bool = False, min_quality: float = MIN_QUALITY
    ) -> TrustMap:
        """The trust map of what :meth:`stain` gave, for an input file of that shape."""
        trust = self._trust_pass(stained, shape).finish(progress)
        trust.cause, trust.promise = self._check(stained, min_quality)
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
        names = [
            f"{t.name} {label}" if t.name not in ("", label) else label
            for t in facts.list_targets()
            for label in t.labels
        ]
        output = {"channels": names, "meaning": "a synthetic stain; clip it to [0, 1]", "background": facts.background}
        if facts.targets:
            meaning = "synthetic stains; clip them to [0, 1]. A target's value is then black + pred * (white - black)"
            output = {"channels": names, "meaning": meaning, "targets": facts.targets}
        return image_graph(self._behind_preparation(plain_copy(self.network)), image, output, synthetic=True)

    def _behind_preparation(self, network: nn.Module) -> nn.Module:
        """``network`` with whatever this method does to its scaled input first."""
        return network

    def predict(
        self, array: np.ndarray | torch.Tensor, mpp: float | None = None, channels: Channels = None
    ) -> np.ndarray:
        """Stain (channels, rows, columns) values as the scanner stored them.

        Returns (3, rows, columns) uint8, or for fluorescence the target's channels and type.
        """
        return self.stain(*self.locate_tissue(self.open(as_slide(array), mpp, channels))).of(self.target).read()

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
            As :meth:`predict` does, on the model's pixel grid; white beyond the slide, or black for fluorescence.
        """

        def prepare() -> tuple[tuple[int, int], StainedSlide]:
            opened = self.open(slide, mpp, channels)
            return opened.shape, self.stain(*self.locate_tissue(opened)).of(self.target)

        shape, stained = self._remembered(slide, mpp, channels, prepare)
        return read_region(stained, shape, location, size)

    def outputs(self, output: Path) -> dict[Path, Target]:
        """Where :meth:`predict_slide` writes each target: at ``output``, or for several at ``X.NAME.stained.ext``."""
        if len(self.targets) == 1:
            return {output: self.target}
        first = re.escape(self.targets[0].name)
        stem, ending = re.findall(rf"(?is)(.*?)(?:\.{first})?((?:\.stained)?(?:\.ome)?(?:\.[^.]*)?)$", output.name)[0]
        return {output.with_name(f"{stem}.{target.name}{ending}"): target for target in self.targets}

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
        Several targets go to their :meth:`outputs` in one pass, and the first is returned.

        Args:
            slide: a path, one path per channel, or an open slide.
            output: ends in ``.ome.tif``, ``.ome.zarr`` or ``.dcm`` for a pyramid, or ``.png`` for a small image.
            compression: of a pyramid: ``jpeg`` or ``deflate`` (lossless). Fluorescence is always lossless.
            overwrite: replace an earlier result.
            progress: show a bar.
            scale: the intensity scaling, in place of the model's or the slide's own.
            trust: write ``NAME.trust.json``, ``.geojson`` and ``.png``, if the model has a calibration.
            join_study: a DICOM result joins the patient and study of its DICOM input.
            regions: QuPath GeoJSON. Only its areas are processed; the rest is left blank.
            min_quality: the expected recall and precision that ``ok`` needs. Another one only rewrites the map.
        """
        self.refuse_failed()
        outputs, trust = self.outputs(Path(output)), trust and self.calibration is not None
        with self.open(slide, mpp, channels) as opened, ExitStack() as held:
            about, shape = (
                self.provenance(_TITLE) | {"origin": opened.origin},
                at_pixel_size(opened, self.facts.mpp).shape,
            )
            study, joined = (study_to_join(opened, Path(output)), ["joined"]) if join_study else (None, [])
            due = []
            for path, target in outputs.items():
                if path.suffix.lower() == ".png" and not target.rgb:
                    raise InputError(f"{path}: a PNG cannot hold fluorescence channels; write .ome.tif.")
                job, files = self._job(opened, channels, scale, regions, target), TrustFiles.beside(path)
                fingerprint = job and digest_values(job, compression, *joined)
                refuse_inputs(files, opened.files)
                new_level = files.made_by(job) and stored_value(files.summary, "min_quality") != min_quality
                stain = held.enter_context(image_result(path, opened, shape, fingerprint, overwrite))
                trust_map = held.enter_context(Result(files if trust else (), job, overwrite or new_level))
                if not (stain.finished and trust_map.finished):
                    provenance = about | ({"fingerprint": fingerprint} if fingerprint else {})
                    due.append(_Due(target, None if stain.finished else path, files, job, provenance))
            if due:
                on_grid, mask = self.locate_tissue(opened)
                stained = self.stain(on_grid, within_regions(mask, regions, opened, on_grid.shape), scale)
                due.sort(key=lambda one: not one.target.may_be_he)
                self._write(stained, due, opened.shape if trust else None, min_quality, compression, progress, study)
        return next(iter(outputs))

    def _write(
        self,
        stained: StainedSlide,
        due: Sequence[_Due],
        input_shape: Sequence[int] | None,
        level: float,
        compression: str,
        progress: bool,
        study: Path | None,
    ) -> None:
        """The stains in one pass, and with an ``input_shape`` their trust maps, which share their flags."""
        checkpoint, first = ResumeFile(due[0].trust.summary.with_suffix(""), due[0].job), stained.of(due[0].target)
        mapping = self._trust_pass(copy(first), input_shape, checkpoint) if input_shape else None
        stained.watch = mapping.watch if mapping else None  # With the copy, this makes no cycle that holds pixels.
        checks = [
            self._check(stained.of(one.target), level) if input_shape or self.facts.quality else ("", Promise())
            for one in due
        ]
        files = {
            one.path: (one.target, one.provenance | promise.metadata(cause))
            for one, (cause, promise) in zip(due, checks, strict=True)
            if one.path
        }
        with stained.saving(files, compression, progress, study) as finish:
            if mapping:
                mapped = mapping.finish(progress)
                for one, checked in zip(due, checks, strict=True):
                    mapped.cause, mapped.promise = checked
                    if one.path:
                        files[one.path][1].update(mapped.promise.metadata(mapped.input_reason))
                    about = {key: text for key, text in one.provenance.items() if key != "fingerprint"}
                    one.trust.write(mapped, about, one.job)
                    mapped.missing[:] = False  # Only H&E, which comes first, has nuclei that were counted.
            finish()
        stage(None, checkpoint.path)
        for one in due:
            if not input_shape and not one.trust.made_by(one.job):
                one.trust.remove()  # An earlier stain's map must not vouch for this one.

    def _job(
        self, opened: Slide, channels: Channels, scale: ScaleChannels | None, regions: Path | str | None, target: Target
    ) -> str | None:
        """Identifies all that decides the pixels of a stain and its trust map; None for a slide without files."""
        if not opened.files:
            return None
        options = opened.mpp, channels, scale and [scale.mean.tolist(), scale.std.tolist()]
        measured = filter(None, [self.stored_quality(target), self.facts.input_fit, target.name])
        return digest_values(opened.digest(), self.id, options, *regions_digest(regions), *measured)
