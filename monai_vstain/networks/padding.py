"""Padding that lets a strided network take any image size."""

from __future__ import annotations

import torch
import torch.nn.functional as F


def pad_to_multiple(image: torch.Tensor, stride: int) -> torch.Tensor:
    """Repeat the last row and column of (B, C, H, W) until both sides divide by ``stride``."""
    rows, columns = -image.shape[-2] % stride, -image.shape[-1] % stride
    needed = torch.jit.is_tracing() or rows or columns  # A trace must serve other sizes too.
    return F.pad(image, (0, columns, 0, rows), mode="replicate") if needed else image
