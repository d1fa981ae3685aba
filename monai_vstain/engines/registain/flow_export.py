"""Saving how each real stain moves onto its virtual one.

With ``--save_flow``, field N of ``metrics.csv`` gets ``N.flow.nii.gz`` in ``flow/``: (x, y) in pixels at unit spacing,
such that ``warped(p) = real(p + field(p))``, as ITK's ``WarpImageFilter`` takes it. ``N.real.png``, ``N.warped.png``
and the arrows of ``N.flow.png`` lie beside it.
"""

from __future__ import annotations

import gzip
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from monai_vstain.engines.registain.evaluator import StainedField
from monai_vstain.models import load_registration, locate_model, read_facts
from monai_vstain.networks import FlowWarp
from monai_vstain.registration import estimate_flow
from monai_vstain.reports import flow_picture, in_hues
from monai_vstain.slides import write_png
from monai_vstain.utils import write_atomically


def flow_as_nifti(flow: np.ndarray) -> bytes:
    """A (2, H, W) flow as a gzipped NIfTI vector image that ITK reads as a displacement field, in pixels.

    ITK flips the first two axes of a NIfTI's frame, so the affine flips them back. It leaves the components of the
    ``vector`` intent as they are, unlike those of ``displacement vector``.
    """
    import nibabel

    image = nibabel.Nifti1Image(flow[::-1].T[:, :, None, None].astype(np.float32), np.diag([-1.0, -1.0, 1.0, 1.0]))
    image.header.set_intent("vector")
    return gzip.compress(image.to_bytes(), 1, mtime=0)


class FlowExport:
    """Writes ``N.flow.nii.gz``, ``N.flow.png``, ``N.real.png`` and ``N.warped.png`` for field N of ``metrics.csv``.

    Args:
        model: the run's folder. The flow is its trained registration network's; block matching's if it has none.
        folder: for the files.
    """

    def __init__(self, model: Path | str, folder: Path | str) -> None:
        self.register, self.folder = cache(partial(load_registration, model)), Path(folder)
        trained = getattr(read_facts(locate_model(model)), "registration", None)
        source = "the trained registration network" if trained else "block matching, as the model has no R"
        self.description = f"The displacement fields in {self.folder.name}/ are from {source}; no score uses them."

    @torch.no_grad()
    def __call__(self, field: StainedField) -> None:
        real, virtual = (torch.from_numpy(image)[None] for image in (field.real, field.virtual))
        flow = (
            register(real, virtual)
            if (register := self.register(field.scored.target))
            else torch.from_numpy(estimate_flow(field.virtual, field.real))[None]
        )
        stem, warped = self.folder / str(field.scored.position + 1), FlowWarp()(real, flow)[0].numpy()
        write_atomically(stem.with_suffix(".flow.nii.gz"), flow_as_nifti(flow[0].numpy()))
        write_png(stem.with_suffix(".flow.png"), flow_picture(in_hues(field.real), flow[0].numpy()))
        write_png(stem.with_suffix(".real.png"), in_hues(field.real))
        write_png(stem.with_suffix(".warped.png"), in_hues(warped))
