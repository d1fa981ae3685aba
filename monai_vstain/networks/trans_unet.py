"""The generator of RegiStain's supervised baseline."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from einops import rearrange
from monai.networks.blocks import PatchEmbeddingBlock, TransformerBlock, UnetBasicBlock, UnetResBlock, UpSample
from torch import nn

from monai_vstain.networks.padding import pad_to_multiple
from monai_vstain.networks.storable import storable
from monai_vstain.networks.tracing import Traceable


def _block(in_channels: int, width: int, stride: int = 1) -> nn.Module:
    return UnetResBlock(2, in_channels, width, kernel_size=3, stride=stride, norm_name="batch")


@storable
class TransUNet(Traceable):
    """A TransUNet-style generator from MONAI's blocks: a residual encoder, a transformer, and a decoder with skips.

    Attention spans fixed windows, not the whole image, so that a pixel does not depend on the tile that it lies in.

    Args:
        in_channels: channels of the scaled label-free image.
        out_channels: channels of the stain.
        channels: the width of each halving stage.
        layers: of the transformer.
        heads: of its attention.
        window: tokens a side in each window.

    Example:
        >>> TransUNet(channels=(4, 8), window=4).eval()(torch.rand(1, 2, 20, 20)).shape
        torch.Size([1, 3, 20, 20])
    """

    def __init__(
        self,
        in_channels: int = 2,
        out_channels: int = 3,
        channels: Sequence[int] = (24, 48, 96),
        layers: int = 2,
        heads: int = 4,
        window: int = 12,
    ) -> None:
        super().__init__()
        self.in_channels, self.window, token, hidden = in_channels, window, 2 ** len(channels), channels[-1]
        self.stride = window * token
        self.reach = self.stride + 7 * token
        # The first stage has no shortcut: torch 2.13 crashes on a CPU in the backward pass of its strided 1x1.
        self.down = nn.ModuleList([UnetBasicBlock(2, in_channels, channels[0], 3, stride=2, norm_name="batch")])
        self.down.extend(_block(a, b, stride=2) for a, b in pairwise(channels))
        self.embed = PatchEmbeddingBlock(hidden, window, 1, hidden, heads, spatial_dims=2)
        self.transformer = nn.Sequential(
            *(TransformerBlock(hidden, 2 * hidden, heads) for _ in range(layers)), nn.LayerNorm(hidden)
        )
        self.enlarge = UpSample(2, mode="nontrainable", interp_mode="linear", align_corners=False, pre_conv=None)
        self.up = nn.ModuleList(_block(a + b, b) for a, b in pairwise(reversed(channels)))
        self.detail = nn.Sequential(nn.Conv2d(channels[0] + in_channels, 8, 3, padding=1), nn.LeakyReLU(0.1))
        self.head = nn.Conv2d(8, out_channels, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        if image.ndim != 4 or image.shape[1] != self.in_channels:
            raise ValueError(f"image must be (B, {self.in_channels}, H, W), got {tuple(image.shape)}.")
        skips = [pad_to_multiple(image, self.stride)]
        for stage in self.down:
            skips.append(stage(skips[-1]))
        x = skips.pop()
        sizes = {"h": self.window, "w": self.window, "y": x.shape[2] // self.window, "x": x.shape[3] // self.window}
        tokens = self.transformer(self.embed(rearrange(x, "b c (y h) (x w) -> (b y x) c h w", **sizes)))
        x = rearrange(tokens, "(b y x) (h w) c -> b c (y h) (x w)", **sizes)
        for stage in [*self.up, self.detail]:
            x = stage(torch.cat([self.enlarge(x), skips.pop()], dim=1))
        return self.head(x)[..., : image.shape[-2], : image.shape[-1]] + 0.7  # Stains are light; this starts it there.
