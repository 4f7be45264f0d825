"""Let freed arrays be reused on a Dask worker."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's mallopt parameters
LARGEST_REUSED_BYTES = 2**25


def reuse_freed_arrays() -> None:
    """Restore the limits that glibc would reach by itself.

    Dask's nanny sets MALLOC_TRIM_THRESHOLD_, after which every array over 128 kB comes fresh from the kernel.
    Faulting its pages in takes several times longer than reading a chunk into it.
    """
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
        libc.mallopt(_TRIM_THRESHOLD, 2 * LARGEST_REUSED_BYTES)
