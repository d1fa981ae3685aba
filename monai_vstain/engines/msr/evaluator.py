"""Scoring enlarged scans against the real high-magnification ones.

- ``psnr_x2`` to ``ssim_x8``: over RGB, in 8 bits, borders included, on fields of up to 256 input pixels.
- ``sharpness``, ``nuclei_*``: as for a stain, at the largest scale.
- ``tint``, ``input_error``: the output reduced again, against the input, in grey levels: the largest mean difference of
  a channel, and the root mean square.
- ``bytes_input``, ``bytes_real``: the two as JPEG of quality 90.
- ``baseline_*`` are bicubic's, and ``baseline_bilinear_*`` bilinear's. ``tests`` in ``metrics.json`` pairs each score
  with both.

Rows without an ``input`` get one by ``--degradation``, here ``bicubic`` by default.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from monai_vstain.analysis import NucleiAgreement, glass_colour
from monai_vstain.data import HeldOutRows, check_each
from monai_vstain.data.msr import ScanPair, as_tensor, find_stained_tissue, input_and_targets, open_scan_pair
from monai_vstain.engines.field_evaluator import FieldEvaluator
from monai_vstain.engines.fields import Field, list_fields
from monai_vstain.engines.msr.report import write_msr_report
from monai_vstain.engines.registain.checks import NucleiCheck
from monai_vstain.metrics import pixel_scores, selection_score
from monai_vstain.models import MsrModel
from monai_vstain.networks import SCALES, halvings
from monai_vstain.reports import FieldPictures, ScoredField, mean_scores, to_picture, with_notes
from monai_vstain.slides import ArraySlide
from monai_vstain.transforms import unit_range
from monai_vstain.transforms.degradation import RandScanDegradation, as_jpeg, to_8_bits

_BASELINES = {"baseline_": "bicubic", "baseline_bilinear_": "bilinear"}
_JPEG_QUALITY = 90


def scan_fields(
    scans: Sequence[ScanPair], field_size: int = 256, max_megapixels: float | None = None
) -> list[Field[ScanPair]]:
    """Fields of at most ``field_size`` input pixels a side; an even subset above ``max_megapixels`` of input."""
    return list_fields(scans, [None] * len(scans), field_size, max_megapixels)


def held_out_scans(
    held_out: HeldOutRows, model: MsrModel, mpp: float | None = None, channels: Sequence[int | str] | None = None
) -> list[ScanPair]:
    """Those rows, on the model's grid. All bad rows are listed."""
    return check_each(held_out.rows, lambda row: open_scan_pair(row, model.facts.mpp, mpp, channels))


class MsrEvaluator(FieldEvaluator):
    """Enlarges each field as an image of its own, and scores it at every scale that its scan shows.

    Args:
        fields: from :func:`scan_fields`.
        model: what to score. Validation sets it before each run.
        degradation: simulates the input of rows without a real one; by default bicubic halvings do.
        baselines: also score bicubic and bilinear enlargement, the colours, and the bytes that each size takes.
        counter: finds nuclei at the largest scale, as for ``NucleiCheck``; None for no such check.
        device: where that runs.
        pictures: this many fields, those of lowest PSNR, keep their pictures.
        val_handlers: MONAI handlers.
    """

    def __init__(
        self,
        fields: Sequence[Field[ScanPair]],
        model: MsrModel | None = None,
        degradation: RandScanDegradation | None = None,
        baselines: bool = True,
        counter: Path | str | None = None,
        device: str | None = None,
        pictures: int = 12,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(fields, model, pictures, val_handlers)
        self.degradation, self.baselines = degradation, baselines
        enlarged = [field._replace(pair=replace(field.pair, input=field.pair.target)) for field in fields]
        self.nuclei = None if counter is None else NucleiCheck(enlarged, counter, device)

    def _read(self, position: int) -> tuple[torch.Tensor, dict[int, np.ndarray]]:
        """A field's input, and the truth by scale."""
        scan, _, location, size = self.fields[position]
        high = as_tensor(scan.target.read(*(np.multiply([location, size], scan.scale).tolist())))
        if self.degradation is not None:
            self.degradation.set_random_state(position)
        low, targets = input_and_targets(high, scan.scale, self.degradation)
        low = as_tensor(scan.input.read(location, size)) if scan.real else low
        scan.close()
        truth = zip(SCALES, targets, strict=False)
        return to_8_bits(low), {scale: to_8_bits(t).numpy() for scale, t in truth if scale in self.model.facts.scales}

    def score(self, position: int) -> ScoredField:
        scan, _, location, size = self.fields[position]
        low, truth = self._read(position)
        slide = ArraySlide(to_picture(low.numpy()).transpose(2, 0, 1), name=scan.target.name)
        mask, scores, largest = find_stained_tissue(slide), dict[str, float](), dict[str, np.ndarray]()
        for scale, real in truth.items():
            largest = {"": unit_range(self.model.enlarge(slide, mask, scale).read())}
            for prefix, mode in _BASELINES.items() if self.baselines else ():
                largest[prefix] = to_8_bits(F.interpolate(low[None], scale_factor=scale, mode=mode))[0].numpy()
            for prefix, image in largest.items():
                found = pixel_scores(image, real)
                scores |= {f"{prefix}{name}_x{scale}": found[name] for name in ("psnr", "ssim")}
                scores[f"{prefix}sharpness"] = found["sharpness"]
        if self.baselines:
            for prefix, image in largest.items():
                error = (halvings(torch.from_numpy(image)[None], scale)[0][0] - low) * 255
                scores[f"{prefix}tint"] = float(error.mean(dim=(1, 2)).abs().max())
                scores[f"{prefix}input_error"] = float(error.square().mean().sqrt())
            for name, image in (("input", low.numpy()), ("real", real)):
                scores[f"bytes_{name}"] = as_jpeg(to_picture(image), _JPEG_QUALITY).getbuffer().nbytes
        if self.nuclei:
            scores |= self._count(self.nuclei, largest, real, scan.input.mean_mpp and scan.input.mean_mpp / scale)
        coarse = largest.get("baseline_", low.numpy().repeat(scale, 1).repeat(scale, 2))
        pictures = FieldPictures.of(*map(to_picture, (coarse, largest[""], real)))
        return ScoredField(position, scan.row, scan.stored_box(location, size), scores, scores["psnr_x2"], pictures)

    @staticmethod
    def _count(
        check: NucleiCheck, images: Mapping[str, np.ndarray], real: np.ndarray, mpp: float | None
    ) -> dict[str, float]:
        white, scores = glass_colour(real[:, ::2, ::2]).tolist(), dict[str, float]()
        labels = check.find(real, mpp, white)
        for prefix in [prefix for prefix in ("", "baseline_") if prefix in images]:
            agreement = NucleiAgreement.of(check.find(images[prefix], mpp, white), labels)
            scores |= {prefix + name: value for name, value in agreement.scores(mpp if check.in_um else None).items()}
        return scores

    def summarise(self) -> dict[str, float]:
        """A model is chosen by its mean PSNR, less a penalty for blur if it learns more than the pixels' mean."""
        means = mean_scores(self.scored)
        psnr = float(np.mean([value for name, value in means.items() if name.startswith("psnr_x")]))
        sharpness = means["sharpness"] if len(self.model.facts.losses) > 1 else math.nan
        return means | {"score": selection_score({"psnr_aligned": psnr, "sharpness": sharpness, "drift_px": 0})}

    def write_report(self, folder: Path, about: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        simulated = sum(not field.pair.real for field in self.fields)
        how = "bicubic halvings" if self.degradation is None else "blur, noise and JPEG"
        note = f"The input of {simulated} of the fields is simulated from the image, by {how}." * bool(simulated)
        about = with_notes(about, note) | {"checks": [self.nuclei.description] if self.nuclei else []}
        return write_msr_report(folder, self.scored, about, **options)
