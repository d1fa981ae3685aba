"""A reading library's open file, shared by threads and opened anew in each process."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any


class Handle:
    """Call it for what ``open_`` gives. A forked process would otherwise share its parent's file position."""

    def __init__(self, open_: Callable[[], Any]) -> None:
        self._open, self._lock = open_, threading.Lock()
        self._opened: Any = None
        self._process = 0

    def __reduce__(self) -> tuple[type, tuple[Callable[[], Any]]]:
        return Handle, (self._open,)

    def __call__(self) -> Any:
        with self._lock:
            if self._opened is None or self._process != os.getpid():
                self._opened, self._process = self._open(), os.getpid()
            return self._opened

    def drop(self) -> None:
        """The library closes the file once no read in another thread holds it."""
        with self._lock:
            self._opened = None
