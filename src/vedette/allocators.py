"""Settings for a process of Vedette's own, which makes large arrays batch after batch."""

import ctypes
import os
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # malloc.h


def reuse_memory() -> None:
    """By default, allocators return each batch's arrays to the system, and keep a heap per thread."""
    if "polars" not in sys.modules:  # which reads this once; see jemalloc(3)
        os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,oversize_threshold:0,dirty_decay_ms:3000")
    if "numpy" not in sys.modules:  # idle BLAS threads spin for 2**n cycles, by default a tenth of a second
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if platform.libc_ver()[0] == "glibc":  # see mallopt(3)
        for setting, value in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 128 << 20), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(setting, value)
