"""Progress bars that also suit a log file."""

from __future__ import annotations

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(shown: bool = True, **options: Any) -> tqdm:
    """A bar on standard output, which leaves standard error to failures. In a log it advances twice a minute."""
    interval = 0.2 if sys.stdout.isatty() else 30.0
    return tqdm(file=sys.stdout, disable=not shown, mininterval=interval, maxinterval=max(interval, 10), **options)
