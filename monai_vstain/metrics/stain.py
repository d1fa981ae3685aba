"""The scores of one virtually stained field."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch
from monai.metrics import PSNRMetric
from scipy import ndimage
from skimage.color import deltaE_ciede2000, rgb2lab
from skimage.metrics import structural_similarity

from monai_vstain.metrics.sharpness import SharpnessMetric
from monai_vstain.registration import apply_flow, estimate_flow

_MAX_PSNR = 60.0


def pixel_scores(virtual: np.ndarray, real: np.ndarray) -> dict[str, float]:
    """PSNR, SSIM and sharpness of two (3, H, W) float32 images in [0, 1], as they lie."""
    batch = torch.from_numpy(virtual)[None], torch.from_numpy(real)[None]
    # The same value as MONAI's SSIMMetric, whose window is not separable and takes several times as long on a CPU.
    ssim = structural_similarity(
        virtual, real, data_range=1, channel_axis=0, gaussian_weights=True, use_sample_covariance=False
    )
    return {
        "psnr": min(float(torch.as_tensor(PSNRMetric(max_val=1.0)(*batch))), _MAX_PSNR),
        "ssim": float(ssim),
        "sharpness": float(torch.as_tensor(SharpnessMetric()(*batch))),
    }


def _drift(flow: np.ndarray) -> float:
    return float(np.hypot(*flow.mean(axis=(1, 2))))


def compare_stains(
    virtual: np.ndarray, real: np.ndarray, residual_drift: bool = True
) -> tuple[dict[str, float], np.ndarray]:
    """:func:`score_stain`, and the real stain as aligned."""
    flow = estimate_flow(virtual, real)
    moved = apply_flow(real, flow).clip(0, 1)
    before, after = pixel_scores(virtual, real) | {"drift_px": _drift(flow)}, pixel_scores(virtual, moved)
    if residual_drift:
        after["drift_px"] = _drift(estimate_flow(virtual, moved))
    return before | {f"{name}_aligned": value for name, value in after.items()}, moved


def score_stain(virtual: np.ndarray, real: np.ndarray, residual_drift: bool = True) -> dict[str, float]:
    """PSNR, SSIM, sharpness and drift, as the images lie and (``*_aligned``) after block matching moves ``real``.

    Drift is the length of the mean displacement between the two, in pixels. PSNR's peak is 1, and it is capped at
    60 dB, beyond what 8 bits resolve.

    Args:
        virtual: (3, H, W) float32 in [0, 1].
        real: the same.
        residual_drift: match a second time, for the drift that is left after aligning.
    """
    return compare_stains(virtual, real, residual_drift)[0]


def detail_correlation(virtual: np.ndarray, aligned: np.ndarray) -> float:
    """Pearson's correlation of two (3, H, W) images' grey detail at the scale of cells; NaN if either is flat."""
    a, b = (
        ndimage.gaussian_filter(grey, 2) - ndimage.uniform_filter(grey, 41)
        for grey in (virtual.mean(0), aligned.mean(0))
    )
    spread = float(a.std() * b.std())
    return float(((a - a.mean()) * b).mean()) / spread if spread > 1e-10 else math.nan


def paper_scores(virtual: np.ndarray, aligned: np.ndarray) -> dict[str, float]:
    """Two aligned (3, H, W) stains in [0, 1] by RegiStain's own formulas, and their colour difference.

    ``psnr_paper`` takes the real stain's maximum as its peak. ``ssim_paper`` takes the whole field as one window,
    which scores higher than the usual local form. ``delta_e`` is the mean CIEDE2000 over every fourth pixel.
    """
    error = max(float(np.square(virtual - aligned).mean(dtype=np.float64)), 10 ** (-_MAX_PSNR / 10))
    a, b = virtual.mean(dtype=np.float64), aligned.mean(dtype=np.float64)
    (var_a, covariance), (_, var_b) = np.cov(virtual.ravel(), aligned.ravel(), ddof=0)
    colours = (rgb2lab(image[:, ::2, ::2].transpose(1, 2, 0)) for image in (virtual, aligned))
    return {
        "psnr_paper": 10 * math.log10(max(float(aligned.max()), 1e-3) ** 2 / error),
        "ssim_paper": float(
            (2 * a * b + 1e-4) * (2 * covariance + 9e-4) / (a * a + b * b + 1e-4) / (var_a + var_b + 9e-4)
        ),
        "delta_e": float(deltaE_ciede2000(*colours).mean()),
    }


def selection_score(scores: Mapping[str, float]) -> float:
    """One number to choose a model by: aligned PSNR, less penalties for blur or noise and for drift.

    PSNR alone would choose the blurriest model, and aligned PSNR would not mind one that shifts the tissue.
    Sharpness from 0.8 to 1.25 is free; each factor of e beyond costs 4 dB, and each pixel of drift 0.2 dB.
    """
    sharpness = scores["sharpness"] if math.isfinite(scores["sharpness"]) else 1.0
    excess = max(abs(math.log(max(sharpness, 1e-3))) - math.log(1.25), 0)
    return scores["psnr_aligned"] - 4 * excess - 0.2 * scores["drift_px"]
