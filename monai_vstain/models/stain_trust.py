"""Calibrating a staining model's trust check, and applying it to a slide as a whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from monai_vstain.analysis.trust.calibration import SPOT_STEP, TrustCalibration
from monai_vstain.analysis.trust.fit import Finding, InputFit
from monai_vstain.analysis.trust.quality import Expectation, Quality, stain_features
from monai_vstain.analysis.trust.signals import CELL_PX, SPOT_PX, CellSignals, measure_cells
from monai_vstain.analysis.trust.trials import FaultTrials, Network, Sample
from monai_vstain.inferers import Window
from monai_vstain.models.input_check import Input, spread_over, training_samples
from monai_vstain.models.stained import StainedSlide
from monai_vstain.models.trust_pass import sample_cells

_CELL_MEGAPIXELS, _CELL_SLIDES = 6, 96
_USUAL_SIDE_PX, _STAINED_PX, _WHOLE_UP_TO_PX = 512, 256, 1024
_CUT_OFF = "Its tissue ends where the file holds no data, as with missing chunks after a broken copy; copy it again."


def as_input(stained: StainedSlide, group: str = "") -> Input:
    return Input(stained.source, stained.mask, stained.scale, group)


def on_cpu(stained: StainedSlide) -> Network:
    """The slide's network, for small batches in memory."""
    device = next(stained.network.parameters()).device

    @torch.inference_mode()
    def run(images: torch.Tensor) -> torch.Tensor:
        output = stained.network(images.to(device).contiguous(memory_format=torch.channels_last))
        return output.float().clamp(0, 1).contiguous().cpu()

    return run


def _flat_cells(images: torch.Tensor) -> CellSignals:
    """Of (fields, C, H, W), laid one below the other."""
    joined = torch.cat(list(images), dim=1)
    cells = measure_cells(joined, np.ones(np.floor_divide(joined.shape[1:], SPOT_PX)), 0.0, CELL_PX, SPOT_STEP)
    return CellSignals(*(signal.reshape(-1, *signal.shape[2:]) for signal in cells))


def calibrate_stain(
    train: Sequence[StainedSlide], val: Sequence[StainedSlide], groups: Sequence[str], own_scale: bool
) -> dict[str, Any]:
    """The facts ``trust`` and ``input_fit``, from sound slides and the patients of both lists; None without tissue."""

    def cells(slides: Sequence[StainedSlide]) -> CellSignals | None:
        chosen = spread_over(slides, _CELL_SLIDES)
        return sample_cells(chosen, _CELL_MEGAPIXELS / max(len(chosen), 1))

    slides = [*train, *val]
    samples = training_samples([as_input(*each) for each in zip(slides, groups or [""] * len(slides), strict=True)])
    if not samples or (seen := cells(train)) is None:
        return {"trust": None, "input_fit": None}
    trials = FaultTrials(samples, on_cpu(slides[0]), own_scale)
    drifted = [_flat_cells(trials.images(trial)) for trial in trials.results if trial.passes]
    return {
        "trust": TrustCalibration.fit(seen, cells(val) or seen, drifted).as_data(),
        "input_fit": InputFit.calibrate(samples, trials.results).as_data(),
    }


def _stained_cells(stained: StainedSlide, samples: Sequence[Sample]) -> np.ndarray:
    """The (cells, features) of stain in these samples, or in all of a small slide, which is so stained only once."""
    if CELL_PX <= min(stained.shape) <= max(stained.shape) <= _WHOLE_UP_TO_PX:
        shares = as_input(stained).tissue(Window(0, 0, *(side - side % CELL_PX for side in stained.shape)))
        parts = [(stained.kept_output().clamp(0, 1).cpu(), (shares > 0) & (shares >= min(0.5, shares.max())))]
    else:
        run, crops = on_cpu(stained), (sample.crop(_STAINED_PX) for sample in samples)
        parts = [(run(crop.scale(crop.pixels)[None])[0], crop.tissue) for crop in crops]
    return np.concatenate([stain_features(stain[stained.target.span], stained.mean_mpp)[at] for stain, at in parts])


def check_slide(
    stained: StainedSlide, fit: InputFit | None, quality: Quality | None, own_scale: bool
) -> tuple[str, Expectation]:
    """What is wrong with a slide as a whole, if anything, and what to expect of its stain. Both go by a sample."""
    samples = as_input(stained).sample(fit.side_px if fit else _USUAL_SIDE_PX) if fit or quality else []
    finding, expected = fit.check(samples, own_scale) if fit and samples else Finding(0), Expectation()
    if quality and samples:
        expected = quality.expect(_stained_cells(stained, samples) if quality.counts else np.empty(0), finding.kept)
    return _CUT_OFF if stained.mask.cut_off.any() else finding.cause or expected.cause, expected
