"""From a config's ``network_def`` to the network that its bundle trains.

``network_def`` takes numbers, text and lists as its arguments. Its stride and reach are measured, and its instance and
group norms are frozen for inference, so that tiling stays invisible.

- For ``registain``, it maps the input's channels to the target's.
- For ``ecut``, it maps the input's channels, and at least 3, to 3, which are added to the input's grey.
- For ``nuclei``, it maps 3 channels to 1, or to 3 for nucleus, depth and outline.
- For ``msr``, it maps 3 channels to 3 at the output's size, or to 192 at the input's, which is far faster. They are
  added to a bicubic enlargement.
"""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Callable
from typing import Any

import monai.networks.nets
import torch
from monai.bundle import ConfigComponent
from monai.utils import ensure_tuple
from torch import nn

from monai_vstain.bundle.context import running_parser
from monai_vstain.bundle.earlier_runs import resumed_network
from monai_vstain.models import TrainedModel
from monai_vstain.networks import (
    STORABLE,
    Enlarger,
    ForeignEnlarger,
    ForeignGenerator,
    ForeignNetwork,
    NucleiEnsemble,
    TappedGenerator,
    trust_network,
)
from monai_vstain.networks.foreign import TRUSTED_VARIABLE
from monai_vstain.networks.probing import feature_steps, measure_geometry
from monai_vstain.utils import InputError, count_of

logger = logging.getLogger(__name__)

_MOST_TAPS = 4


def _definition(network: nn.Module) -> tuple[str, dict[str, Any]]:
    """The dotted name and the arguments by which a run's folder builds ``network`` again."""
    kind: Any = type(network)
    if STORABLE.get(kind.__name__) is kind:
        return f"monai_vstain.networks.{type(network).__name__}", dict(network.arguments)  # type: ignore[arg-type]
    item = running_parser().ref_resolver.get_item("network_def")
    try:
        if not isinstance(item, ConfigComponent):
            raise TypeError("it has no _target_")
        target = item.resolve_module_name()  # A name, or the partial call that a preset holds.
        arguments = json.loads(json.dumps(getattr(target, "keywords", {}) | item.resolve_args()))
    except TypeError as error:
        raise InputError(
            f"network_def: cannot be stored ({error}); give a _target_ whose arguments are numbers, text and lists."
        ) from None
    name = target if isinstance(target, str) else f"{kind.__module__}.{kind.__name__}"
    short = name.rpartition(".")[2]
    if name.startswith("monai.networks.nets.") and getattr(monai.networks.nets, short, None) is kind:
        return f"monai.networks.nets.{short}", arguments
    trust_network(name)
    logger.info("To load this model, set %s=%s.", TRUSTED_VARIABLE, name)
    return name, arguments


@torch.no_grad()
def _tried(network: nn.Module, run: Callable, in_channels: int, side: int) -> tuple[torch.Tensor, dict]:
    training = network.training
    try:
        return feature_steps(network.eval(), run, torch.zeros(1, in_channels, side, side))
    except (RuntimeError, ValueError, TypeError, AssertionError, AttributeError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"network_def: does not take a {side} px patch of {count_of(in_channels, 'channel')} ({cause}); "
            f"give it spatial_dims 2 and in_channels {in_channels}, and --patch_size if it takes only one size."
        ) from None
    finally:
        network.train(training)


def _check_output(output: torch.Tensor, side: int, shapes: dict[int, tuple[int, ...]]) -> tuple[int, int]:
    """The channels and zoom of ``output``. ``shapes`` gives the zooms that each number of channels may have."""
    wanted = " or ".join(map(str, shapes))
    if output.ndim != 4 or output.shape[1] not in shapes:
        found = count_of(output.shape[1], "channel") if output.ndim == 4 else "no image"
        raise InputError(f"network_def: gives {found}; give an image-to-image network with out_channels {wanted}.")
    if output.shape[2] / side not in shapes[output.shape[1]]:
        raise InputError(f"network_def: makes {output.shape[2]} px from {side}; give one that keeps the image's size.")
    return output.shape[1], output.shape[2] // side


def _foreign(
    body: nn.Module, in_channels: int, patch_size: int, shapes: dict[int, tuple[int, ...]], scaled: bool = False
) -> tuple[ForeignNetwork, int, dict[int, tuple[str, int]]]:
    """``body`` checked and measured, with its number of output channels and its :func:`feature_steps`.

    With ``scaled``, its patches are enlarged by what its own output lacks to x8.
    """
    name, arguments = _definition(body)
    bare = ForeignNetwork(name, arguments, in_channels, body=body.cpu().eval())
    stride, reach = measure_geometry(body, bare.main_output, in_channels)
    step = math.lcm(stride, 2)
    side = ensure_tuple(arguments.get("img_size", max(-(-patch_size // step), 2) * step))[0]
    output, steps = _tried(body, bare.main_output, in_channels, side)
    channels, zoom = _check_output(output, side, shapes)
    patch_size *= max(shapes[channels]) // zoom if scaled else 1
    window = None if reach is not None else side if "img_size" in arguments else -(-patch_size // step) * step
    if window and window < patch_size:
        raise InputError(f"network_def: takes {window} px, and patches have {patch_size}; lower --patch_size.")
    if bare.pooled_norms:
        logger.info("network_def: its instance and group norms are pooled over the batch, and frozen for inference.")
    if window:
        logger.warning(
            "network_def: a pixel depends on the whole image or its size, so slides will run through it in blended "
            "windows of %d px, at four times the cost.",
            window,
        )
    return ForeignNetwork(name, arguments, in_channels, stride, reach or 0, window, zoom, body), channels, steps


def adapt_network(
    network: nn.Module,
    role: str,
    patch_size: int,
    device: torch.device | str = "cpu",
    in_channels: int = 3,
    out_channels: int = 3,
    initial: TrainedModel | None = None,
    **ensemble: Any,
) -> nn.Module:
    """The network to train: that of ``initial``, or else ``network``, checked and wrapped where its role needs that.

    Args:
        network: what the running config's ``network_def`` made.
        role: ``registain``, ``ecut``, ``nuclei`` or ``msr``.
        patch_size: the side of the training patches.
        device: where it goes.
        in_channels: of the patches.
        out_channels: of a stain.
        initial: the model of ``--init``.
        ensemble: for ``nuclei``, the ``folds`` and ``flips`` of a :class:`NucleiEnsemble`.

    Example:
        >>> from monai_vstain.networks import AttentionUNet
        >>> type(adapt_network(AttentionUNet(3, channels=[4, 8]), "nuclei", 32)).__name__
        'NucleiEnsemble'
    """
    if initial:
        return resumed_network(role, initial.network).to(device)
    own = {"registain": nn.Module, "ecut": TappedGenerator, "nuclei": NucleiEnsemble, "msr": Enlarger}[role]
    is_ours = isinstance(network, own) and STORABLE.get(type(network).__name__) is type(network)
    stain: dict[int, tuple[int, ...]] = {out_channels: (1,)}
    if is_ours and hasattr(network, "reach"):
        if role in ("registain", "ecut"):
            _check_output(_tried(network, network, in_channels, 32)[0], 32, stain)
    elif role == "registain":
        network = _foreign(network, in_channels, patch_size, stain)[0]
    elif role == "ecut":
        foreign, _, steps = _foreign(network, in_channels, patch_size, stain)
        network = ForeignGenerator(foreign, dict(steps[step] for step in sorted(steps)[-_MOST_TAPS:]))
    elif role == "nuclei":
        foreign, maps, _ = _foreign(network, in_channels, patch_size, {1: (1,), 3: (1,)})
        network = NucleiEnsemble("plain" if maps == 1 else "attention", member=foreign, **ensemble)
    else:
        zooms = {3: (1, 2, 4, 8), 12: (1, 2, 4), 48: (1, 2), 192: (1,)}
        foreign, channels, _ = _foreign(network, in_channels, patch_size, zooms, scaled=True)
        network = ForeignEnlarger(foreign, math.isqrt(channels // 3))
    return resumed_network(role, network).to(device)
