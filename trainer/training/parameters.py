"""A network's changing tensors: one by one, or end to end in one buffer; and their EMA."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import paddle

from ..core.errors import UserError, listed
from ..models.tensors import Tensors
from ..runtime.cpu_kernels.flat import flat_norm, move_towards
from ..runtime.device import upload
from ..runtime.process_group import ProcessGroup

Named = Mapping[str, paddle.Tensor]


class Parameters:
    """The plain path, through Paddle's public calls.

    A flat tensor here is float32, with each group's parameters and then the statistics.
    """

    _align = 1  # floats

    def __init__(self, groups: Sequence[Named], statistics: Named) -> None:
        """`groups` are the trained parameters; `statistics` change in the forward pass."""
        self.trained = {name: tensor for group in groups for name, tensor in group.items()}
        self._tensors = self.trained | dict(statistics)
        self._values, self.statistics = list(self._tensors.values()), list(statistics.values())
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
        return flattened(self._values)

    def write(self, flat: paddle.Tensor) -> None:
        fill(self._values, flat)

    def blend_into(self, average: paddle.Tensor, fraction: float) -> None:
        """`average += fraction * (values - average)`, in place."""
        average.lerp_(self.read(), paddle.full([1], fraction))

    def grad_norm(self) -> paddle.Tensor:
        """float32 [1], left on the device."""
        return flattened(self._grads()).square().sum().sqrt().reshape([1])

    def average_grads(self, group: ProcessGroup) -> None:
        if group.world_size > 1:
            group.average(flat := flattened(self._grads()))
            fill(self._grads(), flat)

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


def flattened(tensors: list[paddle.Tensor]) -> paddle.Tensor:
    if len(tensors) == 1 and tensors[0].ndim == 1:
        return tensors[0].detach()
    return paddle.concat([tensor.detach().reshape([-1]) for tensor in tensors])


def fill(tensors: list[paddle.Tensor], flat: paddle.Tensor) -> None:
    sizes = [math.prod(tensor.shape) for tensor in tensors]
    parts = paddle.split(flat, sizes) if len(sizes) > 1 else [flat]
    for tensor, part in zip(tensors, parts, strict=True):
        paddle.assign(part.reshape(tensor.shape), tensor.detach())


class FlatParameters(Parameters):
    """Each parameter, and its gradient, is a view of one buffer, so an update is a few operations.

    The private calls are those that Paddle's own sharded optimizer uses to the same end.
    """

    _align = 64  # floats: 256 bytes, the alignment of Paddle's own GPU allocations

    def __init__(self, groups: Sequence[Named], statistics: Named) -> None:
        super().__init__(groups, statistics)
        self.values = upload(self.join({name: t.numpy() for name, t in self._tensors.items()}))
        self.gradients = paddle.zeros([self._bounds[-2]])
        self._values = [self.values]
        self.statistics = [self.values._slice(*self._bounds[-2:])] if statistics else []
        for name, tensor in self._tensors.items():
            self._attach(tensor, *self._places[name])

    def _attach(self, tensor: paddle.Tensor, start: int, stop: int) -> None:
        self.values._slice(start, stop)._share_buffer_to(tensor)
        if not tensor.stop_gradient:
            gradient = self.gradients._slice(start, stop)
            gradient.get_tensor()._set_dims(list(tensor.shape))
            tensor._copy_gradient_from(gradient)

    def blend_into(self, average: paddle.Tensor, fraction: float) -> None:
        move_towards(average, self.values, fraction)

    def grad_norm(self) -> paddle.Tensor:
        return flat_norm(self.gradients)

    def average_grads(self, group: ProcessGroup) -> None:
        group.average(self.gradients)

    def scale_grads(self, factor: float) -> None:
        self.gradients.scale_(factor)

    def zero_grads(self) -> None:
        self.gradients.zero_()

    def after_compiling(self) -> None:
        """to_static drops the gradients' memory each time that it compiles for a new shape."""
        for name, tensor in self.trained.items():
            if tensor.grad is None or not tensor.grad._is_shared_buffer_with(self.gradients):
                self._attach(tensor, *self._places[name])

    def group_parameter(self, index: int) -> paddle.Tensor:
        """A whole group as one parameter, for an optimizer that works element by element."""
        start, stop = self._bounds[index : index + 2]
        zeros = paddle.nn.initializer.Constant(0)
        attributes = paddle.ParamAttr(name=f"group{index}", initializer=zeros)
        with paddle.utils.unique_name.guard():  # or else a process could use each name only once
            parameter = paddle.create_parameter([stop - start], "float32", attr=attributes)
        self._attach(parameter, start, stop)
        return parameter

    def check(self) -> None:
        """A tensor that left the buffer would silently stop learning, so make sure none has."""
        loose = [
            name
            for name, tensor in self._tensors.items()
            if not tensor._is_shared_buffer_with(self.values)
            or (name in self.trained and not tensor.grad._is_shared_buffer_with(self.gradients))
        ]
        if loose:
            raise UserError(
                f"These tensors were replaced during a training pass: {listed(loose)}. A backbone "
                "must change its parameters and buffers in place, and have dense gradients. "
                "train.fast_paths: false lifts that."
            )


class Ema:
    """An exponential moving average of the weights, BatchNorm statistics included."""

    def __init__(self, live: Parameters, decay: float) -> None:
        self._live, self._decay = live, decay
        self.values = live.read().clone()

    def update(self, applied: int) -> None:
        """`applied` counts the updates before this one that were not skipped."""
        # The decay grows to its setting, so that a short run's average is not its initial weights.
        decay = min(self._decay, (1 + applied) / (10 + applied))
        self._live.blend_into(self.values, 1 - decay)

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        """Let the network run on the averaged weights."""
        raw = self._live.read().clone()
        self._live.write(self.values)
        try:
            yield
        finally:
            self._live.write(raw)
