"""Tuning the C allocator, for processes that are ours."""

from __future__ import annotations

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks of up to 512 MiB.

    By default it returns each large tensor to the kernel, and faulting those pages in again takes a quarter of a
    small network's time on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 512 << 20)
        mallopt(_M_TRIM_THRESHOLD, (2 << 30) - 1)
        mallopt(_M_ARENA_MAX, 1)  # Other threads' own heaps would be returned whatever the thresholds.
