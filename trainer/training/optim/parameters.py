"""A network's changing tensors, handled one by one through Paddle's public calls.

This is the plain path. `FlatParameters` does the same in a few operations an update.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import paddle

from ...models.tensors import Tensors
from ...runtime.process_group import ProcessGroup

Named = Mapping[str, paddle.Tensor]


class Parameters:
    """A flat tensor here is float32, with each group's parameters and then the statistics."""

    _align = 1  # floats

    def __init__(self, groups: Sequence[Named], statistics: Named) -> None:
        """`groups` are the trained parameters; `statistics` change in the forward pass."""
        self.trained = {name: tensor for group in groups for name, tensor in group.items()}
        self._statistics = list(statistics.values())
        self._tensors = self.trained | dict(statistics)
        self._places: dict[str, tuple[int, int]] = {}
        self._bounds = [0]
        for group in (*groups, statistics):
            end = self._bounds[-1]
            for name, tensor in group.items():
                size = math.prod(tensor.shape)
                self._places[name] = (end, end + size)
                end += math.ceil(size / self._align) * self._align
            self._bounds.append(end)

    def read(self) -> paddle.Tensor:
        """Flat. It may be the live memory: clone it to keep it."""
        return _flattened(list(self._tensors.values()))

    def write(self, flat: paddle.Tensor) -> None:
        _fill(list(self._tensors.values()), flat)

    def read_statistics(self) -> paddle.Tensor | None:
        return _flattened(self._statistics) if self._statistics else None

    def write_statistics(self, flat: paddle.Tensor) -> None:
        _fill(self._statistics, flat)

    def blend_into(self, average: paddle.Tensor, share: float) -> None:
        """`average += share * (values - average)`, in place."""
        average.lerp_(self.read(), paddle.full([1], share))

    def grad_norm(self) -> paddle.Tensor:
        """float32 [1], left on the device."""
        return _flattened(self._grads()).square().sum().sqrt().reshape([1])

    def average_grads(self, group: ProcessGroup) -> None:
        if group.world_size > 1:
            flat = _flattened(self._grads())
            group.average(flat)
            _fill(self._grads(), flat)

    def scale_grads(self, factor: float) -> None:
        for grad in self._grads():
            grad.detach().scale_(factor)

    def zero_grads(self) -> None:
        for parameter in self.trained.values():
            parameter.clear_gradient()

    def _grads(self) -> list[paddle.Tensor]:
        return [p.grad for p in self.trained.values() if p.grad is not None]

    def after_compiling(self) -> None:
        """Call after each forward pass under to_static."""

    def check(self) -> None:
        """Call after the first backward pass."""

    def split(self, flat: paddle.Tensor) -> Tensors:
        """A flat tensor as named arrays on the host."""
        array = flat.numpy()
        return {
            name: array[start:stop].reshape(tuple(self._tensors[name].shape))
            for name, (start, stop) in self._places.items()
        }

    def join(self, tensors: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of `split`."""
        flat = np.zeros(self._bounds[-1], np.float32)
        for name, (start, stop) in self._places.items():
            flat[start:stop] = tensors[name].ravel()
        return flat


def _flattened(tensors: list[paddle.Tensor]) -> paddle.Tensor:
    return paddle.concat([tensor.detach().reshape([-1]) for tensor in tensors])


def _fill(tensors: list[paddle.Tensor], flat: paddle.Tensor) -> None:
    parts = paddle.split(flat, [math.prod(tensor.shape) for tensor in tensors])
    for tensor, part in zip(tensors, parts, strict=True):
        paddle.assign(part.reshape(tensor.shape), tensor.detach())
