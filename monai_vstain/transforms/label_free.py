"""Making a label-free image look like a grey stain: dark nuclei on white glass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from monai.transforms import Transform

from monai_vstain.transforms.metadata import keeps_metadata

_NUCLEAR_SHARE = 0.7


def with_channels(image: torch.Tensor, count: int) -> torch.Tensor:
    """(..., C, H, W) with its grey appended until it has ``count`` channels; one channel is thus repeated."""
    missing = count - image.shape[-3]
    return torch.cat([image, *[image.mean(dim=-3, keepdim=True)] * missing], dim=-3) if missing > 0 else image


def _sorted_three(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> tuple[torch.Tensor, ...]:
    low, high = torch.minimum(a, b), torch.maximum(a, b)
    return torch.minimum(low, c), torch.maximum(low, torch.minimum(high, c)), torch.maximum(high, c)


def _median_of_nine(x: torch.Tensor) -> torch.Tensor:
    """With each column sorted, it is the median of the greatest low, the middle middle and the least high."""
    padded = F.pad(x, (1, 1, 1, 1), mode="replicate")
    columns = _sorted_three(padded[..., :-2, :], padded[..., 1:-1, :], padded[..., 2:, :])
    lows, middles, highs = (_sorted_three(part[..., :-2], part[..., 1:-1], part[..., 2:]) for part in columns)
    return _sorted_three(lows[2], middles[1], highs[0])[1]


def _dilated(x: torch.Tensor, side: int) -> torch.Tensor:
    return F.max_pool2d(F.max_pool2d(x, (side, 1), 1, (side // 2, 0)), (1, side), 1, (0, side // 2))


def _smooth_grey(x: torch.Tensor) -> torch.Tensor:
    return F.avg_pool2d(x.mean(dim=-3, keepdim=True), 3, 1, 1, count_include_pad=False)


def _mostly(likeness: torch.Tensor, side: int) -> torch.Tensor:
    """Areas where most pixels are like glass, out to their edges. On dark glass, grain that stayed would be nuclei."""
    share = F.avg_pool2d(likeness, (side, 1), 1, (side // 2, 0), count_include_pad=False)
    share = F.avg_pool2d(share, (1, side), 1, (0, side // 2), count_include_pad=False)
    inside = (5 * share - 2.5).clamp(0, 1)
    return torch.maximum(inside, _dilated(inside, side) * likeness)


class PrepareLabelFree(Transform):
    """Contrast, inversion, denoising and background removal. (C, H, W) or a batch gives 3 or more channels, 0 to 1.

    Args:
        low: for each channel, the value that becomes 0; less is clipped.
        high: the value that becomes 1.
        invert: for bright nuclei.
        denoise: take the median of 3 x 3 px.
        glass: two greys after the steps above. Wide areas fade to white from the first to the second.
        glass_px: how wide, as an odd number. Where glass is as dark as nuclei, it must be wider than they are.
        nuclear: the channel that shows nuclei, which then outweighs the others in the grey.
        bloom_px: light areas grow by this much all round, since tissue that scatters light seems to fill its gaps.
        headroom: values may lie this far below 0, so that a longer exposure loses nothing.

    Attributes:
        reach: no pixel depends on others further away than this.
        arguments: what rebuilds this transform.

    Example:
        >>> PrepareLabelFree(low=[0], high=[4], invert=True)(torch.ones(1, 1, 1)).flatten()
        tensor([0.7500, 0.7500, 0.7500])
    """

    def __init__(
        self,
        low: Sequence[float],
        high: Sequence[float],
        invert: bool = False,
        denoise: bool = False,
        glass: Sequence[float] | None = None,
        glass_px: int = 9,
        nuclear: int | None = None,
        bloom_px: int = 0,
        headroom: float = 0.0,
    ) -> None:
        if not all(a < b for a, b in zip(low, high, strict=True)) or (glass and glass[0] == glass[1]):
            raise ValueError(f"need low < high in each channel, and two different greys; got {low}, {high}, {glass}.")
        self.low, self.high, self.invert, self.denoise, self.glass = list(low), list(high), invert, denoise, glass
        self.glass_px, self.nuclear, self.bloom_px, self.headroom = glass_px, nuclear, bloom_px, headroom
        self.arguments: dict[str, Any] = dict(vars(self))
        self.reach = denoise + (glass_px if glass else 0) + (bloom_px and bloom_px + 1)

    def changed(self, **arguments: Any) -> PrepareLabelFree:
        """The same, but for those arguments."""
        return PrepareLabelFree(**self.arguments | arguments)

    @keeps_metadata
    def __call__(self, image: Any) -> torch.Tensor:
        x = torch.as_tensor(image).float()
        if x.ndim not in (3, 4) or x.shape[-3] != len(self.low):
            raise ValueError(f"image must be ({len(self.low)}, H, W) or a batch of such, got {tuple(x.shape)}.")
        low, high = torch.tensor([self.low, self.high]).to(x, non_blocking=True)[..., None, None]
        x = ((high - x if self.invert else x - low) / (high - low)).clamp(-self.headroom, 1)
        if self.denoise:
            x = _median_of_nine(x)
        if self.glass:
            likeness = ((_smooth_grey(x) - self.glass[0]) / (self.glass[1] - self.glass[0])).clamp(0, 1)
            side, is_dark = self.glass_px, self.glass[1] < self.glass[0]
            x = x + (1 - x) * (_mostly(likeness, side) if is_dark else _dilated(-_dilated(-likeness, side), side))
        if self.nuclear is not None:
            x = x.lerp(x[..., self.nuclear, None, :, :], _NUCLEAR_SHARE)
        if self.bloom_px:
            grey = _smooth_grey(x)
            x = (x + _dilated(grey, 2 * self.bloom_px + 1) - grey).clamp_max(1)
        return with_channels(x, 3)
