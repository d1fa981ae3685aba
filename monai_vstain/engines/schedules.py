"""When each network learns, and how fast."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple


class Updates(NamedTuple):
    """Which networks learn from one batch."""

    generator: bool
    discriminator: bool
    registration: bool


class AlternatingSchedule:
    """RegiStain's n:1:1 schedule, with ``n = max(least, most - discriminator steps // every)``.

    Args:
        most: generator steps per discriminator step at the start.
        least: and at the end.
        every: discriminator steps after which n falls by one.
        block: 0 interleaves the three networks, as in the paper. Otherwise round k has ``block * 0.9^k``, and at
            least a twelfth of ``block``, discriminator steps with their generator steps, then as many batches for
            the registration network alone, as in the authors' code with 6000.

    Example:
        >>> [due.discriminator for due in itertools.islice(AlternatingSchedule(most=3), 3)]
        [False, False, True]
    """

    def __init__(self, most: int = 12, least: int = 3, every: int = 4000, block: int = 0) -> None:
        if not most >= least >= 1 or every < 1 or block < 0:
            raise ValueError(f"need most >= least >= 1, every >= 1 and block >= 0, got {most, least, every, block}.")
        self.most, self.least, self.every, self.block = most, least, every, block

    def __iter__(self) -> Iterator[Updates]:
        critic_steps = itertools.count()
        for round_ in itertools.count():
            length = max(self.block // 12, int(self.block * 0.9**round_), 1)
            for done in itertools.islice(critic_steps, length):
                yield from [Updates(True, False, False)] * (max(self.least, self.most - done // self.every) - 1)
                yield Updates(True, True, not self.block)
            if self.block:
                yield from [Updates(False, False, True)] * length


class LinearDecay:
    """A factor on the learning rate, by progress from 0 to 1: a ramp up, a plateau, then a straight line to zero.

    Args:
        warm_up: the progress at which the ramp reaches 1.
        decay_from: the progress at which the decay starts; 1 keeps the rate constant.

    Example:
        >>> LinearDecay(decay_from=0.5)(0.75)
        0.5
    """

    def __init__(self, warm_up: float = 0.0, decay_from: float = 0.5) -> None:
        self.warm_up, self.decay_from = warm_up, decay_from

    def __call__(self, progress: float) -> float:
        if progress < self.warm_up:
            return 0.1 + 0.9 * progress / self.warm_up
        return min(1.0, max(1 - progress, 0) / (1 - self.decay_from)) if self.decay_from < 1 else 1.0


class HalvingSchedule:
    """A factor on the learning rate, by progress from 0 to 1, that halves after each of ``parts`` equal parts.

    >>> HalvingSchedule(parts=4)(0.5)
    0.25
    """

    def __init__(self, parts: int = 4) -> None:
        self.parts = parts

    def __call__(self, progress: float) -> float:
        return 0.5 ** min(int(progress * self.parts), self.parts - 1)
