"""Networks from MONAI or another package, in the forms that the bundles train, tile, store and export."""

from __future__ import annotations

import inspect
import math
import os
import pkgutil
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import monai.networks.nets
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import nn

from monai_vstain.networks.enlarger import SCALES, Enlarger, Zoom, centred
from monai_vstain.networks.padding import pad_to_multiple
from monai_vstain.networks.pooled_norm import pool_norms_over_batch
from monai_vstain.networks.storable import STORABLE, storable
from monai_vstain.networks.tapped import TappedGenerator
from monai_vstain.networks.tracing import Traceable
from monai_vstain.utils import InputError

TRUSTED_VARIABLE = "VSTAIN_TRUSTED_NETWORKS"
_trusted: set[str] = set()


def trust_network(name: str) -> None:
    """Let models in this process import and call the class with that dotted name.

    >>> trust_network("my_lab.networks.StainNet")
    """
    _trusted.add(name)


def _find_class(name: str) -> Any:
    package, _, last = name.rpartition(".")
    if package == "monai_vstain.networks":
        return STORABLE[last]
    if package == "monai.networks.nets":
        found = getattr(monai.networks.nets, last, None)
        if inspect.isclass(found) and issubclass(found, nn.Module):
            return found
    if name not in {*_trusted, *os.environ.get(TRUSTED_VARIABLE, "").replace(",", " ").split()}:
        raise InputError(
            f"the model's network is a {name!r}, and importing that runs its code; "
            f"if you trust it, name it in the environment variable {TRUSTED_VARIABLE}."
        )
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"the model's network is a {name!r}; install its package ({error}).") from None


def _build(name: str, arguments: Mapping[str, Any]) -> nn.Module:
    """Without pretrained weights: the model has its own, and a stored address must not start a download."""
    kind = _find_class(name)
    plain = {key: value for key, value in arguments.items() if not key.startswith("pretrained")}
    return kind(**plain, **({"pretrained": False} if "pretrained" in inspect.signature(kind).parameters else {}))


@storable
class ForeignNetwork(Traceable):
    """Any 2D network, for images of any size, with the same output wherever a tile is cut.

    Its instance and group norms take their statistics over the batch in training, and use stored ones afterwards.
    ``monai_vstain.bundle.adapt_network`` measures the geometry.

    Args:
        name: the dotted name of its class. One outside ``monai.networks.nets`` and this package must be trusted.
        arguments: of that class, as plain values.
        in_channels: of the image.
        stride: the sides of an image that it takes divide by this.
        reach: no output pixel depends on input further away than this.
        window: for a network that sees the whole image or takes one size. It then runs on a fixed grid of
            half-overlapping windows of this side, which are blended, at four times the cost.
        zoom: output pixels a side for each input pixel.
        body: the network itself, in place of a new one.

    Example:
        >>> unet = {"spatial_dims": 2, "in_channels": 2, "out_channels": 3, "channels": [4, 8], "strides": [2]}
        >>> ForeignNetwork("monai.networks.nets.UNet", unet, 2, stride=2, reach=8)(torch.rand(1, 2, 9, 15)).shape
        torch.Size([1, 3, 9, 15])
    """

    def __init__(
        self,
        name: str,
        arguments: Mapping[str, Any],
        in_channels: int = 3,
        stride: int = 1,
        reach: int = 0,
        window: int | None = None,
        zoom: int = 1,
        body: nn.Module | None = None,
    ) -> None:
        super().__init__()
        geometry = {"in_channels": in_channels, "stride": stride, "reach": reach, "window": window, "zoom": zoom}
        self.arguments: dict[str, Any] = {"name": name, "arguments": dict(arguments), **geometry}
        self.in_channels, self.window, self.zoom = in_channels, window, zoom
        self.stride, self.reach = (window, window) if window else (stride, reach)
        self.body = _build(name, arguments) if body is None else body
        self.pooled_norms = pool_norms_over_batch(self.body)

    def main_output(self, image: torch.Tensor) -> torch.Tensor:
        """The finest map that the network gives, without those for deep supervision or an auxiliary loss."""
        output = self.body(image.contiguous())  # Networks that call ``view`` may need the default layout.
        output = output[0] if isinstance(output, tuple | list) else output
        return output[:, 0] if output.ndim == 5 else output

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        padded = pad_to_multiple(image, self.stride)
        blend = self.window and not (self.training and max(image.shape[2:]) <= self.window)
        output = self._blended(padded) if blend else self.main_output(padded)
        return output[..., : image.shape[2] * self.zoom, : image.shape[3] * self.zoom]

    def _blended(self, image: torch.Tensor) -> torch.Tensor:
        side, made = self.stride, self.stride * self.zoom
        taper = ((torch.arange(made, device=image.device) + 0.5) * math.pi / made).sin().square()
        total: Any = 0
        for down, across in product((0, side // 2), repeat=2):
            shifted = F.pad(image, (across, across, down, down), "replicate")
            windows = rearrange(shifted, "b c (y h) (x w) -> (b y x) c h w", h=side, w=side)
            grid = {"y": shifted.shape[2] // side, "x": shifted.shape[3] // side}
            joined = rearrange(
                self.main_output(windows) * taper * taper[:, None], "(b y x) c h w -> b c (y h) (x w)", **grid
            )
            top, left = down * self.zoom, across * self.zoom
            total = total + joined[..., top : -top or None, left : -left or None]
        return total


def as_foreign(network: ForeignNetwork | Mapping[str, Any]) -> ForeignNetwork:
    return network if isinstance(network, ForeignNetwork) else ForeignNetwork(**network)


@storable
class ForeignGenerator(TappedGenerator):
    """A :class:`ForeignNetwork` as an unpaired generator. Like the compact one, it adds to the input's grey.

    Args:
        network: it, or its ``arguments``.
        taps: the names of the layers that PatchNCE compares, with their widths.
    """

    def __init__(self, network: ForeignNetwork | Mapping[str, Any], taps: Mapping[str, int]) -> None:
        super().__init__()
        self.network, self.taps = as_foreign(network), list(taps)
        self.arguments = {"network": self.network.arguments, "taps": dict(taps)}
        self.tap_channels = [self.network.in_channels, *taps.values()]
        self.stride, self.reach = self.network.stride, self.network.reach + 2

    def _run(self, x: torch.Tensor, names: Sequence[str]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        maps: dict[nn.Module, torch.Tensor] = {}

        def keep(layer: nn.Module, _inputs: Any, output: torch.Tensor) -> None:
            maps.setdefault(layer, output)

        layers = [self.network.body.get_submodule(name) for name in names]
        hooks = [layer.register_forward_hook(keep) for layer in layers]
        try:
            return self.network(x), [x, *(maps[layer] for layer in layers)]
        finally:
            for hook in hooks:
                hook.remove()

    def encode(self, image: torch.Tensor) -> list[torch.Tensor]:
        return self._run(image * 2 - 1, self.taps)[1]

    def forward(self, image: torch.Tensor, with_taps: bool = False) -> Any:
        made, taps = self._run(image * 2 - 1, self.taps if with_taps else ())
        grey = F.avg_pool2d(F.pad(taps[0].mean(dim=1, keepdim=True), [2] * 4, "replicate"), 5, 1)
        output = 0.5 + (made + 1.5 * grey) / 4
        return (output, taps) if with_taps else output


@storable
class ForeignEnlarger(Enlarger):
    """A :class:`ForeignNetwork` as an enlarger: it gives the detail that is added to a bicubic enlargement.

    The network may enlarge by itself, or give 3 * ``fold``² channels for a pixel shuffle. Its input is first enlarged
    bicubically by whatever is then missing to 8. The detail at x2 and x4 is the mean of that at x8.

    Args:
        network: it, or its ``arguments``.
        fold: 1, 2, 4 or 8.
    """

    def __init__(self, network: ForeignNetwork | Mapping[str, Any], fold: int = 1) -> None:
        super().__init__()
        self.network, self.fold = as_foreign(network), fold
        self.arguments = {"network": self.network.arguments, "fold": fold}
        self.ahead = SCALES[-1] // (fold * self.network.zoom)
        self.stride = self.network.stride // math.gcd(self.network.stride, self.ahead)
        self.reach = math.ceil(self.network.reach / self.ahead) + 2
        self.bicubic = nn.ModuleDict({str(scale): Zoom(scale) for scale in (1, *SCALES)})

    def _zoomed(self, image: torch.Tensor, scale: int) -> torch.Tensor:
        return self.bicubic[str(scale)](image)

    def enlarge(self, image: torch.Tensor, scales: Sequence[int]) -> list[torch.Tensor]:
        detail = F.pixel_shuffle(self.network(centred(self._zoomed(image, self.ahead))).float(), self.fold) * 0.05
        return [self._zoomed(image, scale) + F.avg_pool2d(detail, SCALES[-1] // scale) for scale in scales]
