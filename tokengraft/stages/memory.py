"""Handing freed memory back to the system between stages."""

import ctypes
import sys

import pyarrow as pa


def release_memory() -> None:
    """Arrow and glibc keep what a thread frees for that thread, and the next stage may run on another."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
