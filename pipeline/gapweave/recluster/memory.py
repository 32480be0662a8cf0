"""Giving freed memory back between blocks."""

import ctypes
import platform

import pyarrow as pa


def release_freed() -> None:
    """Arrow and glibc keep a heap for each thread, and blocks move between threads."""
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
