"""Loading Paddle, tuned for the CPU. Call `load_paddle` before importing a module that uses it."""

import ctypes
import importlib
import os
import platform
import signal
import sys
import threading
import warnings
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from ..core.process import compute_threads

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


def load_paddle(threads: int | None = None) -> None:
    """Import Paddle, tuned for this processor, with `threads` for its arithmetic."""
    warnings.filterwarnings("ignore", message="No ccache found")
    warnings.filterwarnings("ignore", message="When training, we now always track global mean")
    warnings.filterwarnings("ignore", message="Tensor do not have .place. interface")  # to_static
    if "paddle" in sys.modules:
        return
    tune_cpu(threads or compute_threads())
    # Or else, with CUDA, Paddle pins and frees each large batch's memory anew.
    os.environ.setdefault("FLAGS_use_auto_growth_pinned_allocator", "1")
    os.environ.setdefault("GLOG_minloglevel", "2")
    if _is_paddle_2():
        # Paddle 2.6 exports a zlib of its own; a library loaded later binds to it and crashes.
        for module in ("zlib", "PIL.Image", "cv2", "pyarrow.parquet"):
            importlib.import_module(module)
    before = signal.getsignal(signal.SIGTERM)
    # Paddle prints a warning, on every import, when it finds more than one thread asked for.
    wanted = os.environ.pop("OMP_NUM_THREADS")
    import paddle

    os.environ["OMP_NUM_THREADS"] = wanted
    paddle.base.core.set_num_threads(int(wanted))
    if threading.current_thread() is threading.main_thread() and before is not None:
        signal.signal(signal.SIGTERM, before)  # Paddle's own handler reports SIGTERM as a crash


def load_paddle_as_guest() -> None:
    """In someone else's program, whose thread settings are followed and left as they were."""
    before = {name: os.environ.get(name) for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS")}
    try:
        load_paddle()
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _is_paddle_2() -> bool:
    for package in ("paddlepaddle-gpu", "paddlepaddle"):
        try:
            return version(package).startswith("2.")
        except PackageNotFoundError:
            continue
    return False
