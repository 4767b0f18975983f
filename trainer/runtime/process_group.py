"""The processes that train together, and how a worker joins them: NCCL for GPUs, gloo for CPUs."""

import mmap
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import numpy as np
import paddle
from paddle import distributed, nn

from ..core.files import write_text
from . import cuda
from .config import DeviceName
from .cpu_kernels.flat import as_array
from .device import activate, on_cuda, on_gpu
from .reservation import reserve_devices
from .workers import MEMORY_VARIABLE, Assignment

_BACKENDS = {"cpu": "gloo", cuda.KIND: "nccl", "xpu": "bkcl"}  # any plug-in's device has xccl


class ProcessGroup:
    """By default, one process alone. All members call each method, in the same order."""

    def __init__(self, rank: int = 0, world_size: int = 1) -> None:
        self.rank, self.world_size = rank, world_size

    @property
    def is_main(self) -> bool:
        """Only the main process writes."""
        return self.rank == 0

    def wrap(self, model: nn.Layer) -> nn.Layer:
        """The model to run micro-batches through."""
        return paddle.DataParallel(model) if self.world_size > 1 else model

    def micro_batch(self, model: nn.Layer, last: bool) -> AbstractContextManager[object]:
        """Encloses one forward and backward pass. Gradients are averaged after the `last`."""
        return nullcontext() if last or type(model) is not paddle.DataParallel else model.no_sync()

    def average(self, gradients: paddle.Tensor) -> None:
        """Average the flat gradients in place, if `micro_batch` has not done so."""

    def barrier(self) -> None:
        """Return once every member has come here."""
        self.all_reduce_array(np.zeros(1, np.int64))

    def all_reduce(self, tensor: paddle.Tensor) -> paddle.Tensor:
        """The sum over all members, left on the device."""
        if self.world_size > 1:
            distributed.all_reduce(tensor)  # gloo has no average
        return tensor

    def all_reduce_array(self, array: np.ndarray) -> np.ndarray:
        return self.all_reduce(paddle.to_tensor(array)).numpy() if self.world_size > 1 else array

    def broadcast(self, data: bytes) -> bytes:
        """The main process's `data`, for every member."""
        # As tensors, because Paddle's object collectives would unpickle what the network sends.
        own = data if self.is_main else b""
        length = int(self.all_reduce_array(np.array([len(own)], np.int64))[0])
        if length == 0 or self.world_size == 1:
            return own
        padded = own.ljust(length + -length % 4, b"\0")
        tensor = paddle.to_tensor(np.frombuffer(padded, np.int32))
        distributed.broadcast(tensor, src=0)
        return bytes(tensor.numpy().tobytes()[:length])


class SharedMemoryGroup(ProcessGroup):
    """CPU processes on one machine. Every member built the same weights, from one seed.

    gloo only keeps them in step: its loopback sockets, and DataParallel's copies into buckets, are
    slower than shared memory.
    """

    def __init__(self, rank: int, world_size: int, descriptor: int) -> None:
        """`descriptor` is an anonymous file that every member inherited from the supervisor."""
        super().__init__(rank, world_size)
        self._descriptor = descriptor
        self._rows: np.ndarray | None = None

    def wrap(self, model: nn.Layer) -> nn.Layer:
        return model

    def average(self, gradients: paddle.Tensor) -> None:
        """Each member averages one part of everyone's, in rank order, into a last row."""
        own, shape = as_array(gradients), (self.world_size + 1, gradients.shape[0])
        if self._rows is None:
            os.ftruncate(self._descriptor, own.nbytes * shape[0])
            self._rows = np.ndarray(shape, np.float32, mmap.mmap(self._descriptor, 0))
        self._rows[self.rank] = own
        self.barrier()
        part = np.array_split(self._rows, self.world_size, axis=1)[self.rank]
        with np.errstate(all="ignore"):  # the caller reports a gradient that is not finite
            np.mean(part[:-1], axis=0, out=part[-1])
        self.barrier()
        own[:] = self._rows[-1]


@contextmanager
def join_group(
    device: DeviceName, assignment: Assignment, key: str = "train.device"
) -> Iterator[ProcessGroup]:
    """Take this process's device, and meet the others. `key` is the param of `device`."""
    listing = assignment.folder / "devices"
    with ExitStack() as stack:
        if assignment.local_rank == 0:  # it reserves for all; if it fails, the supervisor ends them
            devices = stack.enter_context(reserve_devices(device, key, assignment.local_size))
            write_text(listing, " ".join(devices))
        while not listing.exists():
            time.sleep(0.02)
        activate(own := listing.read_text().split()[assignment.local_rank])
        if on_cuda():
            cuda.require_nccl()
        kind, _, index = own.partition(":")
        os.environ["PADDLE_DISTRI_BACKEND"] = _BACKENDS.get(kind, "xccl")
        if on_gpu():
            os.environ[f"FLAGS_selected_{kind}s"] = index
        # Paddle connects to a store once. As rank 0 it would open its own, on every interface.
        rank, os.environ["PADDLE_TRAINER_ID"] = os.environ["PADDLE_TRAINER_ID"], "1"
        paddle.base.core.create_or_get_global_tcp_store()
        os.environ["PADDLE_TRAINER_ID"] = rank
        distributed.init_parallel_env()
        memory = None if on_gpu() else os.environ.get(MEMORY_VARIABLE)
        place = distributed.get_rank(), distributed.get_world_size()
        yield SharedMemoryGroup(*place, int(memory)) if memory else ProcessGroup(*place)
