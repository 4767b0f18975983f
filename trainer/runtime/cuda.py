"""All that is particular to NVIDIA's cards. Importing it loads no Paddle."""

import ctypes
import os
import sys
from functools import partial
from importlib import import_module
from typing import Any

from ..core.errors import UserError

KIND = "gpu"  # Paddle's name for a CUDA device
_LEAST_CAPABILITY = {"float16": 7, "bfloat16": 8}
_paddle = partial(import_module, "paddle")


class UnsupportedPrecision(UserError):
    """On a GPU that is too old, Paddle would only warn, and run in float32."""


def forbid_tf32() -> None:
    """Before the first operator. cuDNN and cuBLAS otherwise round float32 inputs to 10 bits."""
    if device_count():
        # NVIDIA's libraries read this themselves, so it holds on every version of Paddle.
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")


def device_count() -> int:
    return int(_paddle().device.cuda.device_count()) if _paddle().is_compiled_with_cuda() else 0


def device_name() -> str:
    return str(_paddle().device.cuda.get_device_name())


def capability() -> tuple[int, int]:
    return _paddle().device.cuda.get_device_capability()


def physical_name(gpu: str) -> str:
    """The machine's name for gpu:0: CUDA_VISIBLE_DEVICES numbers cards anew for each process."""
    (kind, index), visible = gpu.split(":"), os.environ.get("CUDA_VISIBLE_DEVICES")
    return f"{kind}-{visible.split(',')[int(index)].strip() if visible and kind == KIND else index}"


def pinned_place() -> Any:
    """Only a copy from pinned memory is asynchronous."""
    return _paddle().CUDAPinnedPlace()


def allocates_by_stream() -> bool:
    """Whether `stream_guard` also switches to that stream's own pool of memory.

    `GPUContext::SetCUDAStream` (phi/backends/gpu/gpu_context.cc) does so in Paddle 3, except on
    Windows. In 2.6 it changes the stream alone.
    """
    return sys.platform != "win32" and not _paddle().__version__.startswith("2.")


def set_repeatable(repeatable: bool) -> None:
    flags = {
        "FLAGS_cudnn_deterministic": repeatable,
        "FLAGS_embedding_deterministic": int(repeatable),
        "FLAGS_cudnn_exhaustive_search": not repeatable,  # it picks by timing
    }
    _paddle().set_flags(flags)


def settings() -> dict[str, str]:
    """Those that change the last bits of a result."""
    flags = _paddle().get_flags(["FLAGS_cudnn_deterministic"])
    tf32 = "off" if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0" else "allowed"
    return {name: str(value) for name, value in flags.items()} | {"TF32": tf32}


def float32_operators(dtype: str, repeatable: bool) -> set[str]:
    """The operators to keep out of AMP. Any accelerator gets these, so that tests can see them."""
    operators = {"depthwise_conv2d"}  # its filter gradient would be summed in 16 bits
    if repeatable and dtype == "bfloat16":
        # Paddle has no cuDNN pooling in bfloat16, and its own backward pass adds in any order.
        operators.add("pool2d")
    return operators


def require_dtype(dtype: str) -> None:
    needed = _LEAST_CAPABILITY[dtype]
    if capability()[0] < needed:
        raise UnsupportedPrecision(
            f"{dtype} needs a GPU of compute capability {needed}.0 or more. Choose another "
            "amp.dtype, or amp.level O0."
        )


def require_nccl() -> None:
    """Paddle 3's wheels bring NCCL with them. 2.6 opens the system's, by its unversioned name."""
    if sys.platform != "linux" or not _paddle().__version__.startswith("2."):
        return
    folder = os.environ.get("FLAGS_nccl_dir")  # noqa: SIM112
    try:
        ctypes.CDLL(f"{folder}/libnccl.so" if folder else "libnccl.so")
    except OSError:
        raise UserError(
            "train.processes: several GPUs need libnccl.so, which Paddle 2.6 does not bring. "
            "Install NCCL (Ubuntu: libnccl-dev), or add its folder to LD_LIBRARY_PATH."
        ) from None


def build_advice() -> str:
    """For a card that this Paddle cannot drive. The Makefile chooses by the same rule."""
    major, minor = capability()
    build = "cu129" if major >= 10 else "cu126" if major >= 7 else "cu118"
    return (
        f"The card has compute capability {major}.{minor}. Install Paddle's {build} build "
        f"(in a clone: make PADDLE=gpu CUDA={build}; see docs/install.md)"
    )
