"""A network's changing tensors, laid end to end in one buffer.

Each parameter, and its gradient, becomes a view of that buffer. EMA, clipping, zeroing and the
optimizer then cost a few operations an update, however many tensors the network has. The private
calls are those that Paddle's own sharded optimizer uses to the same end.
"""

from collections.abc import Sequence

import paddle

from ...core.errors import UserError, listed
from ...cpu_kernels.flat import flat_norm, move_towards
from ...runtime.device import upload
from ...runtime.process_group import ProcessGroup
from .parameters import Named, Parameters


class FlatParameters(Parameters):
    _align = 64  # floats: 256 bytes, the alignment of Paddle's own GPU allocations

    def __init__(self, groups: Sequence[Named], statistics: Named) -> None:
        super().__init__(groups, statistics)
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

    def read(self) -> paddle.Tensor:
        return self.values

    def write(self, flat: paddle.Tensor) -> None:
        paddle.assign(flat, self.values)

    def read_statistics(self) -> paddle.Tensor | None:
        return self.statistics

    def write_statistics(self, flat: paddle.Tensor) -> None:
        paddle.assign(flat, self.statistics)

    def blend_into(self, average: paddle.Tensor, share: float) -> None:
        move_towards(average, self.values, share)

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
