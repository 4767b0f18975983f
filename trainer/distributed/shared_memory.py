"""A faster gradient exchange for CPU processes on one machine.

gloo sends the gradients through loopback sockets, in buckets that DataParallel copies in and out.
Here they pass through memory that the processes share, and gloo only keeps them in step.
"""

import ctypes
import mmap
import os
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import paddle
from paddle import nn

from .parallel import DistributedGroup


class SharedMemoryGroup(DistributedGroup):
    def __init__(self, descriptor: int) -> None:
        """`descriptor` is an anonymous file that every member inherited from the supervisor."""
        super().__init__()
        self._descriptor = descriptor
        self._slots: np.ndarray | None = None  # float32 [members, gradients]

    def wrap(self, model: nn.Layer) -> nn.Layer:
        return model  # every member built the same weights, from one seed

    def micro_batch(self, model: nn.Layer, last: bool) -> AbstractContextManager[object]:
        return nullcontext()

    def average(self, gradients: paddle.Tensor) -> None:
        """Each member averages one part, in rank order, and then collects the others' parts."""
        length = gradients.shape[0]
        own = np.ctypeslib.as_array((ctypes.c_float * length).from_address(gradients.data_ptr()))
        if self._slots is None:
            os.ftruncate(self._descriptor, own.nbytes * self.world_size)
            memory = mmap.mmap(self._descriptor, own.nbytes * self.world_size)
            self._slots = np.frombuffer(memory, np.float32).reshape(self.world_size, length)
        parts = [
            slice(length * r // self.world_size, length * (r + 1) // self.world_size)
            for r in range(self.world_size)
        ]
        others, mine = [r for r in range(self.world_size) if r != self.rank], parts[self.rank]
        for other in others:
            self._slots[self.rank, parts[other]] = own[parts[other]]
        self.barrier()
        with np.errstate(all="ignore"):  # the caller reports a gradient that is not finite
            for other in others:
                own[mine] += self._slots[other, mine]
            own[mine] /= self.world_size
        self._slots[self.rank, mine] = own[mine]
        self.barrier()
        for other in others:
            own[parts[other]] = self._slots[other, parts[other]]
