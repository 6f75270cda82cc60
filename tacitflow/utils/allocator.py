"""The C allocator's policy for freed memory."""

import ctypes
import platform
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # from glibc's malloc.h


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Otherwise it returns them to the kernel, and each step faults them in again."""
    _set(M_MMAP_MAX, 0)
    _set(M_TRIM_THRESHOLD, -1)


@cache
def keep_some_freed_memory() -> None:
    """Have glibc keep what one pair of video frames needs. A policy that training has chosen stands."""
    if not (keep_freed_memory.cache_info().currsize or return_freed_memory.cache_info().currsize):
        _set(M_MMAP_THRESHOLD, 32 << 20)  # the most that glibc chooses by itself
        _set(M_TRIM_THRESHOLD, 256 << 20)


@cache
def return_freed_memory() -> None:
    """Have glibc return large blocks at once. Otherwise those of up to 32 MB leave holes in the heap."""
    _set(M_MMAP_THRESHOLD, 1 << 20)


def return_kept_memory() -> None:
    """Have glibc return what it has kept so far. Blocks too large for its heap could not reuse that."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _set(parameter: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(parameter, value)
