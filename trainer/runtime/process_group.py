"""The processes that train together, and how a worker joins them: NCCL for GPUs, gloo for CPUs."""

import mmap
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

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


class DistributedGroup(ProcessGroup):
    def __init__(self) -> None:
        self.rank, self.world_size = distributed.get_rank(), distributed.get_world_size()

    def all_reduce(self, tensor: paddle.Tensor) -> paddle.Tensor:
        distributed.all_reduce(tensor)  # a sum: gloo has no average
        return tensor

    def all_reduce_array(self, array: np.ndarray) -> np.ndarray:
        return self.all_reduce(paddle.to_tensor(array)).numpy()

    def broadcast(self, data: bytes) -> bytes:
        # As tensors, because Paddle's object collectives would unpickle what the network sends.
        own = data if self.is_main else b""
        length = int(self.all_reduce_array(np.array([len(own)], np.int64))[0])
        if length == 0:
            return b""
        padded = own.ljust(length + -length % 4, b"\0")
        tensor = paddle.to_tensor(np.frombuffer(padded, np.int32))
        distributed.broadcast(tensor, src=0)
        return bytes(tensor.numpy().tobytes()[:length])


class DataParallelGroup(DistributedGroup):
    def wrap(self, model: nn.Layer) -> nn.Layer:
        return paddle.DataParallel(model)

    def micro_batch(self, model: nn.Layer, last: bool) -> AbstractContextManager[object]:
        return nullcontext() if last else model.no_sync()


class SharedMemoryGroup(DistributedGroup):
    """CPU processes on one machine. Every member built the same weights, from one seed.

    gloo only keeps them in step: its loopback sockets, and DataParallel's copies into buckets, are
    slower than shared memory.
    """

    def __init__(self, descriptor: int) -> None:
        """`descriptor` is an anonymous file that every member inherited from the supervisor."""
        super().__init__()
        self._descriptor = descriptor
        self._slots: np.ndarray | None = None  # float32 [members, gradients]

    def average(self, gradients: paddle.Tensor) -> None:
        """Each member averages one part, in rank order, and then collects the others' parts."""
        own, length = as_array(gradients), gradients.shape[0]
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


@contextmanager
def join_group(
    device: DeviceName, assignment: Assignment, key: str = "train.device"
) -> Iterator[ProcessGroup]:
    """Take this process's device, and meet the others. `key` is the param of `device`."""
    with _own_device(device, assignment, key) as own:
        activate(own)
        if on_cuda():
            cuda.require_nccl()
        kind, _, index = own.partition(":")
        os.environ["PADDLE_DISTRI_BACKEND"] = _BACKENDS.get(kind, "xccl")
        if on_gpu():
            os.environ[f"FLAGS_selected_{kind}s"] = index
        _connect_to_store()
        distributed.init_parallel_env()
        if MEMORY_VARIABLE in os.environ and not on_gpu():
            yield SharedMemoryGroup(int(os.environ[MEMORY_VARIABLE]))
        else:
            yield DataParallelGroup()


def _connect_to_store() -> None:
    """Paddle connects once, and rank 0 would then open a store of its own, on every interface."""
    rank, os.environ["PADDLE_TRAINER_ID"] = os.environ["PADDLE_TRAINER_ID"], "1"
    paddle.base.core.create_or_get_global_tcp_store()
    os.environ["PADDLE_TRAINER_ID"] = rank


@contextmanager
def _own_device(device: DeviceName, assignment: Assignment, key: str) -> Iterator[str]:
    """A machine's first process reserves for all. If it fails, the supervisor ends the others."""
    listing = assignment.folder / "devices"
    if assignment.local_rank == 0:
        with reserve_devices(device, key, assignment.local_size) as devices:
            write_text(listing, " ".join(devices))
            yield devices[0]
    else:
        while not listing.exists():
            time.sleep(0.02)
        yield listing.read_text().split()[assignment.local_rank]
