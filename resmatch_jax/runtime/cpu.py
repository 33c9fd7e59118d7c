"""CPU count and glibc allocator settings. This module does not import JAX."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_SINGLE_ARENA_MAX_CPUS = 8  # more threads would contend for the arena's lock


def get_available_cpu_count() -> int:
    """Return the number of CPUs in this process's affinity mask, or of the machine outside Linux."""
    return os.process_cpu_count() or 1


def reuse_freed_memory() -> None:
    """Make glibc retain up to 1 GB of freed memory in this process. Call it before JAX's first computation.

    XLA allocates scratch memory for every call. By default glibc maps such large blocks again each time, and the page
    faults take a quarter of a training step. Without glibc, or with more than 8 CPUs, this function does nothing.
    """
    if platform.libc_ver()[0] == "glibc" and get_available_cpu_count() <= _SINGLE_ARENA_MAX_CPUS:
        for setting, value in {_M_ARENA_MAX: 1, _M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**30}.items():
            ctypes.CDLL(None).mallopt(setting, value)


def release_freed_memory() -> None:
    """Return glibc's free pages to the operating system. Without glibc, this function does nothing."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
