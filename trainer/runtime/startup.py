"""Loading Paddle. Call `load_paddle` before importing any module that imports it."""

import importlib
import os
import signal
import sys
import threading
import warnings
from importlib.metadata import PackageNotFoundError, version

from ..core.threads import compute_threads
from .cpu import tune_cpu
from .cuda import tune_allocator


def load_paddle(threads: int | None = None) -> None:
    """Import Paddle, tuned for this processor, with `threads` for its arithmetic."""
    warnings.filterwarnings("ignore", message="No ccache found")
    warnings.filterwarnings("ignore", message="When training, we now always track global mean")
    warnings.filterwarnings("ignore", message="Tensor do not have .place. interface")  # to_static
    if "paddle" in sys.modules:
        return
    tune_cpu(threads or compute_threads())
    tune_allocator()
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
