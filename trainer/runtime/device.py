"""Choosing the device. Any Paddle device but the CPU counts as a GPU; CUDA's part is in `cuda`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import paddle
from paddle.nn import functional as F

from ..core.errors import UserError
from . import cuda
from .config import DeviceName

_repeatable = False  # process-wide, like the flags of Paddle's that it goes with
_copy_stream = cache(paddle.device.Stream)  # one for each device


@cache
def gpus() -> tuple[str, ...]:
    """Paddle's names for this machine's accelerators, such as gpu:0."""
    kind, count = cuda.KIND, cuda.device_count()
    if paddle.is_compiled_with_xpu():
        kind, count = "xpu", paddle.device.xpu.device_count()
    elif not count and (plugged := paddle.device.get_all_custom_device_type()):
        kind, count = plugged[0], paddle.base.core.get_custom_device_count(plugged[0])
    return tuple(f"{kind}:{index}" for index in range(count))


def gpu_count() -> int:
    return len(gpus())


def on_gpu() -> bool:
    return paddle.get_device() != "cpu"


def on_cuda() -> bool:
    return paddle.get_device().startswith(f"{cuda.KIND}:")


def describe_device(numbered: bool = False) -> str:
    """The current one: cpu, gpu, or a plug-in's name."""
    name = paddle.get_device() if numbered else paddle.get_device().partition(":")[0]
    return f"{name} ({cuda.device_name()})" if on_cuda() else name


def allowed_gpus(name: DeviceName, key: str) -> tuple[str, ...]:
    """The GPUs that `name` may take; none means the CPU. `key` is the param that asked."""
    if name == "cpu" or (name == "auto" and not gpu_count()):
        return ()
    if gpu_count():
        return gpus()
    why = "the installed Paddle is built for the CPU only. Install paddlepaddle-gpu in its place"
    if paddle.is_compiled_with_cuda():
        why = "Paddle sees none. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
    raise UserError(f"{key} asks for a GPU, but {why}, or choose cpu.")


def choose_device(name: DeviceName, key: str) -> str:
    """Paddle's name for the CPU or a GPU: the current one if it is a GPU, or else the first."""
    if allowed := allowed_gpus(name, key):
        return str(paddle.get_device()) if on_gpu() else allowed[0]
    return "cpu"


def select_device(name: DeviceName, key: str) -> None:
    """For the rest of the process, and without regard to other jobs."""
    activate(choose_device(name, key))


def activate(device: str) -> None:
    """Make `device` the current one, and refuse a GPU that computes wrongly."""
    paddle.set_device(device)
    if on_gpu():
        _check_arithmetic(device)


@contextmanager
def using(device: str) -> Iterator[None]:
    """`device` is the current one within this block, and the caller's own after it."""
    before = paddle.get_device()
    try:
        activate(device)
        yield
    finally:
        paddle.set_device(before)


@cache
def _check_arithmetic(device: str) -> None:
    """On a card that its build lacks kernels for, Paddle only logs a warning, and gives zeros."""
    # Paddle's own kernels, cuDNN and cuBLAS, on whole numbers that even TF32 holds.
    values = np.arange(64, dtype=np.float32).reshape(8, 8) % 5 + 1
    try:
        x = paddle.to_tensor(values - 1) + 1
        maps = x.reshape([1, 1, 8, 8])
        pairs = (paddle.matmul(x, x), values @ values), (F.conv2d(maps, maps), (values**2).sum())
        if all(np.allclose(found.numpy(), wanted, rtol=1e-2) for found, wanted in pairs):
            return
        fault = "gives wrong results for a small convolution and product"
    except (OSError, RuntimeError) as error:
        fault = f"fails on a small convolution and product ({str(error).strip()})"
    advice = cuda.build_advice() if on_cuda() else "Install a Paddle that supports it"
    raise UserError(f"{device} {fault}. {advice}, or choose the device cpu.")


def set_repeatable(repeatable: bool) -> None:
    """Keep a GPU to kernels that add in a fixed order. Paddle's CPU kernels always do."""
    global _repeatable
    _repeatable = repeatable
    if on_cuda():
        cuda.set_repeatable(repeatable)


def is_repeatable() -> bool:
    return _repeatable


def upload(array: np.ndarray) -> paddle.Tensor:
    """Copy to the current device without waiting for it."""
    return _to_device(_on_host(array)) if on_gpu() else paddle.to_tensor(array)


def _on_host(array: np.ndarray) -> paddle.Tensor:
    return paddle.to_tensor(array, place=cuda.pinned_place() if on_cuda() else paddle.CPUPlace())


def _to_device(source: paddle.Tensor) -> paddle.Tensor:
    # Not `cuda()`, which knows no plug-in's device. Paddle keeps the source until the copy is done.
    return source._copy_to(paddle.framework._current_expected_place(), False)


class Prefetch:
    """Arrays on their way to the device, on a stream of their own, while it computes.

    Keep this until the device has finished with the tensors. Paddle does not know that two streams
    use their memory, and would hand it to the next copy.
    """

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self._copied = None
        if not on_gpu():
            self._tensors = [paddle.to_tensor(array) for array in arrays]
            return
        self._sources = [_on_host(array) for array in arrays]
        stream = _copy_stream(paddle.get_device())
        if not (on_cuda() and cuda.allocates_by_stream()):
            # The copies may be given memory that the queued work has freed and still uses.
            stream.wait_stream(paddle.device.current_stream())
        with paddle.device.stream_guard(stream):
            self._tensors = [_to_device(source) for source in self._sources]
        self._copied = stream.record_event()

    def tensors(self) -> list[paddle.Tensor]:
        """The device's later work waits for the copies. The host does not."""
        if self._copied is not None:
            paddle.device.current_stream().wait_event(self._copied)
        return self._tensors


def out_of_memory_advice(batch_size: int, accum_steps: int) -> str:
    """Paddle raises MemoryError when a device is full."""
    if batch_size == 1:
        return "Out of memory with train.batch_size 1. Use a smaller model.image_size or model."
    factor = next(n for n in range(2, batch_size + 1) if batch_size % n == 0)
    return (
        f"Out of memory. train.batch_size: {batch_size // factor} with train.accum_steps: "
        f"{accum_steps * factor} needs less, and keeps the effective batch."
    )
