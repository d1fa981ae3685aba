"""What the trust map measures of a network's input, and of the network on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

SPOT_PX, CELL_PX, BLOCK_PX = 16, 64, 1024
_SPOTS = CELL_PX // SPOT_PX
_OCTAVES = 4
_PROBE_PX, _PROBE_RIM_PX = 32, 4


class CellSignals(NamedTuple):
    """The measures of cells, each with the cells along its first axes.

    Attributes:
        appearance: (..., features): each channel's mean and its log contrast at 1, 2, 4 and 8 px, then the Fisher z
            of its correlation with the next channel.
        clipping: the share of pixels on a bright plateau, in the worst channel.
        blur: the log ratio of contrast at 4 px to that at 1 px.
        uncertainty: how much the stain changes when the input is flipped, as a share of white.
    """

    appearance: np.ndarray
    clipping: np.ndarray
    blur: np.ndarray
    uncertainty: np.ndarray


def feature_count(channels: int) -> int:
    """The length of :attr:`CellSignals.appearance`."""
    return (_OCTAVES + 2) * channels - 1


def _extended(image: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """(C, H, W), mirrored at its bottom and right up to at least that size."""
    for axis, wanted in ((1, rows), (2, columns)):
        if (length := image.shape[axis]) < wanted:
            taken = np.pad(np.arange(length), (0, wanted - length), "symmetric")
            image = image.index_select(axis, torch.from_numpy(taken).to(image.device))
    return image


def _measure_spots(image: torch.Tensor, every: int) -> torch.Tensor:
    """(features + C, rows, columns): appearance, then clipping. A spot's values depend on its own pixels alone."""
    spots = image.unfold(1, SPOT_PX, every * SPOT_PX).unfold(2, SPOT_PX, every * SPOT_PX).contiguous()
    mean, peak = spots.mean(dim=(3, 4)), spots.amax(dim=(3, 4))
    # A plateau shows clipping at any ceiling, such as 4095 in a 16-bit file. A dark one is only a hole.
    clipping = (1 + (spots - peak[..., None, None]).sign_().mean(dim=(3, 4))) * (peak > 0)
    detail = spots - mean[..., None, None]
    covariance = (detail[:-1] * detail[1:]).mean(dim=(3, 4))
    variances = []
    for _ in range(_OCTAVES):
        variances.append(detail.square().mean(dim=(3, 4)))
        detail = detail[..., ::2, :] + detail[..., 1::2, :]
        detail = (detail[..., ::2] + detail[..., 1::2]) / 4
    total = torch.cat(variances)
    octaves = (total - F.pad(total[len(image) :], (0, 0, 0, 0, 0, len(image)))).clamp_min(0)
    correlation = covariance / (variances[0][:-1] * variances[0][1:] + 1e-8).sqrt()
    return torch.cat([mean, (octaves + 1e-4).log() / 2, (0.995 * correlation.clamp(-1, 1)).atanh(), clipping])


def pool_spots(values: np.ndarray | torch.Tensor, step_px: int = CELL_PX) -> np.ndarray:
    """The sum of (rows, columns) spots, or of several such planes, over a cell every ``step_px``.

    Spots beyond the array count as zero.
    """
    spots = torch.as_tensor(values).double()
    padded = F.pad(spots, (0, -spots.shape[-1] % _SPOTS, 0, -spots.shape[-2] % _SPOTS))
    return F.avg_pool2d(padded[None], _SPOTS, step_px // SPOT_PX, divisor_override=1)[0].cpu().numpy()


def measure_cells(
    image: torch.Tensor,
    weights: np.ndarray,
    uncertainty: np.ndarray | float = 0.0,
    step_px: int = CELL_PX,
    every: int = 1,
) -> CellSignals:
    """The signals of each 64 px cell of a network's input.

    Args:
        image: (C, H, W), scaled so that training tissue has zero mean and unit spread.
        weights: (H / 16, W / 16), rounded up: how much each 16 px spot counts in its cell.
        uncertainty: of each spot, from :func:`flip_disagreement`.
        step_px: between cells; a multiple of 16.
        every: 2 measures only every second spot along each axis, for a quarter of the time.
    """
    channels, features = len(image), feature_count(len(image))
    spots = _measure_spots(_extended(image, *(SPOT_PX * length for length in weights.shape)), every)
    if every > 1:  # A measured spot stands in for its neighbours only in a cell that has no other tissue.
        spots = F.interpolate(spots[None], scale_factor=every)[0, :, : weights.shape[0], : weights.shape[1]]
        weights, stated = weights * 1e-6, weights
        weights[::every, ::every] = stated[::every, ::every]
    sums = pool_spots(spots * torch.tensor(weights, dtype=torch.float64, device=spots.device), step_px)
    cells = sums / np.maximum(pool_spots(weights, step_px), 1e-12)
    contrast = cells[channels : (_OCTAVES + 1) * channels].reshape(_OCTAVES, channels, *cells.shape[1:]).mean(axis=1)
    appearance = cells[:features].transpose(1, 2, 0)
    # One probe speaks for a cell. A mean of several would calibrate limits that single probes overstep.
    corners = np.ix_(*(np.arange(count) * step_px // SPOT_PX for count in cells.shape[1:]))
    own = np.broadcast_to(np.asarray(uncertainty, np.float64), weights.shape)[corners]
    return CellSignals(appearance, cells[features:].max(axis=0), contrast[2] - contrast[0], own)


def probe_layout(stride: int, spacing: int) -> tuple[int, int]:
    """The side of a probe, and the distance between probes: ``spacing`` sides, out to whole cells."""
    side = math.ceil(_PROBE_PX / stride) * stride
    return side, CELL_PX * math.ceil(spacing * side / CELL_PX)


def _probe_lines(length: int, side: int, pitch: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, the (probes, ``side``) pixels of the probes, and each spot's probe. Every block starts afresh."""
    lines, owners = list[np.ndarray](), []
    for start in range(0, length, BLOCK_PX):
        pixels = np.arange(start, min(start + BLOCK_PX, length))
        owners.append(len(lines) + (pixels[::SPOT_PX] - start) // pitch)
        pixels = pixels if len(pixels) >= side else np.pad(pixels, (0, side - len(pixels)), "symmetric")
        firsts = (min(first + (pitch - side) // 2, len(pixels) - side) for first in range(0, len(pixels), pitch))
        lines += [pixels[first : first + side] for first in firsts]
    return np.array(lines), np.concatenate(owners)


@torch.inference_mode()
def flip_disagreement(
    image: torch.Tensor, network: Callable[[torch.Tensor], torch.Tensor], stride: int = 1, spacing: int = 4
) -> np.ndarray:
    """How much a stain changes when its input is flipped both ways, for each 16 px spot of (C, H, W) ``image``.

    The change is the network's guess, and what the optics' direction adds. Staining everything twice would double
    the time; one small probe in the middle of each square speaks for that square.
    """
    (rows, down), (columns, across) = (_probe_lines(side, *probe_layout(stride, spacing)) for side in image.shape[1:])
    ys, xs = (torch.from_numpy(lines).to(image.device) for lines in (rows[:, None, :, None], columns[:, None]))
    probes = image[:, ys, xs].flatten(1, 2).transpose(0, 1)
    both = torch.cat([probes, probes.flip(2, 3)]).contiguous(memory_format=torch.channels_last)
    inner = slice(_PROBE_RIM_PX, -_PROBE_RIM_PX)
    upright, flipped = network(both)[..., inner, inner].float().contiguous().clamp(0, 1).chunk(2)
    change = (upright - flipped.flip(2, 3)).abs().mean(dim=(1, 2, 3)).cpu().numpy()
    return change.reshape(len(rows), len(columns))[np.ix_(down, across)]
