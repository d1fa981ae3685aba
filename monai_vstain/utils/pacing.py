"""When long passes read, and when they save."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

_T = TypeVar("_T")


def ahead(items: Iterable[_T], count: int) -> Iterator[_T]:
    """Draw on a lazy iterable, such as of futures, ``count`` items before they are needed."""
    queue: deque[_T] = deque()
    for item in items:
        queue.append(item)
        if len(queue) > count:
            yield queue.popleft()
    yield from queue


class Interval:
    """Paces a chore, such as a checkpoint, within a loop."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self._since = seconds, time.monotonic()

    def has_passed(self) -> bool:
        """Whether ``seconds`` have gone by since this was made, or since it last said so."""
        now = time.monotonic()
        passed = now >= self._since + self.seconds
        self._since = now if passed else self._since
        return passed
