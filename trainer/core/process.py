"""The settings of a whole process, its threads, and mapping over them in bounded memory."""

import io
import logging
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def own_the_process() -> None:
    os.environ.setdefault("DVC_NO_ANALYTICS", "1")
    # Loader threads already use the cores; OpenCV's own pool would only fight them.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # as for PIL, below
    warnings.filterwarnings("ignore", module=r"PIL\.")  # damaged metadata, and large images
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would give a file or a pipe its code page, which may lack a label's letters.
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )


def ordered_map(
    function: Callable[[A], B], items: Iterable[A], workers: int, ahead: int
) -> Generator[B, None, None]:
    """Like `map`, on `workers` threads (0: on this one), at most `ahead` items in advance."""
    if workers == 0:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[B]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def kill_tree(pid: int) -> None:
    """A process and all that it started."""
    import psutil

    top = psutil.Process(pid)
    for process in (*top.children(recursive=True), top):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def compute_threads(processes: int = 1) -> int:
    """For each process's arithmetic: what OMP_NUM_THREADS asks, or its part of the cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(asked) if asked.isdecimal() else 0) or max(1, core_count() // processes)


def core_count() -> int:
    """The cores that this process may use, by its affinity and its container's CPU quota."""
    from loky import cpu_count  # slow to import

    return int(cpu_count())
