"""A network's changing tensors, laid end to end in one buffer.

Each parameter, and its gradient, becomes a view of that buffer. EMA, clipping, zeroing and the
optimizer then cost a few operations an update, however many tensors the network has. The private
calls are those that Paddle's own sharded optimizer uses to the same end.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import paddle

from ...core.errors import UserError, listed
from ...models.tensors import Tensors
from ...runtime.device import upload

_ALIGN = 64  # floats: 256 bytes, the alignment of Paddle's own GPU allocations


class FlatParameters:
    def __init__(
        self, groups: Sequence[Mapping[str, paddle.Tensor]], statistics: Mapping[str, paddle.Tensor]
    ) -> None:
        """`groups` are the trained parameters; `statistics` change in the forward pass."""
        self.trained = {name: tensor for group in groups for name, tensor in group.items()}
        self._tensors = self.trained | dict(statistics)
        self._places: dict[str, tuple[int, int]] = {}
        self._bounds = [0]
        for group in (*groups, statistics):
            end = self._bounds[-1]
            for name, tensor in group.items():
                size = math.prod(tensor.shape)
                self._places[name] = (end, end + size)
                end += math.ceil(size / _ALIGN) * _ALIGN
            self._bounds.append(end)
        self.values = upload(self.join({name: t.numpy() for name, t in self._tensors.items()}))
        self.gradients = paddle.zeros([self._bounds[-2]])
        self.statistics = self.values._slice(*self._bounds[-2:]) if statistics else None
        for name, tensor in self._tensors.items():
            self._attach(tensor, *self._places[name])

    def _attach(self, tensor: paddle.Tensor, start: int, stop: int) -> None:
        self.values._slice(start, stop)._share_buffer_to(tensor)
        if not tensor.stop_gradient:
            gradient = self.gradients._slice(start, stop)
            gradient.get_tensor()._set_dims(list(tensor.shape))
            tensor._copy_gradient_from(gradient)

    def reattach_gradients(self) -> None:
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

    def split(self, flat: paddle.Tensor) -> Tensors:
        """A buffer laid out like `values`, as named arrays on the host."""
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

    def check_views(self) -> None:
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
                "must change its parameters and buffers in place, and have dense gradients."
            )
