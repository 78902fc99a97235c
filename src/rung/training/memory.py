"""Keeping freed memory for the next step.

glibc hands each large block back to the system when it is freed, so every step of a convolutional
net on the CPU pays for its activations' pages afresh.
"""

import ctypes
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT_BLOCK, _MAX_KEPT = 32 << 20, 512 << 20


@cache
def reuse_freed_memory() -> None:
    """From now on, this process keeps up to 512 MB that it has freed, in blocks of up to 32 MB."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        library.mallopt(_M_TRIM_THRESHOLD, _MAX_KEPT)
