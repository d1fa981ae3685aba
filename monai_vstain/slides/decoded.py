"""Decoded tiles in a temporary file, for a job that passes over a slide several times."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

import numpy as np

_MOST_BYTES, _TRIAL_BYTES = 1 << 30, 16 << 20


class DecodedTiles:
    """Keeps the first ``room_bytes`` of arrays in ``file``, while that is the faster way. Threads can share it."""

    def __init__(self, file: IO[bytes], room_bytes: int) -> None:
        self._file, self._room, self._end, self._lock = file, room_bytes, 0, threading.Lock()
        self._places: dict[Hashable, tuple[int, int, tuple[int, ...], np.dtype]] = {}
        self._saved_s = 0.0

    def get(self, key: Hashable, decode: Callable[[], np.ndarray], keep: bool = True) -> np.ndarray:
        """The array of that key; from ``decode`` if it is not here, and then kept if asked."""
        if place := self._places.get(key):
            start, length, shape, dtype = place
            return np.frombuffer(os.pread(self._file.fileno(), length, start), dtype).reshape(shape)
        if not keep or (self._end > _TRIAL_BYTES and self._saved_s < 0):
            return decode()
        began, tile, decoded_at = time.thread_time(), np.ascontiguousarray(decode()), time.thread_time()
        with self._lock:
            start, self._end = self._end, self._end + tile.nbytes
        with suppress(OSError):  # On a full disk the tile is decoded again.
            if start + tile.nbytes <= self._room and os.pwrite(self._file.fileno(), tile.data, start) == tile.nbytes:
                self._places[key] = start, tile.nbytes, tile.shape, tile.dtype
                self._saved_s += (decoded_at - began) - (time.thread_time() - decoded_at)
        return tile


_stores: list[DecodedTiles] = []
os.register_at_fork(after_in_child=_stores.clear)


@contextmanager
def decoding_once() -> Iterator[None]:
    """Within this block, the first gigabyte of compressed TIFF tiles is decoded only once.

    The file has no name, so it goes with the process, and it takes at most a tenth of its disk's free space. It
    closes when the last thread that reads from it is done.
    """
    with ExitStack() as stack:
        with suppress(OSError):  # Without a temporary folder the job is only slower.
            room = min(_MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 10)
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            _stores.append(store := DecodedTiles(file, room))
            weakref.finalize(store, file.close)
            stack.callback(_stores.remove, store)
        yield


def decoded(key: Hashable, decode: Callable[[], np.ndarray], keep: bool = True) -> np.ndarray:
    """What ``decode`` gives, which must not be changed; within :func:`decoding_once`, perhaps from an earlier call."""
    for store in _stores[:1]:
        return store.get(key, decode, keep)
    return decode()
