"""ImageNet weights, from the model hub or a file, and the ResNet-18 that several methods put them in."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from monai.networks.nets import ResNet, resnet18
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from monai_vstain.utils import InputError

logger = logging.getLogger(__name__)

RESNET18 = "timm/resnet18.tv_in1k"
_HUB_FILE = "model.safetensors"


def _from_hub(repository: str) -> Path:
    cached = try_to_load_from_cache(repository, _HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    logger.info("Downloading %s from the Hugging Face model hub, once.", repository)
    try:
        return Path(hf_hub_download(repository, _HUB_FILE))
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        raise InputError(
            f"{repository}: cannot be had from the model hub; give a file of its weights with --weights_file."
        ) from error


def load_pretrained(network: nn.Module, repository: str, file: Path | str | None = None) -> None:
    """Fill all of ``network`` from ``file`` (.safetensors, or a state dict in .pt or .pth), or else from the hub.

    The file may hold more, such as a classifier that ``network`` leaves out.
    """
    path = Path(file) if file else _from_hub(repository)
    if not path.is_file():
        raise InputError(f"{path}: no such file; give the weights of {repository}.")
    try:
        state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        fits = isinstance(state, Mapping) and not network.load_state_dict(state, strict=False).missing_keys
    except (SafetensorError, RuntimeError, pickle.UnpicklingError, EOFError, ValueError, LookupError):
        fits = False
    if not fits:
        raise InputError(f"{path}: is damaged, or holds another network; give the weights of {repository}.")


def imagenet_scaled(rgb: torch.Tensor) -> torch.Tensor:
    """(B, 3, H, W) in [0, 1], as ImageNet weights expect it."""
    mean, std = rgb.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (rgb - mean) / std


def resnet18_trunk(in_channels: int = 3) -> ResNet:
    """MONAI's ResNet-18 with the layers that ``RESNET18`` fits, from an image to 512 pooled features."""
    return resnet18(
        spatial_dims=2, n_input_channels=in_channels, conv1_t_stride=2, bias_downsample=False, feed_forward=False
    )


class ResNet18Features(nn.Module):
    """A frozen ImageNet ResNet-18, from (B, 3, H, W) in [0, 1] to the maps of its first ``stages``.

    They have 64, 128, 256 and 512 channels, at 1/4, 1/8, 1/16 and 1/32 of the size.

    Args:
        weights_file: the weights; by default they come from the model hub.
        stages: from 1 to 4.
    """

    def __init__(self, weights_file: Path | str | None = None, stages: int = 4) -> None:
        super().__init__()
        trunk = resnet18_trunk()
        load_pretrained(trunk, RESNET18, weights_file)
        self.stem = nn.Sequential(trunk.conv1, trunk.bn1, trunk.act, trunk.maxpool)
        self.stages = nn.ModuleList([trunk.layer1, trunk.layer2, trunk.layer3, trunk.layer4][:stages])
        self.requires_grad_(False).train(False)

    def train(self, mode: bool = True) -> ResNet18Features:
        return super().train(False)

    def forward(self, rgb: torch.Tensor) -> list[torch.Tensor]:
        maps = [self.stem(imagenet_scaled(rgb))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]
