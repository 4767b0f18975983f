"""`runtime.profile`: a trace of a few updates, for chrome://tracing or Perfetto."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import paddle

from .device import gpu_count, on_cuda

_TRACED = (3, 8)  # from and to which update of this process; the first ones are warming up


@contextmanager
def profiling(path: Path | None, say: Callable[[str], None]) -> Iterator[Callable[[], None]]:
    """Yields what to call after each update. With no path, nothing is traced."""
    if path and paddle.is_compiled_with_cuda() and not gpu_count():
        say("runtime.profile: Paddle's GPU build cannot trace without a GPU, so there is no trace.")
        path = None
    if path is None:
        yield lambda: None
        return

    def write(profiler: paddle.profiler.Profiler) -> None:
        profiler.export(str(path), "json")
        say(f"Wrote a trace of a few updates to {path}.")

    kinds = paddle.profiler.ProfilerTarget
    targets = [kinds.CPU, kinds.GPU] if on_cuda() else [kinds.CPU]
    with paddle.profiler.Profiler(targets=targets, scheduler=_TRACED, on_trace_ready=write) as run:
        yield run.step
