"""Squares of pixels as channels, place by place. With channels last, that is several times as fast as a shuffle."""

from __future__ import annotations

import torch


def ungrouped(groups: torch.Tensor, side: int) -> torch.Tensor:
    """From (B, side x side x C, H, W) to (B, C, side x H, side x W)."""
    batch, _, rows, columns = groups.shape
    lines = groups.permute(0, 2, 3, 1).reshape(batch, rows, columns, side, -1).transpose(2, 3)
    return lines.reshape(batch, side * rows, side * columns, -1).permute(0, 3, 1, 2)


def grouped(image: torch.Tensor, side: int) -> torch.Tensor:
    """The inverse of :func:`ungrouped`."""
    batch, _, rows, columns = image.shape
    lines = image.permute(0, 2, 3, 1).reshape(batch, rows // side, side, columns // side, -1).transpose(2, 3)
    return lines.reshape(batch, rows // side, columns // side, -1).permute(0, 3, 1, 2)
