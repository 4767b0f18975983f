"""Loading Paddle, tuned for the CPU. Call `load_paddle` before importing a module that uses it."""

import ctypes
import importlib
import os
import platform
import signal
import sys
import threading
import warnings
from importlib.metadata import distributions
from pathlib import Path

from ..core.process import compute_threads

_AVX512 = {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_PACKAGES = ("paddlepaddle-gpu", "paddlepaddle")
# glibc hands each large tensor back to the kernel, which must zero it again at next use. These are
# mallopt's arguments (malloc.h) against that, by the variable with which a user may overrule each.
_MALLOC = {"MALLOC_MMAP_MAX_": (-4, 0), "MALLOC_TRIM_THRESHOLD_": (-1, 2**31 - 1)}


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


def load_paddle(threads: int | None = None) -> None:
    """Import Paddle, tuned for this processor, with `threads` for its arithmetic."""
    warnings.filterwarnings("ignore", message="No ccache found")
    warnings.filterwarnings("ignore", message="When training, we now always track global mean")
    warnings.filterwarnings("ignore", message="Tensor do not have .place. interface")  # to_static
    if "paddle" in sys.modules:
        return
    threads, cpuinfo = threads or compute_threads(), Path("/proc/cpuinfo")
    if cpuinfo.exists() and (level := mkl_level(cpuinfo.read_text())):
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", level)
    for variable, setting in _MALLOC.items():
        if variable not in os.environ and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).mallopt(*setting)
    # Or else, with CUDA, Paddle pins and frees each large batch's memory anew.
    os.environ.setdefault("FLAGS_use_auto_growth_pinned_allocator", "1")
    os.environ.setdefault("GLOG_minloglevel", "2")
    builds = (one for name in _PACKAGES for one in distributions(name=name))
    if any(build.version.startswith("2.") for build in builds):
        # Paddle 2.6 exports a zlib of its own; a library loaded later binds to it and crashes.
        for module in ("zlib", "PIL.Image", "cv2", "pyarrow.parquet"):
            importlib.import_module(module)
    before = signal.getsignal(signal.SIGTERM)
    # Paddle prints a warning, on every import, when it finds more than one thread asked for.
    os.environ.pop("OMP_NUM_THREADS", None)
    os.environ["MKL_NUM_THREADS"] = str(threads)
    import paddle

    os.environ["OMP_NUM_THREADS"] = str(threads)
    paddle.base.core.set_num_threads(threads)
    if threading.current_thread() is threading.main_thread() and before is not None:
        signal.signal(signal.SIGTERM, before)  # Paddle's own handler reports SIGTERM as a crash


def load_paddle_as_guest() -> None:
    """In someone else's program, whose thread settings are followed and left as they were."""
    before = {name: os.environ[name] for name in _THREADS if name in os.environ}
    try:
        load_paddle()
    finally:
        for name in _THREADS:
            os.environ.pop(name, None)
        os.environ.update(before)
