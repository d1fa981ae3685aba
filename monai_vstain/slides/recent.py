"""The tiles that this process decoded last. Windows with a halo would otherwise decode each one four times."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

import numpy as np

from monai_vstain.utils import usable_cores


class RecentTiles:
    """Keeps arrays up to ``room_bytes`` in all, and drops those unused for longest. Threads can share it."""

    def __init__(self, room_bytes: int) -> None:
        self.room_bytes = room_bytes
        self.clear()

    def clear(self) -> None:
        self._tiles: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()

    def get(self, key: Hashable, decode: Callable[[], np.ndarray]) -> np.ndarray:
        """The array of that key, which must not be changed; from ``decode`` if it is not here."""
        with self._lock:
            if key in self._tiles:
                self._tiles.move_to_end(key)
                return self._tiles[key]
        tile = decode()
        with self._lock:
            if key not in self._tiles:
                self._tiles[key] = tile
                self._bytes += tile.nbytes
            while self._bytes > self.room_bytes:
                self._bytes -= self._tiles.popitem(last=False)[1].nbytes
        return tile


RECENT = RecentTiles(min(usable_cores(), 8) * 32 << 20)
os.register_at_fork(after_in_child=RECENT.clear)  # Another thread may have held the lock.
