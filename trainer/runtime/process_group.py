"""The processes that train together."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import paddle
from paddle import nn


class ProcessGroup:
    """One process alone. Every method is collective: all members call it, in the same order."""

    rank = 0
    world_size = 1

    @property
    def is_main(self) -> bool:
        """Only the main process writes."""
        return self.rank == 0

    def wrap(self, model: nn.Layer) -> nn.Layer:
        """The model to run micro-batches through."""
        return model

    def micro_batch(self, model: nn.Layer, last: bool) -> AbstractContextManager[object]:
        """Encloses one forward and backward pass. Gradients are averaged after the `last`."""
        return nullcontext()

    def average(self, gradients: paddle.Tensor) -> None:
        """Average the flat gradients in place, if `micro_batch` has not done so."""

    def barrier(self) -> None:
        """Return once every member has come here."""
        self.all_reduce_array(np.zeros(1, np.int64))

    def all_reduce(self, tensor: paddle.Tensor) -> paddle.Tensor:
        """The sum over all members, left on the device."""
        return tensor

    def all_reduce_array(self, array: np.ndarray) -> np.ndarray:
        return array

    def broadcast(self, data: bytes) -> bytes:
        """The main process's `data`, for every member."""
        return data
