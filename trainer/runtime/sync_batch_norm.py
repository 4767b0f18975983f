"""BatchNorm over the images of all processes.

Paddle's SyncBatchNorm is not used. It reduces only where it finds a communicator, and says nothing
where it does not; and it cannot leave out the blanks of a process that has no image.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import paddle
from paddle import nn

from ..models.heads import without_amp
from .device import on_gpu
from .process_group import ProcessGroup

_BATCH_NORMS = (nn.BatchNorm1D, nn.BatchNorm2D, nn.BatchNorm3D)


def syncs_batch_norm(asked: bool, processes: int) -> bool:
    return asked and processes > 1 and on_gpu()


class _AllReduce(paddle.autograd.PyLayer):
    """A sum over the processes. Every process's loss depends on it, so its grads add up too."""

    @staticmethod
    def forward(context: Any, values: paddle.Tensor, group: ProcessGroup) -> paddle.Tensor:
        context.group = group
        return group.all_reduce(values.clone())

    @staticmethod
    def backward(context: Any, grad: paddle.Tensor) -> paddle.Tensor:
        return context.group.all_reduce(grad.clone())


class SyncBatchNorm:
    def __init__(self, model: nn.Layer, group: ProcessGroup) -> None:
        """Takes over the training pass of the model's BatchNorm layers, and keeps their tensors."""
        self._group = group
        self._weight = 1.0  # of this process's images
        for layer in model.sublayers():
            if isinstance(layer, _BATCH_NORMS):
                layer.forward = partial(self._forward, layer)

    @contextmanager
    def leaving_out(self) -> Iterator[None]:
        """Within this block, this process joins each exchange and its images count for nothing."""
        self._weight = 0.0
        try:
            yield
        finally:
            self._weight = 1.0

    def _forward(self, layer: nn.Layer, inputs: paddle.Tensor) -> paddle.Tensor:
        if not layer.training or layer._use_global_stats:
            return type(layer).forward(layer, inputs)
        channels = 1 if layer._data_format.startswith("NC") else inputs.ndim - 1
        shape = [-1 if axis == channels else 1 for axis in range(inputs.ndim)]
        with without_amp():
            # Near their mean, the squares lose few digits to the subtraction in the variance.
            centred = inputs.astype("float32") - layer._mean.clone().reshape(shape)
            offset, variance = self._moments(centred, channels)
            rate = 1 - layer._momentum
            layer._mean.add_(rate * offset.detach())
            layer._variance.add_(rate * (variance.detach() - layer._variance))
            gain = paddle.rsqrt(variance + layer._epsilon)
            if layer.weight is not None:
                gain = gain * layer.weight
            shift = -offset * gain if layer.bias is None else layer.bias - offset * gain
            return (centred * gain.reshape(shape) + shift.reshape(shape)).astype(inputs.dtype)

    def _moments(self, values: paddle.Tensor, channels: int) -> tuple[paddle.Tensor, paddle.Tensor]:
        """Each channel's mean and variance over all processes, in one message."""
        axes = [axis for axis in range(values.ndim) if axis != channels]
        count = paddle.full([values.shape[channels]], math.prod(values.shape[a] for a in axes))
        own = paddle.stack([values.sum(axes), values.square().sum(axes), count])
        sums, squares, count = _AllReduce.apply(own * self._weight, self._group).unbind()
        mean = sums / count
        return mean, (squares / count - mean.square()).clip(min=0)
