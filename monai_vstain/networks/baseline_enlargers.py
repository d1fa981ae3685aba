"""The five super-resolution networks that the multi-scale paper compares itself with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import nn

from monai_vstain.networks.chained_rrdb import DenseLayers, Residual, conv3
from monai_vstain.networks.enlarger import SCALES, Enlarger, Zoom, centred
from monai_vstain.networks.storable import storable


class _Baseline(Enlarger):
    """A branch for each scale. Unlike the published networks, each adds to the bicubic enlargement, as ours do."""

    def __init__(self, branch: Callable[[int], nn.Module], reach: int) -> None:
        super().__init__()
        self.reach = reach
        self.branches, self.bicubic = nn.ModuleList(map(branch, SCALES)), nn.ModuleList(map(Zoom, SCALES))

    def enlarge(self, image: torch.Tensor, scales: Sequence[int]) -> list[torch.Tensor]:
        return [
            self.bicubic[n](image).add(self.branches[n](centred(image)), alpha=0.05) for n in map(SCALES.index, scales)
        ]


def _blocks(width: int, count: int, kernel: int = 3) -> list[nn.Module]:
    def conv() -> nn.Module:
        return nn.Conv2d(width, width, kernel, padding="same")

    return [Residual(conv(), nn.ReLU(True), conv()) for _ in range(count)]


def _upsampler(width: int, scale: int) -> nn.Module:
    doublings = (nn.Sequential(conv3(width, 4 * width), nn.PixelShuffle(2)) for _ in range(scale.bit_length() - 1))
    return nn.Sequential(*doublings)


class _Stacked(nn.Module):
    """Runs ``steps`` one after another, and joins all their outputs along the channels."""

    def __init__(self, steps: Iterable[nn.Module]) -> None:
        super().__init__()
        self.steps = nn.ModuleList(steps)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.cat([features := step(features) for step in self.steps], dim=1)


@storable
class ESPCN(_Baseline):
    """Shi et al., 2016: three convolutions and a pixel shuffle, once for each scale.

    Example:
        >>> ESPCN(8)(torch.rand(1, 3, 8, 8), 4).shape
        torch.Size([1, 3, 32, 32])
    """

    def __init__(self, width: int = 64) -> None:
        def branch(scale: int) -> nn.Module:
            hidden = nn.Conv2d(3, width, 5, padding=2), nn.Tanh(), conv3(width, width // 2), nn.Tanh()
            return nn.Sequential(*hidden, conv3(width // 2, 3 * scale**2), nn.PixelShuffle(scale))

        super().__init__(branch, 4)


@storable
class EDSR(_Baseline):
    """Lim et al., 2017: residual blocks without norms, once for each scale. The defaults are its baseline model's.

    Example:
        >>> EDSR(4, 1)(torch.rand(1, 3, 8, 8), 4).shape
        torch.Size([1, 3, 32, 32])
    """

    def __init__(self, width: int = 64, blocks: int = 16) -> None:
        def branch(scale: int) -> nn.Module:
            body = Residual(*_blocks(width, blocks), conv3(width, width))
            return nn.Sequential(conv3(3, width), body, _upsampler(width, scale), conv3(width, 3))

        super().__init__(branch, 2 * blocks + 5)


@storable
class MDSR(_Baseline):
    """Lim et al., 2017: one EDSR body for all scales, each of which has two 5 x 5 blocks and an upsampler.

    Example:
        >>> MDSR(4, 1)(torch.rand(1, 3, 8, 8), 4).shape
        torch.Size([1, 3, 32, 32])
    """

    def __init__(self, width: int = 64, blocks: int = 16) -> None:
        first, body, last = conv3(3, width), Residual(*_blocks(width, blocks), conv3(width, width)), conv3(width, 3)

        def branch(scale: int) -> nn.Module:
            return nn.Sequential(first, *_blocks(width, 2, kernel=5), body, _upsampler(width, scale), last)

        super().__init__(branch, 2 * blocks + 13)


@storable
class RDN(_Baseline):
    """Zhang et al., 2018: residual dense blocks of ``layers`` whose outputs are fused, once for each scale.

    Example:
        >>> RDN(4, 1, 2)(torch.rand(1, 3, 8, 8), 4).shape
        torch.Size([1, 3, 32, 32])
    """

    def __init__(self, width: int = 64, blocks: int = 16, layers: int = 8) -> None:
        def dense() -> nn.Module:
            return Residual(DenseLayers(width, width, layers), nn.Conv2d((layers + 1) * width, width, 1))

        def branch(scale: int) -> nn.Module:
            fusion = nn.Conv2d(blocks * width, width, 1), conv3(width, width)
            body = Residual(conv3(width, width), _Stacked(dense() for _ in range(blocks)), *fusion)
            return nn.Sequential(conv3(3, width), body, _upsampler(width, scale), conv3(width, 3))

        super().__init__(branch, blocks * layers + 6)


class _Projection(nn.Module):
    """Changes the size, changes it back, and corrects the result by what that round trip lost."""

    def __init__(self, width: int, scale: int, up: bool) -> None:
        super().__init__()
        there, back = (nn.ConvTranspose2d, nn.Conv2d) if up else (nn.Conv2d, nn.ConvTranspose2d)
        self.there, self.back, self.again = (
            nn.Sequential(kind(width, width, scale + 4, scale, 2), nn.PReLU()) for kind in (there, back, there)
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        projected = self.there(features)
        return projected + self.again(self.back(projected) - features)


@storable
class DBPN(_Baseline):
    """Haris et al., 2018: ``stages`` up-projections with down-projections between them, once for each scale.

    The defaults are its small model's, which has no dense connections.

    Example:
        >>> DBPN(4)(torch.rand(1, 3, 8, 8), 4).shape
        torch.Size([1, 3, 32, 32])
    """

    def __init__(self, width: int = 32, stages: int = 2) -> None:
        def branch(scale: int) -> nn.Module:
            features = conv3(3, 4 * width), nn.PReLU(), nn.Conv2d(4 * width, width, 1), nn.PReLU()
            steps = (
                nn.Sequential(*(_Projection(width, scale, up) for up in ((False, True) if stage else (True,))))
                for stage in range(stages)
            )
            return nn.Sequential(*features, _Stacked(steps), nn.Conv2d(stages * width, 3, 1))

        super().__init__(branch, 6 * stages - 1)
