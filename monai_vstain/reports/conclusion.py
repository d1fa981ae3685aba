"""What a report opens with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

Level = Literal["good", "doubtful", "bad"]


class Conclusion(NamedTuple):
    """A ``headline`` in plain words, the ``findings`` that it rests on, and what to do next."""

    level: Level
    headline: str
    findings: Sequence[str]
    next_step: str

    @property
    def lines(self) -> list[str]:
        return [self.headline, *self.findings, f"Next: {self.next_step}"]
