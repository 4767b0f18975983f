"""Settings that make Paddle fast on a CPU. They must be made before Paddle loads."""

import ctypes
import os
import platform
from pathlib import Path

_AVX512 = {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def mkl_level(cpuinfo: str) -> str | None:
    """The MKL_DEBUG_CPU_TYPE for a processor, given the text of /proc/cpuinfo.

    Paddle bundles MKL 2019, which takes a generic path, several times slower, on AMD. A level
    that the processor lacks would crash it, and on Intel MKL chooses well by itself.
    """
    if "AuthenticAMD" not in cpuinfo:
        return None
    flags = set(cpuinfo.split())
    if flags >= _AVX512:
        return "7"
    return "5" if flags >= {"avx2", "fma"} else None


def tune_cpu(threads: int) -> None:
    """The user's own MKL_DEBUG_CPU_TYPE and MALLOC_ settings stand."""
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists() and (level := mkl_level(cpuinfo.read_text())):
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", level)
    if platform.libc_ver()[0] == "glibc":
        # glibc hands each large tensor back to the kernel, which must zero it again at next use.
        mallopt = ctypes.CDLL(None).mallopt
        if "MALLOC_MMAP_MAX_" not in os.environ:
            mallopt(_M_MMAP_MAX, 0)
        if "MALLOC_TRIM_THRESHOLD_" not in os.environ:
            mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
