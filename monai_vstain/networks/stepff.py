"""StepFF: a classifier that joins images and nuclei features step by step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from monai_vstain.networks.pretrained import imagenet_scaled, resnet18_trunk
from monai_vstain.networks.storable import STORABLE, storable
from monai_vstain.networks.tracing import Traceable

_VECTOR = 16
_MAX_DEVIATIONS = 5.0


class TextureEncoder(nn.Module):
    """A small network from (B, C, H, W) to (B, ``width``), which learns from a few patients in minutes.

    Each image is standardised channel by channel, since stain and exposure differ more between patients than between
    classes. The means and spreads that this removes are handed on beside the pooled features.

    Args:
        in_channels: C.
        channels: the width of each convolution. One that is wider than the last halves the image.

    Example:
        >>> TextureEncoder(3)(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 102])
    """

    def __init__(self, in_channels: int, channels: Sequence[int] = (16, 32, 32, 64, 64, 96)) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for index, (before, after) in enumerate(pairwise([in_channels, *channels])):
            stride = 2 if index == 0 or after > before else 1
            layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        self.layers, self.width = nn.Sequential(*layers), channels[-1] + 2 * in_channels

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        planes = image.contiguous()  # Reductions over a few interleaved channels are slow.
        mean = planes.mean(dim=(2, 3), keepdim=True)
        std = ((planes - mean).square().mean(dim=(2, 3), keepdim=True) + 1e-3).sqrt()
        standard = ((planes - mean) / std).contiguous(memory_format=torch.channels_last)
        return torch.cat([self.layers(standard).mean(dim=(2, 3)), mean.flatten(1), std.flatten(1)], dim=1)


def _head(width: int, hidden: int, classes: int) -> nn.Sequential:
    layers = [nn.GELU(), nn.Linear(width, hidden), nn.GELU()] if hidden else []
    return nn.Sequential(*layers, nn.Linear(hidden or width, classes))


class StepFF(nn.Module):
    """One encoder for each image and a linear layer for the features each give 16 values, which are classified joined.

    The statistics that scale its inputs, and its temperature, are buffers: they travel with the weights.

    Args:
        sources: the channels of each image, in order. ``label_free`` is in the scanner's units; any other is RGB in
            [0, 1].
        features: how many; NaN stands for a missing one.
        classes: how many.
        encoder: ``resnet18``, with one 512 to 16 layer for all images as published; or ``texture``.
        hidden: the width of a hidden layer in the head; 0 for the published linear head.
        imagenet: scale RGB as ImageNet weights expect, and not to [-1, 1].
        late: give each input a head and a loss of its own, and add up their logits by ``input_weights``. A joint
            head that learns from few patients leans on whichever input fits those first, however weak it is.

    Example:
        >>> network = StepFF({"virtual": 3}, features=2, encoder="texture", late=True).eval()
        >>> network({"virtual": torch.rand(4, 3, 32, 32), "features": torch.rand(4, 2)}).shape
        torch.Size([4, 2])
    """

    image_mean: torch.Tensor
    image_std: torch.Tensor
    feature_mean: torch.Tensor
    feature_std: torch.Tensor
    temperature: torch.Tensor
    input_weights: torch.Tensor

    def __init__(
        self,
        sources: Mapping[str, int],
        features: int = 6,
        classes: int = 2,
        encoder: str = "resnet18",
        hidden: int = 0,
        imagenet: bool = False,
        late: bool = False,
    ) -> None:
        super().__init__()
        if encoder not in ("resnet18", "texture") or classes < 2 or not (sources or features):
            raise ValueError(f"need resnet18 or texture, two classes and an input; got {encoder!r}, {classes}.")
        self.sources, self.imagenet, self.late = dict(sources), imagenet, late
        build: Any = resnet18_trunk if encoder == "resnet18" else TextureEncoder
        encoders = {name: build(count) for name, count in sources.items()}
        widths = [getattr(part, "width", 512) for part in encoders.values()]
        widths = widths[:1] if encoder == "resnet18" and not late else widths
        self.encoders = nn.ModuleDict(encoders)
        self.reduce = nn.ModuleList(nn.Linear(width, _VECTOR) for width in widths)
        self.expand = nn.Linear(features, _VECTOR) if features else None
        inputs = len(sources) + bool(features)
        self.chooses_inputs = late and inputs > 1
        if late:
            self.heads = nn.ModuleList(_head(_VECTOR, hidden, classes) for _ in range(inputs))
            self.register_buffer("input_weights", torch.ones(inputs))
        else:
            self.head = _head(_VECTOR * inputs, hidden, classes)
        for name, size in (("image", sources.get("label_free", 0)), ("feature", features)):
            self.register_buffer(f"{name}_mean", torch.zeros(size))
            self.register_buffer(f"{name}_std", torch.ones(size))
        self.register_buffer("temperature", torch.ones(()))

    def branches(self) -> dict[str, nn.ModuleList]:
        """With ``late``, all the layers of each input."""
        layers = {name: [encoder, self.reduce[n]] for n, (name, encoder) in enumerate(self.encoders.items())}
        layers |= {} if self.expand is None else {"features": [self.expand]}
        return {
            name: nn.ModuleList([*parts, head]) for (name, parts), head in zip(layers.items(), self.heads, strict=True)
        }

    def _scaled(self, name: str, image: torch.Tensor) -> torch.Tensor:
        if name == "label_free":
            return (image - self.image_mean[:, None, None]) / self.image_std[:, None, None]
        return imagenet_scaled(image) if self.imagenet else image * 2 - 1

    def forward(self, batch: Mapping[str, torch.Tensor], each_head: bool = False) -> torch.Tensor:
        """From (B, C, H, W) for each source and (B, F) ``features`` to (B, classes) logits.

        With ``each_head``, as for training, they are (B, heads, classes) and not yet weighted.
        """
        vectors = [
            self.reduce[index % len(self.reduce)](encoder(self._scaled(name, batch[name])))
            for index, (name, encoder) in enumerate(self.encoders.items())
        ]
        if self.expand is not None:  # A missing value becomes the training mean; the count tells that it was missing.
            scores = ((batch["features"] - self.feature_mean) / self.feature_std).nan_to_num()
            vectors.append(self.expand(scores.clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)))
        pairs = zip(self.heads, vectors, strict=True) if self.late else [(self.head, torch.cat(vectors, dim=1))]
        logits = torch.stack([head(vector) for head, vector in pairs], dim=1).float()
        if each_head:
            return logits
        return (logits * self.input_weights[:, None] if self.late else logits).sum(dim=1) / self.temperature


@storable
class StepFFEnsemble(Traceable):
    """One :class:`StepFF` per arm and fold, with the frozen networks that make their inputs.

    Args:
        arms: the ``sources`` and ``features`` of each. The first is the model; the others are its ablations.
        classes: how many.
        folds: networks per arm.
        helpers: stored networks to carry along, such as ``stainer`` and ``counter``, as ``model.json`` describes them.
        design: the other arguments of :class:`StepFF`.

    Attributes:
        members: arm by arm, and within an arm fold by fold.

    Example:
        >>> arms = {"full": {"sources": {"real": 3}, "features": 0}}
        >>> StepFFEnsemble(arms, folds=2, encoder="texture").eval()(torch.rand(4, 3, 32, 32)).shape
        torch.Size([4, 2])
    """

    def __init__(
        self,
        arms: Mapping[str, Mapping[str, Any]],
        classes: int = 2,
        folds: int = 5,
        helpers: Mapping[str, Mapping[str, Any]] | None = None,
        **design: Any,
    ) -> None:
        super().__init__()
        self.arguments = {"arms": arms, "classes": classes, "folds": folds, "helpers": helpers or {}, **design}
        self.arms, self.folds = list(arms), folds
        members = [StepFF(**arm, classes=classes, **design) for arm in arms.values() for _ in range(folds)]
        for number, member in enumerate(members[folds:] if design.get("late") else ()):
            full = members[number % folds].branches()  # An ablation starts as that part of the model, for a fair match.
            for name in full.keys() & member.branches().keys():
                member.branches()[name].load_state_dict(full[name].state_dict())
        self.members = nn.ModuleList(members)
        self.helpers = nn.ModuleDict(
            {name: STORABLE[part["name"]](**part["arguments"]) for name, part in (helpers or {}).items()}
        ).requires_grad_(False)

    def member(self, arm: str, fold: int) -> Any:
        return self.members[self.arms.index(arm) * self.folds + fold]

    def example_inputs(self, batch: int = 2, rows: int = 37, columns: int = 45) -> tuple[torch.Tensor, ...]:
        first = self.member(self.arms[0], 0)
        image = torch.rand(batch, sum(first.sources.values()), rows, columns)
        return (image, torch.rand(batch, len(first.feature_mean))) if len(first.feature_mean) else (image,)

    def probabilities(self, batch: Mapping[str, torch.Tensor], arm: str, fold: int | None = None) -> torch.Tensor:
        """(B, classes) from one fold's network of that arm, or the mean of all."""
        folds = range(self.folds) if fold is None else [fold]
        return torch.stack([self.member(arm, k)(batch).softmax(dim=1) for k in folds]).mean(dim=0)

    def forward(self, image: torch.Tensor, features: torch.Tensor | None = None) -> torch.Tensor:
        """The model's (B, classes) probabilities, from its sources stacked as (B, C, H, W) and (B, F) features.

        Without features, all count as missing.
        """
        first = self.member(self.arms[0], 0)
        if features is None:
            features = image.new_full((image.shape[0], len(first.feature_mean)), torch.nan)
        parts = dict(zip(first.sources, image.split(list(first.sources.values()), dim=1), strict=True))
        return self.probabilities({**parts, "features": features}, self.arms[0])
