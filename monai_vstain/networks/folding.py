"""Preparing a trained network for inference."""

from __future__ import annotations

from copy import deepcopy

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


def fold_norms(network: nn.Module) -> nn.Module:
    """A frozen copy of ``network`` in which each batch norm has joined the convolution before it."""
    folded = deepcopy(network).eval()
    for block in [module for module in folded.modules() if isinstance(module, nn.Sequential)]:
        for index in range(len(block) - 1):
            conv, norm = block[index], block[index + 1]
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and norm.track_running_stats:
                block[index], block[index + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
    return folded.requires_grad_(False)


def freeze(network: nn.Module) -> nn.Module:
    """The fastest copy of ``network`` for inference: folded and channels-last."""
    return fold_norms(network).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
