"""Arithmetic over the flat buffers: AdamW's step, the moving average and the norm.

Paddle's CPU kernels for these take one number at a time, on one thread. On a CPU, NumPy works on
the same memory instead, in pieces that fit the cache. On a GPU, these are Paddle's own kernels.
"""

import ctypes
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import paddle

_PIECE = 2**16  # floats
_pool = ThreadPoolExecutor()  # it starts its threads on first use


def flat_norm(flat: paddle.Tensor) -> paddle.Tensor:
    """float32 [1], left on the device."""
    # Not `dot`: on a GPU, Paddle 2.6's adds in no fixed order.
    squares = paddle.matmul(flat, flat) if flat.place.is_cpu_place() else flat.square().sum()
    return squares.sqrt().reshape([1])


def move_towards(values: paddle.Tensor, target: paddle.Tensor, fraction: float) -> None:
    """`values += fraction * (target - values)`, in place."""
    if not values.place.is_cpu_place():
        values.lerp_(target, paddle.full([1], fraction))
        return

    def move(piece: np.ndarray, goal: np.ndarray) -> None:
        gap = goal - piece
        gap *= fraction
        piece += gap

    _in_pieces(move, values, target)


class AdamW(paddle.optimizer.AdamW):
    """Paddle's AdamW with its state and its formula, for float32 and without AMSGrad."""

    def _append_optimize_op(self, block: Any, param_and_grad: Any) -> Any:
        if isinstance(param_and_grad, dict):
            param_and_grad = self._update_param_group(param_and_grad)
        parameter, gradient = param_and_grad
        if not parameter.place.is_cpu_place():
            return super()._append_optimize_op(block, param_and_grad)
        state = partial(self._get_accumulator_master, param=parameter)
        moments = state(self._moment1_acc_str), state(self._moment2_acc_str)
        power1, power2 = (as_array(state(f"beta{number}_pow_acc")) for number in (1, 2))
        beta1, beta2 = np.float32(self._beta1), np.float32(self._beta2)
        scaled_lr = self._create_param_lr(param_and_grad)
        lr, unbias = as_array(scaled_lr).item(), math.sqrt(1 - power2.item())
        kept, epsilon = 1 - lr * self._weight_decay, self._epsilon * unbias
        stride = lr * unbias / (1 - power1.item())

        def step(
            weights: np.ndarray, grad: np.ndarray, mean: np.ndarray, square: np.ndarray
        ) -> None:
            work = grad * (1 - beta1)
            mean *= beta1
            mean += work
            np.square(grad, out=work)
            work *= 1 - beta2
            square *= beta2
            square += work
            np.sqrt(square, out=work)
            work += epsilon
            np.divide(mean, work, out=work)
            work *= stride
            weights *= kept
            weights -= work

        _in_pieces(step, parameter, gradient, *moments)
        power1 *= beta1
        power2 *= beta2
        return None


def as_array(tensor: paddle.Tensor) -> np.ndarray:
    """The memory of a dense float32 or uint8 tensor on the CPU, which the caller keeps alive."""
    assert tensor.is_contiguous() and tensor.place.is_cpu_place()
    number: Any = {paddle.float32: ctypes.c_float, paddle.uint8: ctypes.c_uint8}[tensor.dtype]
    memory = (number * math.prod(tensor.shape)).from_address(tensor.data_ptr())
    return np.frombuffer(memoryview(memory), number).reshape(tensor.shape)


def _in_pieces(change: Callable[..., None], *tensors: paddle.Tensor) -> None:
    """Each number's result is its own, so neither pieces nor threads can change a bit of it."""
    arrays = [as_array(tensor) for tensor in tensors]
    starts = range(0, len(arrays[0]), _PIECE)
    threads = min(int(os.environ.get("OMP_NUM_THREADS", "1")), -(-len(starts) // 8))

    def work(thread: int) -> None:
        with np.errstate(all="ignore"):  # a run that diverges is reported by its next loss
            for start in starts[thread::threads]:
                change(*(array[start : start + _PIECE] for array in arrays))

    others = _pool.map(work, range(1, threads))
    work(0)
    list(others)
