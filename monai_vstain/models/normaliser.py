"""Normalising the colours of whole slides, on the slide engine."""

from __future__ import annotations

import logging
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from monai_vstain import __version__
from monai_vstain.inferers import SlideInferer
from monai_vstain.models.base import Channels
from monai_vstain.models.outputs import image_result
from monai_vstain.models.stained import StainedSlide
from monai_vstain.slides import Cell, Slide, Source, in_srgb, open_slide, survey_slide, unpadded, white_of
from monai_vstain.transforms import ScaleChannels, StainProfile, check_stain, sample_stain, stain_map
from monai_vstain.utils import InputError, digest_values

logger = logging.getLogger(__name__)


def open_stained(source: Source, mpp: float | None = None, channels: Channels = None) -> Slide:
    """A stained slide at full range, in the colours that a screen shows."""
    return in_srgb(check_stain(open_slide(source, mpp, channels)))


class StainNormaliser:
    """Writes slides in the colours of ``reference``, by ``reinhard``'s or ``macenko``'s method.

    Attributes:
        id: identifies the method and the reference.
    """

    def __init__(self, reference: StainProfile, method: str, device: torch.device | str = "cpu") -> None:
        self.reference, self.method, self.device = reference, method, device
        self.id, self.inferer = digest_values(method, asdict(reference))[:16], SlideInferer(half=False)

    def normalise(self, slide: Slide, profile: StainProfile | None = None) -> StainedSlide:
        """The lazy result for a slide from :func:`open_stained`; ``profile`` is that of the slide it is part of."""
        survey = survey_slide(slide)
        if survey.kind != "brightfield":
            raise InputError(f"{slide.name}: is not a brightfield colour image; give a slide stained with H&E.")
        if (profile := profile or StainProfile.fit([sample_stain(slide, survey)])) is None:
            logger.warning(
                "%s: does not show both haematoxylin and eosin, so its colours stay as they are.", slide.name
            )
        white = survey.white * survey.full_scale / white_of(slide.dtype)
        colours = stain_map(profile, self.reference, white, self.method).to(self.device)
        scanned = replace(survey.tissue, cells=survey.cells != Cell.UNSCANNED, glass=None)
        to_unit, glass = ScaleChannels([0] * 3, [white_of(slide.dtype)] * 3), np.rint(white.clip(0, 1) * 255)
        return StainedSlide(
            unpadded(slide, survey), scanned, to_unit, colours, glass.astype(int).tolist(), self.inferer
        )

    def predict_slide(
        self,
        slide: Source,
        output: Path,
        mpp: float | None = None,
        channels: Channels = None,
        compression: str = "jpeg",
        overwrite: bool = False,
        progress: bool = False,
        profile: StainProfile | None = None,
    ) -> Path:
        """Write the result as a stain's ``predict_slide`` does. A generated slide stays marked as one."""
        with open_stained(slide, mpp, channels) as opened:
            options = self.id, opened.mpp, channels, compression, profile and asdict(profile)
            job = digest_values(opened.digest(), options) if opened.files else None
            about = {"title": "Colour-normalised stain", "software": f"monai-vstain {__version__}"} | opened.provenance
            about |= {"normalised": f"{self.method} {self.id}", "origin": opened.origin, "fingerprint": job or ""}
            with image_result(output, opened, opened.shape, job, overwrite) as result:
                if not result.finished:
                    self.normalise(opened, profile).save(output, compression, about, progress)
        return output
