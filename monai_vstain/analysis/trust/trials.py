"""Trying each fault on a few training fields: how it moves the gauges, and how much it changes a model's result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from monai_vstain.analysis.trust.faults import Fault, list_faults
from monai_vstain.analysis.trust.gauges import PIECE_PX, cut_pieces, gauge_vectors
from monai_vstain.transforms import ScaleChannels

Network = Callable[[torch.Tensor], torch.Tensor]
"""From scaled (B, C, H, W) to a stain in [0, 1], both on the CPU."""

_MOST_FIELDS, _LEAST_FIELDS, _PLANES = 6, 3, 24
_GAUGED_PX, _STAINED_PX, _PIECES_AT_ONCE = 256, 128, 32
_HARMFUL_DETAIL, _HARMFUL_COLOUR = 0.15, 0.03
"""From these changes of a stain on, a fast growing share of fields loses 1 dB, or 0.05 in nuclei F1."""
_ORDINARY_PASSES, _OTHER_PASSES = 1.15, 0.6
"""The harm up to which everyday drift passes, and any other fault."""


class Sample(NamedTuple):
    """One field of a slide.

    Attributes:
        pixels: (C, H, W), as stored; H and W are multiples of 64.
        tissue: (H / 64, W / 64), the squares to gauge.
        scale: from those pixels to the model's input.
        group: its patient, or else its slide.
    """

    pixels: np.ndarray
    tissue: np.ndarray
    scale: ScaleChannels
    group: str = ""

    @property
    def levels(self) -> tuple[np.ndarray, float]:
        """The (C, 1, 1) values of the brightest tissue, and the most that a pixel can hold."""
        bright = np.abs(self.scale.mean) + 3 * self.scale.std
        return bright, 255 if self.pixels.dtype == np.uint8 else float(bright.max())

    def as_scanned(self, changed: np.ndarray) -> torch.Tensor:
        """The model's input, if a file of this one's type held these (C, H, W) floats."""
        least = min(self.pixels.min(), 0) if self.pixels.dtype.kind != "u" else 0
        if self.pixels.dtype.kind == "f":
            return self.scale(changed.clip(least))
        return self.scale(np.rint(changed).clip(least, np.iinfo(self.pixels.dtype).max))

    def gauges(self) -> np.ndarray:
        return gauge_each([self])[0]

    def crop(self, side_px: int) -> Sample:
        """The square of at most that side with the most tissue."""
        count = np.minimum(side_px // PIECE_PX, self.tissue.shape)
        amounts = np.lib.stride_tricks.sliding_window_view(self.tissue, tuple(count)).sum(axis=(2, 3))
        corner = np.array(np.unravel_index(amounts.argmax(), amounts.shape))
        squares, pixels = (tuple(map(slice, corner * px, (corner + count) * px)) for px in (1, PIECE_PX))
        return self._replace(pixels=self.pixels[:, *pixels], tissue=self.tissue[squares])


def gauge_each(samples: Sequence[Sample]) -> np.ndarray:
    """(samples, gauges). Small ones with equally much tissue are gauged at once, which is faster."""
    counts, found = [int(sample.tissue.sum()) for sample in samples], dict[int, np.ndarray]()
    for count in set(counts):
        alike, step = [n for n, own in enumerate(counts) if own == count], max(_PIECES_AT_ONCE // count, 1)
        for batch in (alike[start : start + step] for start in range(0, len(alike), step)):
            pieces = [cut_pieces(samples[n].scale(samples[n].pixels).numpy(), samples[n].tissue) for n in batch]
            found |= zip(batch, gauge_vectors(np.stack(pieces)), strict=True)
    return np.array([found[n] for n in range(len(samples))])


class Trial(NamedTuple):
    """One fault at one strength.

    Attributes:
        number: of the fault, in the list of all.
        moves: (fields, gauges), how it changed them.
        load: its harm, as a share of the most that passes.
        kept: the share of the stain's detail that stayed as it was.
        passes: it is harmless, and of a kind that happens every day. Each such drift also hides real faults a little.
    """

    number: int
    fault: Fault
    strength: float
    moves: np.ndarray
    load: float
    kept: float
    passes: bool


class _Crops:
    """Equal parts of some samples, which give the model's input with or without a fault."""

    def __init__(self, samples: Sequence[Sample], side_px: int, own_scale: bool) -> None:
        side_px = min(side_px, *(length for sample in samples for length in sample.pixels.shape[1:]))
        self.samples, self.own_scale = [sample.crop(side_px) for sample in samples], own_scale
        self.clean = np.stack([sample.scale(sample.pixels).numpy() for sample in self.samples])
        self.faults = [list_faults(*sample.levels) for sample in self.samples]

    def changed(self, number: int, strength: float) -> np.ndarray:
        each = zip(self.samples, (faults[number] for faults in self.faults), strict=True)
        scaled = np.stack([one.as_scanned(fault.change(strength, one.pixels.astype("f4"))) for one, fault in each])
        if self.own_scale:
            (mean, spread), (wanted_mean, wanted_spread) = (
                (x.mean(axis=(2, 3), keepdims=True), x.std(axis=(2, 3), keepdims=True)) for x in (scaled, self.clean)
            )
            scaled = (scaled - mean) * (wanted_spread / (spread + 1e-6)) + wanted_mean
        return np.pad(scaled, [(0, 0), (0, 0), *((0, -length % PIECE_PX) for length in scaled.shape[2:])], "symmetric")


def _detail(stains: torch.Tensor) -> torch.Tensor:
    small = F.avg_pool2d(stains, 4, ceil_mode=True)
    return small - F.avg_pool2d(F.pad(small, [4] * 4, "replicate"), 9, 1)


def stain_change(changed: torch.Tensor, clean: torch.Tensor) -> tuple[float, float]:
    """How far two batches of stains lie apart: in units of where harm begins, and as the detail that they share."""
    a, b = _detail(changed), _detail(clean)
    lost = float(((a - b).square().mean() / (a.square() + b.square()).mean().add(2e-4)).nan_to_num(1).sqrt())
    colour = float((changed - clean).square().mean().nan_to_num(1).sqrt())
    return max(lost / _HARMFUL_DETAIL, colour / _HARMFUL_COLOUR), max(1 - lost**2, 0)


class FaultTrials:
    """Every fault at each of its strengths, on a few of the samples that hold most tissue.

    Args:
        samples: sound fields.
        network: makes the stain, whose change is the harm. Without one, everyday drift and the mildest strength of
            the other faults count as harmless.
        own_scale: the model fits its scaling to each slide.
    """

    def __init__(self, samples: Sequence[Sample], network: Network | None = None, own_scale: bool = False) -> None:
        usual = np.median([sample.tissue.sum() for sample in samples])
        full = [sample for sample in samples if sample.tissue.sum() >= usual]
        count = np.clip(_PLANES // len(full[0].pixels), _LEAST_FIELDS, _MOST_FIELDS)
        chosen = [full[n] for n in np.unique(np.linspace(0, len(full) - 1, count).astype(int))]
        self._gauged, self._stained = (_Crops(chosen, side, own_scale) for side in (_GAUGED_PX, _STAINED_PX))
        self._before, self._network = gauge_vectors(cut_pieces(self._gauged.clean)), network
        self._clean = network(torch.from_numpy(self._stained.clean)).numpy() if network else None

    def images(self, trial: Trial) -> torch.Tensor:
        """(fields, C, H, W): the model's input under that fault."""
        return torch.from_numpy(self._gauged.changed(trial.number, trial.strength))

    def _try(self, number: int, fault: Fault, strength: float, step: int) -> Trial:
        moves = gauge_vectors(cut_pieces(self._gauged.changed(number, strength))) - self._before
        if self._network is None or self._clean is None:
            load, kept = 0.5 if step < max(fault.ordinary or 0, 1) else np.inf, 1.0
        else:
            wanted = np.stack([fault.change(strength, stain) for stain in self._clean]) if fault.moves else self._clean
            made = self._network(torch.from_numpy(self._stained.changed(number, strength)))
            harm, kept = stain_change(made[..., : wanted.shape[2], : wanted.shape[3]], torch.from_numpy(wanted))
            load = harm / (_ORDINARY_PASSES if step < (fault.ordinary or 0) else _OTHER_PASSES)
        load = np.inf if fault.ordinary is None else load
        return Trial(
            number, fault, strength, moves, load, kept, load <= 1 and bool(fault.ordinary or not self._network)
        )

    def _along(self, number: int, fault: Fault) -> Iterator[Trial]:
        """Each strength, and the one between two of them at which everyday drift stops passing."""
        last = None
        for step, strength in enumerate(fault.strengths):
            trial = self._try(number, fault, strength, step)
            if last and last.load > 1:
                trial = trial._replace(load=np.inf, passes=False)
            elif last and last.load < 0.8 and trial.load > 1 and step < (fault.ordinary or 0):
                between = np.interp(0.9, [last.load, trial.load], [last.strength, strength])
                yield self._try(number, fault, float(between), step)
            yield (last := trial)

    @cached_property
    def results(self) -> list[Trial]:
        return [trial for number, fault in enumerate(self._gauged.faults[0]) for trial in self._along(number, fault)]
