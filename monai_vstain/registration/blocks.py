"""Local shifts between two nearly aligned images of one modality, by block matching. Nothing here is learned."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from monai_vstain.registration.affine import scaling, translation
from monai_vstain.registration.correlation import parabola_peak
from monai_vstain.registration.warping import remap, warp_array
from monai_vstain.utils.filters import box_blur, gaussian_blur

_MIN_CORRELATION = 0.1


def _texture(image: np.ndarray) -> np.ndarray:
    """The grey image, band-passed and brought to unit local contrast."""
    grey = image.mean(axis=0, dtype=np.float32)
    detail = gaussian_blur(grey, 1.0) - box_blur(grey, 21)
    return detail / np.sqrt(np.maximum(box_blur(detail * detail, 31), 0) + 1e-4)


def _match_blocks(fixed: np.ndarray, moving: np.ndarray, block: int, search: int) -> tuple[np.ndarray, np.ndarray]:
    """Shifts (2, rows, columns) and their weights, for blocks centred on every multiple of ``block / 2``."""
    half, span = block // 2, block + 2 * search
    templates = sliding_window_view(np.pad(fixed, half), (block, block))[::half, ::half]
    padded = np.pad(moving, half + search)
    windows = sliding_window_view(padded, (span, span))[::half, ::half]
    size, hann = (fft.next_fast_len(span, real=True),) * 2, np.hanning(block + 2)[1:-1].astype(np.float32)
    taper, tapers = np.outer(hann, hann), sliding_window_view(np.pad(hann, 2 * search), span)[::-1].copy()
    energies = tapers @ sliding_window_view(padded * padded, (span, span))[::half, ::half] @ tapers.T
    shifts, weights = np.zeros((2, *templates.shape[:2])), np.zeros(templates.shape[:2])
    each, reach = np.arange(templates.shape[1]), slice(2 * search + 1)
    for row, (template, window) in enumerate(zip(templates, windows, strict=True)):
        tapered = template * taper
        product = fft.rfft2(window, size) * fft.rfft2(tapered, size).conj()
        product = fft.irfft(fft.ifft(product, axis=1, overwrite_x=True)[:, reach], size[1])[..., reach]
        own = np.einsum("nij,nij->n", tapered, template)[:, None, None]
        score = product / np.sqrt(np.maximum(energies[row, each], 1.0) * np.maximum(own, 1.0))
        y, x = np.divmod(score[:, 1:-1, 1:-1].reshape(len(each), -1).argmax(axis=1), 2 * search - 1)
        y, x = y + 1, x + 1
        peak = score[each, y, x]
        shifts[0, row] = y - search + parabola_peak(score[each, y - 1, x], peak, score[each, y + 1, x])
        shifts[1, row] = x - search + parabola_peak(score[each, y, x - 1], peak, score[each, y, x + 1])
        weights[row] = np.maximum(peak - _MIN_CORRELATION, 0) ** 2
    return shifts, weights


def _spread(shifts: np.ndarray, weights: np.ndarray, step: int, shape: tuple[int, ...]) -> np.ndarray:
    """A smooth full-size flow from the blocks' shifts; blocks that disagree with their neighbours count little."""
    consensus = ndimage.median_filter(shifts, size=(1, 3, 3), mode="mirror")
    weights = weights / (1 + (np.square(shifts - consensus).sum(axis=0) / 4) ** 2)
    cells = gaussian_blur(shifts * weights, 0.8) / (gaussian_blur(weights, 0.8) + 1e-5)
    return warp_array(cells, translation(0.5, 0.5) @ scaling(1 / step) @ translation(-0.5, -0.5), (shape[0], shape[1]))


def apply_flow(image: np.ndarray, flow: np.ndarray, order: int = 3) -> np.ndarray:
    """Sample a (C, H, W) image at ``p + flow(p)``, as float32. Order 3, unlike 1, keeps it sharp."""
    rows, columns = np.indices(image.shape[1:], dtype=np.float32) + flow
    return remap(image, columns, rows, order)


def estimate_flow(
    fixed: np.ndarray, moving: np.ndarray, block_px: int = 96, search_px: int = 24, refine: bool = True
) -> np.ndarray:
    """The smooth flow that lays ``moving`` onto ``fixed``; zero where neither has texture.

    Args:
        fixed: (C, H, W) in [0, 1].
        moving: the same shape and modality.
        block_px: the side of the tapered blocks. They are far larger than a cell, so the flow cannot reshape one.
        search_px: the largest shift looked for.
        refine: search again at full size. A field's mean shift needs none of that.

    Returns:
        (2, H, W) float32, in pixels, (row, column), for :func:`apply_flow`.
    """
    if fixed.ndim != 3 or fixed.shape != moving.shape:
        raise ValueError(f"expected two (C, H, W) images of one shape, got {fixed.shape} and {moving.shape}.")
    a, b = _texture(fixed), _texture(moving)
    # The wide search runs at half size, which the second, narrow one makes up for.
    halves = [gaussian_blur(texture, 0.7)[::2, ::2] for texture in (a, b)]
    shifts, weights = _match_blocks(halves[0], halves[1], block_px // 2, search_px // 2 + 1)
    flow = _spread(2 * shifts, weights, block_px // 4 * 2, a.shape)
    if not refine:
        return flow
    moved = apply_flow(b[None], flow, order=1)[0]
    return flow + _spread(*_match_blocks(a, moved, block_px, 4), block_px // 2, a.shape)
