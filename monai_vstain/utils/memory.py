"""Tuning the C allocator, for processes that are ours, and telling when memory has run out."""

from __future__ import annotations

import ctypes
import errno
import platform
import re

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# torch's words for a full GPU, a full host, and a tensor of over 2³¹ elements, which some GPU kernels cannot index.
_TOO_LARGE = re.compile(
    r"out of memory|(can't|cannot|failed to) allocate|insufficient memory|bad_alloc|INT_MAX|32.?bit ?index",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether smaller batches or tiles would avoid ``error``."""
    if (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or getattr(error, "errno", 0) == errno.ENOMEM
    ):
        return True
    return bool(_TOO_LARGE.search(str(error)))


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
