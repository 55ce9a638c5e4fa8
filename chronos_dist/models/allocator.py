"""Configures glibc's allocator to reuse one batch's freed memory for the next batch."""

import ctypes
import platform

# Parameter numbers of `mallopt`, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def retain_freed_memory() -> None:
    """Stops glibc from returning large freed blocks to the OS: the page faults can take a fifth of the run time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**27)
        libc.mallopt(M_TRIM_THRESHOLD, 2**29)
