"""What can go wrong with a scan, simulated at a few strengths, so that a model learns which of it does harm."""

from __future__ import annotations

import io
import itertools
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage

_MOST_SHIFTED = 4  # Channels. A shift of a later one is still unfamiliar, but is not named.
CAUSES = {
    "exposure": "Its exposure seems about {strength:.2g} times that of the training slides; scan it as those were.",
    "gain": "Its channel {where} seems about {strength:.2g} times as bright as in training; check its exposure.",
    "dead": "Its channel {where} seems blank or far too weak; check that channel's light, filter and label.",
    "order": "Its channels seem swapped: they fit in the order {where}; see --channels.",
    "grey": "Its channels are all the same, as in a grey image saved as RGB; give the scan with its own channels.",
    "crosstalk": "Its channels seem to bleed into each other; check the filters or the unmixing.",
    "shift": "Its channel {where} seems out of register with the others; align the channels.",
    "haze": "Its background seems raised, as by haze or a camera offset; scan it as the training slides were.",
    "black": "Its faint values seem cut off, as by background subtraction; give the scan as it was taken.",
    "gamma": "Its brightness curve seems changed, as by gamma or contrast settings; export it as in training.",
    "inverted": "Its brightness seems inverted; export it as the training slides were.",
    "shading": "It seems unevenly lit; correct it with a flat field.",
    "fold": "It seems to show two layers of tissue, as in a fold or too thick a section; check the section.",
    "noise": "It seems much noisier than the training slides; expose it longer.",
    "blur": "It seems out of focus, smoothed or enlarged; check its focus and its pixel size (--mpp).",
    "sharpened": "It seems sharpened; export it as the training slides were.",
    "jpeg": "It seems strongly compressed; export it at a higher quality.",
    "size": "Its structures seem about {strength:.2g} times their size in training; check its pixel size (--mpp).",
    "turned": "It seems turned or mirrored, and this model's optics have a direction; give it as it was scanned.",
}
"""By a fault's kind: the words for it and what to do, which take its ``where`` and ``strength``."""


_Change = Callable[[float, np.ndarray], np.ndarray]


class Fault(NamedTuple):
    """One way in which a scan can depart from the training scans.

    Attributes:
        kind: a key of ``CAUSES``.
        change: from a strength and (C, H, W) float32, as stored, to the changed image.
        strengths: from the mildest on.
        ordinary: how many of those are a scanner's everyday drift; None for a fault that never passes, harmful or not.
        where: the channel or the order that it concerns.
        moves: it changes where the tissue lies.
    """

    kind: str
    change: _Change
    strengths: tuple[float, ...] = (1,)
    ordinary: int | None = None
    where: str = ""
    moves: bool = False


def _in_channel(channel: int, change: _Change, strength: float, image: np.ndarray) -> np.ndarray:
    changed = image.copy()
    changed[channel] = change(strength, image[channel])
    return changed


def _shifted(direction: tuple[int, int], px: float, plane: np.ndarray) -> np.ndarray:
    return ndimage.shift(plane, np.multiply(direction, px), order=0, mode="mirror")


@lru_cache(4)
def _noise(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _blurred(sigma_px: float, image: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(image, (0, sigma_px, sigma_px), truncate=3)


def compressed(white: float, quality: float, image: np.ndarray) -> np.ndarray:
    def through(planes: np.ndarray) -> np.ndarray:
        file = io.BytesIO()
        Image.fromarray(planes.transpose(1, 2, 0).squeeze()).save(file, "JPEG", quality=int(quality))
        return np.atleast_3d(np.asarray(Image.open(file))).transpose(2, 0, 1)

    stored = np.rint(image * (255 / white)).clip(0, 255).astype(np.uint8)
    parts = [stored] if len(stored) == 3 else stored[:, None]
    return np.concatenate([through(part) for part in parts]).astype(np.float32) * (white / 255)


def _zoomed(factor: float, image: np.ndarray) -> np.ndarray:
    """Where it enlarges, only as much of the corner is kept as leaves the size as it was."""
    part = torch.from_numpy(image[:, *(slice(round(length / factor)) for length in image.shape[1:])].copy())
    shape = [round(length * min(factor, 1)) for length in image.shape[1:]]
    return F.interpolate(part[None], shape, mode="bicubic", antialias=True)[0].numpy()


def _shaded(depth: float, image: np.ndarray) -> np.ndarray:
    y, x = (np.linspace(-1, 1, length, dtype=np.float32) ** 2 for length in image.shape[1:])
    return image * (1 - depth * (y[:, None] + x) / 2)


def _turned(turns: float, image: np.ndarray) -> np.ndarray:
    return np.rot90(image, int(turns), (1, 2))


def other_orders(channels: int) -> Iterator[list[int]]:
    """Every other order of up to three channels; of more, the reverse and each swap of neighbours."""
    same = list(range(channels))
    if channels <= 3:
        yield from map(list, itertools.islice(itertools.permutations(same), 1, None))
        return
    yield same[::-1]
    yield from ([*same[:n], n + 1, n, *same[n + 2 :]] for n in range(channels - 1))


def _between_channels(channels: int) -> Iterator[Fault]:
    def mixed(share: float, image: np.ndarray) -> np.ndarray:
        return image + share * (image.mean(axis=0) - image)

    for channel in range(channels):
        gain = partial(_in_channel, channel, np.multiply)
        yield Fault("dead", gain, (0.1, 0), None, str(channel))
        yield Fault("gain", gain, (0.75, 0.5, 0.3), 1, str(channel))
        yield Fault("gain", gain, (1.4, 2.5), 1, str(channel))
    for channel in range(min(channels, _MOST_SHIFTED)):
        for direction in ((1, 0), (0, 1), (-1, 0), (0, -1)):
            yield Fault("shift", partial(_in_channel, channel, partial(_shifted, direction)), (6,), 0, str(channel))
        yield Fault("shift", partial(_in_channel, channel, partial(_shifted, (1, 1))), (24,), 0, str(channel))
    for order in other_orders(channels):
        swap = partial(lambda order, _, image: image[order], order)
        yield Fault("order", swap, where=",".join(map(str, np.argsort(order))))
    yield Fault("crosstalk", mixed, (0.15, 0.45), 0)
    yield Fault("grey", mixed)


def list_faults(bright: np.ndarray, white: float) -> list[Fault]:
    """The faults of an image whose brightest tissue has the (C, 1, 1) values ``bright``, of ``white`` at most."""

    def curved(power: float, image: np.ndarray) -> np.ndarray:
        return bright * (image.clip(0) / bright) ** power

    return [
        Fault("exposure", np.multiply, (0.7, 0.5, 0.3, 0.12), 2),
        Fault("exposure", np.multiply, (1.4, 2, 4), 2),
        Fault("haze", lambda level, image: image + level * bright, (0.04, 0.12, 0.35), 2),
        Fault("black", lambda level, image: image - level * bright, (0.04, 0.2), 0),
        Fault("gamma", curved, (0.8, 0.5), 0),
        Fault("gamma", curved, (1.25, 2), 0),
        Fault("inverted", lambda _, image: np.maximum(bright, white) - image),
        Fault("shading", _shaded, (0.3, 0.7), 1),
        Fault("noise", lambda sigma, image: image + sigma * bright * _noise(image.shape), (0.007, 0.02, 0.05, 0.12), 2),
        Fault("blur", _blurred, (0.5, 0.8, 1.3, 2, 4), 2),
        Fault("sharpened", lambda amount, image: image + amount * (image - _blurred(1.5, image)), (0.5, 2), 0),
        Fault("jpeg", partial(compressed, white), (95, 90, 75, 50, 15), 4),
        Fault("fold", lambda share, image: image + share * _blurred(1.5, image[:, ::-1, ::-1]), (0.5,)),
        Fault("size", _zoomed, (0.7, 0.5, 0.25), moves=True),
        Fault("size", _zoomed, (1.4, 2, 4), moves=True),
        *(Fault("turned", _turned, (turns,), 0, moves=True) for turns in (1, 2)),
        *(_between_channels(len(bright)) if len(bright) > 1 else ()),
    ]
