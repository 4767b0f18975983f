"""Choosing the device, and moving arrays to it."""

import numpy as np
import paddle

from trainer.core.errors import UserError
from trainer.runtime.config import DeviceName


def gpu_count() -> int:
    return int(paddle.device.cuda.device_count()) if paddle.is_compiled_with_cuda() else 0


def on_gpu() -> bool:
    return str(paddle.get_device()).startswith("gpu")


def select_device(name: DeviceName, key: str, index: int = 0) -> None:
    """Make the CPU, or GPU number `index`, the current device. `key` is the param that asked."""
    if name == "cpu" or (name == "auto" and not gpu_count()):
        paddle.set_device("cpu")
    elif not paddle.is_compiled_with_cuda():
        raise UserError(
            f"{key} asks for a GPU, but the installed Paddle is built for the CPU only. "
            "Install paddlepaddle-gpu in its place, or choose cpu."
        )
    elif not gpu_count():
        raise UserError(
            f"{key} asks for a GPU, but Paddle sees none. Check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES, or choose cpu."
        )
    elif index >= gpu_count():
        raise UserError(
            f"train.processes needs a GPU for each process, and Paddle sees {gpu_count()} here."
        )
    else:
        paddle.set_device(f"gpu:{index}")


def describe_device() -> str:
    return f"gpu ({paddle.device.cuda.get_device_name()})" if on_gpu() else "cpu"


def upload(array: np.ndarray) -> paddle.Tensor:
    """Copy to the current device without waiting for it."""
    if on_gpu():
        # Only a copy from pinned memory is asynchronous. Paddle keeps the source until it is done.
        return paddle.to_tensor(array, place=paddle.CUDAPinnedPlace()).cuda(blocking=False)
    return paddle.to_tensor(array)


def set_repeatable(repeatable: bool) -> None:
    """Keep a GPU to kernels that add in a fixed order. Paddle's CPU kernels always do."""
    if on_gpu():
        paddle.set_flags(
            {
                "FLAGS_cudnn_deterministic": repeatable,
                "FLAGS_embedding_deterministic": int(repeatable),
                "FLAGS_cudnn_exhaustive_search": not repeatable,  # it picks by timing
            }
        )


def out_of_memory_advice(batch_size: int, accum_steps: int) -> str:
    """Paddle raises MemoryError when a device is full."""
    if batch_size == 1:
        return "Out of memory with train.batch_size 1. Use a smaller model.image_size or model."
    factor = next(n for n in range(2, batch_size + 1) if batch_size % n == 0)
    return (
        f"Out of memory. train.batch_size: {batch_size // factor} with train.accum_steps: "
        f"{accum_steps * factor} needs less, and keeps the effective batch."
    )
