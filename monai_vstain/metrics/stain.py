"""The scores of one virtually stained field."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch
from monai.metrics import PSNRMetric
from skimage.color import deltaE_ciede2000, hed_from_rgb, rgb2lab

from monai_vstain.metrics.sharpness import SharpnessMetric
from monai_vstain.registration import apply_flow, estimate_flow
from monai_vstain.utils.filters import box_blur, gaussian_blur

_MAX_PSNR = 60.0
_DYE_BLUR_UM, _USUAL_MPP = 0.75, 0.5


def ssim_map(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Without a rim of 5 px. Its mean is MONAI's ``SSIMMetric``, which takes many times as long on a CPU."""
    mean_a, mean_b, squares, product = (gaussian_blur(x, 1.5, 3.5)[:, 5:-5, 5:-5] for x in (a, b, a * a + b * b, a * b))
    both, each = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    return (2 * both + 1e-4) * (2 * (product - both) + 9e-4) / ((each + 1e-4) * (squares - each + 9e-4))


def pearson(a: np.ndarray, b: np.ndarray) -> float:
    spread = float(a.std() * b.std())
    return float(((a - a.mean()) * (b - b.mean())).mean()) / spread if spread > 1e-10 else math.nan


def pixel_scores(virtual: np.ndarray, real: np.ndarray) -> dict[str, float]:
    """PSNR, SSIM and sharpness of two (3, H, W) float32 images in [0, 1], as they lie."""
    batch = torch.from_numpy(virtual)[None], torch.from_numpy(real)[None]
    return {
        "psnr": min(float(torch.as_tensor(PSNRMetric(max_val=1.0)(*batch))), _MAX_PSNR),
        "ssim": float(ssim_map(virtual, real).mean(dtype=np.float64)),
        "sharpness": float(torch.as_tensor(SharpnessMetric()(*batch))),
    }


def _drift(flow: np.ndarray) -> float:
    return float(np.hypot(*flow.mean(axis=(1, 2))))


def compare_stains(
    virtual: np.ndarray, real: np.ndarray, residual_drift: bool = True, flow: np.ndarray | None = None
) -> tuple[dict[str, float], np.ndarray]:
    """:func:`score_stain`, and the real stain as aligned, by ``flow`` if that is known already."""
    flow = estimate_flow(virtual, real) if flow is None else flow
    moved = apply_flow(real, flow).clip(0, 1)
    before, after = pixel_scores(virtual, real) | {"drift_px": _drift(flow)}, pixel_scores(virtual, moved)
    if residual_drift:
        after["drift_px"] = _drift(estimate_flow(virtual, moved, refine=False))
    return before | {f"{name}_aligned": value for name, value in after.items()}, moved


def score_stain(virtual: np.ndarray, real: np.ndarray, residual_drift: bool = True) -> dict[str, float]:
    """PSNR, SSIM, sharpness and drift, as the images lie and (``*_aligned``) after block matching moves ``real``.

    Drift is the length of the mean displacement between the two, in pixels. PSNR's peak is 1, and it is capped at
    60 dB, beyond what 8 bits resolve.

    Args:
        virtual: (3, H, W) float32 in [0, 1].
        real: the same.
        residual_drift: match a second time, for the drift that is left after aligning.

    Example:
        >>> real = np.random.rand(3, 64, 64).astype(np.float32) / 2
        >>> round(score_stain(real + 0.1, real)["psnr"])
        20
    """
    return compare_stains(virtual, real, residual_drift)[0]


def detail_correlation(virtual: np.ndarray, aligned: np.ndarray) -> float:
    """Pearson's correlation of two (3, H, W) images' grey detail at the scale of cells; NaN if either is flat."""
    return pearson(*(gaussian_blur(grey, 2) - box_blur(grey, 41) for grey in (virtual.mean(0), aligned.mean(0))))


def dye_correlation(virtual: np.ndarray, aligned: np.ndarray, mpp: float | None = None) -> float:
    """Dye r: the correlation of two (3, H, W) stains' haematoxylin, blurred by 0.75 µm; NaN if either has none.

    It needs no network, so no network can be pleased by it. Haematoxylin is that of scikit-image's ``rgb2hed``.
    Without ``mpp``, a pixel is taken as 0.5 µm.

    >>> stain = np.random.default_rng(0).uniform(0.2, 0.9, (3, 32, 32))
    >>> round(dye_correlation(stain, stain**2), 3)
    1.0
    """
    unmix = -hed_from_rgb[:, 0].astype(np.float32)
    amounts = (np.tensordot(unmix, np.log(np.maximum(image, 1e-6)), 1).clip(0) for image in (virtual, aligned))
    return pearson(*(gaussian_blur(amount, _DYE_BLUR_UM / (mpp or _USUAL_MPP)) for amount in amounts))


def paper_scores(virtual: np.ndarray, aligned: np.ndarray) -> dict[str, float]:
    """Two aligned (3, H, W) stains in [0, 1] by RegiStain's own formulas, and their colour difference.

    ``psnr_paper`` takes the real stain's maximum as its peak. ``ssim_paper`` takes the whole field as one window,
    which scores higher than the usual local form. ``delta_e`` is the mean CIEDE2000 over every ninth pixel.
    """
    error = max(float(np.square(virtual - aligned).mean(dtype=np.float64)), 10 ** (-_MAX_PSNR / 10))
    a, b = virtual.mean(dtype=np.float64), aligned.mean(dtype=np.float64)
    x, y = virtual - float(a), aligned - float(b)
    variances, covariance = (x * x + y * y).mean(dtype=np.float64), (x * y).mean(dtype=np.float64)
    colours = (rgb2lab(image[:, ::3, ::3].transpose(1, 2, 0)) for image in (virtual, aligned))
    return {
        "psnr_paper": 10 * math.log10(max(float(aligned.max()), 1e-3) ** 2 / error),
        "ssim_paper": float((2 * a * b + 1e-4) * (2 * covariance + 9e-4) / (a * a + b * b + 1e-4) / (variances + 9e-4)),
        "delta_e": float(deltaE_ciede2000(*colours).mean()),
    }


def selection_score(scores: Mapping[str, float]) -> float:
    """One number to choose a model by: ten times the sum of nuclei F1 and dye r, guarded against blur and drift.

    Half of the aligned PSNR is added, since a few nuclei would choose by chance; where none were counted, all of it
    stands alone. These would choose a blurry model, and would not mind one that shifts the tissue. So sharpness from
    0.8 to 1.25 is free, each factor of e beyond costs 4, and each pixel of drift 0.2.
    """
    sharpness = scores["sharpness"] if math.isfinite(scores["sharpness"]) else 1.0
    excess = max(abs(math.log(max(sharpness, 1e-3))) - math.log(1.25), 0)
    nuclei = (
        10 * (scores.get("nuclei_f1", math.nan) + np.nan_to_num(scores.get("dye_r", 0))) + scores["psnr_aligned"] / 2
    )
    return float(nuclei if math.isfinite(nuclei) else scores["psnr_aligned"]) - 4 * excess - 0.2 * scores["drift_px"]
